//! The log in Postgres: tables beside the lake's catalog, and a function that appends in one round trip.

use super::backend::{Backend, FORMAT, TABLES};
use super::history::LAST_LSN;
use super::locks::advisory_key;
use super::{Append, Appended, unknown_outcome};
use crate::data::{Row, Value, row};
use crate::error::{Context, Result};
use crate::pg::{Failure, Session};
use crate::sql;
use std::sync::Arc;

/// The lock is taken before `nextval`, so whoever gets it exclusively has seen the end of every LSN handed out.
/// A restore or a migration can leave the sequence behind the log. An entry with such an LSN would never be flushed.
const APPEND: &str = "
    DECLARE
        epoch_now BIGINT;
        version_now BIGINT;
        used BIGINT;
    stored RECORD;
    BEGIN
        PERFORM pg_advisory_xact_lock_shared({append_lock});
        SELECT epoch, ({schema_version}), greatest(flushed, trimmed, (SELECT max(lsn) FROM {p}wal))
    INTO STRICT epoch_now, version_now, used FROM {p}control;
        FOR i IN 1..cardinality(entries) LOOP
            outcome := 0;
            IF epochs[i] <> epoch_now OR versions[i] <> version_now THEN
                outcome := 3;
            ELSIF names[i] IS NOT NULL THEN
                PERFORM pg_advisory_xact_lock(hashtextextended(names[i], {append_lock}));
                SELECT sequence, lsn INTO stored FROM {p}producers WHERE name = names[i];
                IF lasts[i] <= stored.sequence THEN
                    outcome := 1;
                    answer := stored.lsn;
                ELSIF firsts[i] <= stored.sequence THEN
                    outcome := 2;
                    answer := stored.sequence;
                END IF;
            END IF;
            IF outcome = 0 THEN
                answer := nextval({sequence});
            outcome := CASE WHEN answer <= used THEN 4 ELSE 0 END;
        END IF;
        IF outcome = 0 THEN
                INSERT INTO {p}wal VALUES (answer, {now}, row_counts[i], length(entries[i]), entries[i]);
                IF names[i] IS NOT NULL THEN
                    INSERT INTO {p}producers VALUES (names[i], lasts[i], answer)
                    ON CONFLICT (name) DO UPDATE SET sequence = excluded.sequence, lsn = excluded.lsn;
                END IF;
            END IF;
            RETURN NEXT;
        END LOOP;
    END";

const BARRIER: &str = "SELECT pg_advisory_xact_lock({append_lock})";

const OBJECTS: &str = "
    ALTER TABLE {p}wal ALTER entry SET STORAGE EXTERNAL;
    ALTER TABLE {p}spares ALTER bytes SET STORAGE EXTERNAL;
    CREATE SEQUENCE {p}lsn OWNED BY {p}wal.lsn;";

const CREATE_APPEND: &str = "
    CREATE OR REPLACE FUNCTION {p}append(
        versions BIGINT[], epochs BIGINT[], row_counts BIGINT[], names TEXT[], firsts BIGINT[], lasts BIGINT[],
        entries BYTEA[]
    ) RETURNS TABLE (outcome INTEGER, answer BIGINT) LANGUAGE plpgsql AS ";

/// What the function answers when the sequence is behind.
const BEHIND: i64 = 4;

pub struct PostgresLog {
    session: Arc<Session>,
    slow: Session,
    namespace: String,
    append_sql: String,
}

impl PostgresLog {
    pub fn new(session: Arc<Session>, namespace: &str) -> Self {
        let mut log = Self { slow: session.sibling(), session, namespace: namespace.into(), append_sql: String::new() };
        log.append_sql = log.expand("SELECT outcome, answer FROM {p}append($1, $2, $3, $4, $5, $6, $7)");
        log
    }

    pub fn exists(&self) -> Result<bool> {
        self.session.value("SELECT to_regclass($1) IS NOT NULL", &row![self.expand("{p}control")].0)
    }

    /// Creates an empty log, in place of any other. `schema_version` is a query for the lake's.
    pub fn create(&self, lake_id: &str, schema_version: &str) -> Result<()> {
        let names = TABLES.split("CREATE TABLE ").skip(1).filter_map(|table| table.split(' ').next());
        let tables = TABLES.replace("{lsn}", "BIGINT").replace("{bytes}", "BYTEA");
        let script = format!("DROP TABLE IF EXISTS {}; {tables} {OBJECTS}", sql::list(names.map(String::from)));
        let control = self.expand("INSERT INTO {p}control (format, lake_id)");
        let (script, function, lake_id) =
            (self.expand(&script), self.create_append(schema_version), sql::literal(lake_id));
        self.session.script(&format!("{script} {function}; {control} VALUES ({FORMAT}, {lake_id})"))
    }

    /// Replaces an append function that an earlier lakefront made, if this role may. Its callers go on with the new one.
    pub fn renew_append(&self, schema_version: &str) -> Result<()> {
        let is_old =
            "SELECT bool_or(prosrc <> $2 AND pg_has_role(proowner, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE'))
                  FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
                  WHERE nspname::TEXT = $1 AND proname = 'lakefront_append'";
        let names = row![&self.namespace, self.append_body(schema_version)];
        if self.session.value::<Option<bool>>(is_old, &names.0)? == Some(true) {
            self.session.script(&format!("{}; {}", self.expand(BARRIER), self.create_append(schema_version)))?;
        }
        Ok(())
    }

    fn append_body(&self, schema_version: &str) -> String {
        self.expand(APPEND).replace("{schema_version}", schema_version)
    }

    fn create_append(&self, schema_version: &str) -> String {
        format!("{} {}", self.expand(CREATE_APPEND), sql::literal(&self.append_body(schema_version)))
    }

    /// Copies the unflushed entries of a log that is about to be replaced, for whoever misses them.
    pub fn set_aside(&self, lake_id: &str) -> Result<()> {
        let suffix = super::short_id(lake_id);
        let copy = "
            CREATE TABLE IF NOT EXISTS {p}wal_{suffix} AS
            SELECT * FROM {p}wal WHERE lsn > (SELECT flushed FROM {p}control);
            CREATE TABLE IF NOT EXISTS {p}layouts_{suffix} AS SELECT * FROM {p}layouts";
        self.session.script(&self.expand(copy).replace("{suffix}", &suffix))
    }

    fn expand(&self, sql: &str) -> String {
        let prefix = format!("{}.lakefront_", sql::identifier(&self.namespace));
        sql.replace("{now}", "CAST(date_part('epoch', statement_timestamp()) * 1000000 AS BIGINT)")
            .replace("{append_lock}", &advisory_key(&self.namespace, "append").to_string())
            .replace("{sequence}", &sql::literal(&format!("{prefix}lsn")))
            .replace("{p}", &prefix)
    }
}

impl Backend for PostgresLog {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        self.session.query(&self.expand(sql), parameters)
    }

    fn slow_query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let generation = self.slow.generation();
        let rows = self.slow.query(&self.expand(sql), parameters)?;
        // If the new connection leads to another server, the main one is dead too. This finds that out.
        if self.slow.generation() != generation {
            self.query("SELECT 1", &[])?;
        }
        Ok(rows)
    }

    fn generation(&self) -> u64 {
        self.session.generation()
    }

    fn run_in(&self, generation: u64, sql: &str, parameters: &[Value]) -> Result<bool> {
        match self.session.query_once_in(generation, &self.expand(sql), parameters) {
            Ok(rows) => Ok(rows.is_some()),
            Err(Failure::Refused(cause) | Failure::Unknown(cause)) => Err(cause),
        }
    }

    fn append(&self, generation: u64, writes: Vec<Append>) -> Result<Vec<Appended>> {
        let count = writes.len();
        let each = |value: fn(&Append) -> Value| Value::List(writes.iter().map(value).collect());
        let parameters = [
            each(|write| write.basis.schema_version.into()),
            each(|write| write.basis.epoch.into()),
            each(|write| write.row_count.into()),
            each(|write| write.sequence.as_ref().map(|sequence| &sequence.producer).into()),
            each(|write| write.sequence.as_ref().map(|sequence| sequence.first).into()),
            each(|write| write.sequence.as_ref().map(|sequence| sequence.last).into()),
            Value::List(writes.into_iter().map(|write| Value::Blob(write.bytes)).collect()),
        ];
        let rows =
            self.session.query_once_in(generation, &self.append_sql, &parameters).map_err(|failure| match failure {
                Failure::Refused(cause) => cause,
                Failure::Unknown(cause) => unknown_outcome(cause),
            })?;
        let Some(rows) = rows else { return Ok(vec![Appended::Stale; count]) };
        let is_behind = |row: &Row| row.0.first() == Some(&Value::Int(BEHIND));
        if rows.iter().any(is_behind) {
            // Those that were written stand. The others are sent again, and then report this error.
            self.skip_to(0).or_else(|cause| if rows.iter().all(is_behind) { Err(cause) } else { Ok(()) })?;
        }
        let answer = |row: &Row| {
            Ok(match row.get::<i64>(0)? {
                0 => Appended::Written(row.get(1)?),
                1 => Appended::Duplicate(row.get(1)?),
                2 => Appended::Straddles(row.get(1)?),
                _ => Appended::Stale,
            })
        };
        rows.iter().map(answer).collect()
    }

    fn barrier(&self) -> Result<()> {
        self.query(BARRIER, &[]).map(drop)
    }

    fn skip_to(&self, lsn: u64) -> Result<()> {
        let behind = |lsn: &str| {
            format!(
                "FROM (SELECT greatest({LAST_LSN}, {lsn}) AS used FROM {{p}}control) AS log
     WHERE coalesce(pg_sequence_last_value({{sequence}}), 0) < used"
            )
        };
        if self.query(&format!("SELECT 1 {}", behind("$1")), &row![lsn].0)?.is_empty() {
            return Ok(());
        }
        // Nobody draws an LSN between the look at the sequence and its change.
        let mend = format!("{BARRIER}; SELECT setval({{sequence}}, used) {}", behind(&lsn.to_string()));
        self.session
            .script(&self.expand(&mend))
            .context(|| "the WAL's sequence is behind its entries, and cannot be set")
    }
}
