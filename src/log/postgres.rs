//! The log in Postgres: tables beside the lake's catalog, and a function that appends in one round trip.

use super::database::Driver;
use super::migrations::{MIGRATIONS, Migration, format_after, new_log_script};
use super::tables::{LAST_USED, TABLES};
use crate::data::{Row, Value, row};
use crate::error::{Context, Result};
use crate::ids::{ConnectionNumber, Lsn};
use crate::pg::{Failure, Session, advisory_key};
use crate::sql;
use lakefront_core::admission::{Answer, Append, unknown_outcome};
use std::sync::Arc;

/// `Append::refusal` of the core, and the insert. Within one format, every release calls it alike.
///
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
    CREATE OR REPLACE FUNCTION {append}(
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
        log.append_sql = log.expand("SELECT outcome, answer FROM {append}($1, $2, $3, $4, $5, $6, $7)");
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
        self.session.script(&(self.expand(&(script + &new_log_script(lake_id))) + &self.create_append(schema_version)))
    }

    /// Replaces an append function that an earlier lakefront made, if this role may. Its callers go on with the new one.
    pub fn renew_append(&self, schema_version: &str) -> Result<()> {
        let is_wanted = "
            SELECT has_schema_privilege(n.oid, 'CREATE') AND coalesce(prosrc <> $3 AND pg_has_role(proowner, 'USAGE'), true)
            FROM pg_namespace n LEFT JOIN pg_proc ON n.oid = pronamespace AND proname::TEXT = 'lakefront_' || $2
            WHERE nspname::TEXT = $1";
        let names = row![&self.namespace, append_name(format_after(MIGRATIONS)), self.append_body(schema_version)];
        // A later release has raised the revision, and its function must stay.
        if self.session.value(is_wanted, &names.0)? && self.revision()? <= MIGRATIONS.len() {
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
            .replace("{append}", &format!("{{p}}{}", append_name(format_after(MIGRATIONS))))
            .replace("{p}", &prefix)
    }
}

/// Each format has a function of its own, so that the ones before it can turn their callers away.
fn append_name(format: i64) -> String {
    if format == 1 { "append".into() } else { format!("append_{format}") }
}

impl Driver for PostgresLog {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        self.session.query(&self.expand(sql), parameters)
    }

    fn slow_query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let connection = self.slow.connection();
        let rows = self.slow.query(&self.expand(sql), parameters)?;
        // If the new connection leads to another server, the main one is dead too. This finds that out.
        if self.slow.connection() != connection {
            self.query("SELECT 1", &[])?;
        }
        Ok(rows)
    }

    fn revision(&self) -> Result<usize> {
        let sql = "SELECT coalesce(CAST(to_jsonb(control) ->> 'revision' AS BIGINT), 0) FROM {p}control AS control";
        Ok(self.session.value::<u64>(&self.expand(sql), &[])? as usize)
    }

    fn is_owner(&self) -> Result<bool> {
        let sql = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass($1)";
        self.session.value(sql, &row![self.expand("{p}control")].0)
    }

    fn migrate(&self, migration: &Migration, script: &str) -> Result<()> {
        // A process that had lost its connection, and with it its lock, does not look at the format again.
        let refuse = |new: i64| {
            let words = format!("the WAL has been migrated to format {new} by a newer lakefront: upgrade this one");
            let create = CREATE_APPEND.replace("{append}", &format!("{{p}}{}", append_name(new - 1)));
            format!("{create} $$BEGIN RAISE '{words}'; END$$")
        };
        // A statement that waits for a table's lock holds up every append behind it.
        let refusal = migration.new_format.map(refuse).unwrap_or_default();
        self.session.script(&self.expand(&format!("SET LOCAL lock_timeout = '1s'; {BARRIER}; {script} {refusal}")))
    }

    fn connection(&self) -> ConnectionNumber {
        self.session.connection()
    }

    fn run_on(&self, connection: ConnectionNumber, sql: &str, parameters: &[Value]) -> Result<bool> {
        match self.session.query_once_in(connection, &self.expand(sql), parameters) {
            Ok(rows) => Ok(rows.is_some()),
            Err(Failure::Refused(cause) | Failure::Unknown(cause)) => Err(cause),
        }
    }

    fn append(&self, connection: ConnectionNumber, writes: Vec<Append>) -> Result<Vec<Answer>> {
        let count = writes.len();
        let each = |value: fn(&Append) -> Value| Value::List(writes.iter().map(value).collect());
        let parameters = [
            each(|write| write.fence.schema_version.into()),
            each(|write| write.fence.epoch.into()),
            each(|write| write.row_count.into()),
            each(|write| write.sequence.as_ref().map(|sequence| &sequence.producer).into()),
            each(|write| write.sequence.as_ref().map(|sequence| sequence.first).into()),
            each(|write| write.sequence.as_ref().map(|sequence| sequence.last).into()),
            Value::List(writes.into_iter().map(|write| Value::Blob(write.bytes)).collect()),
        ];
        let rows =
            self.session.query_once_in(connection, &self.append_sql, &parameters).map_err(|failure| match failure {
                Failure::Refused(cause) => cause,
                Failure::Unknown(cause) => unknown_outcome(cause),
            })?;
        let Some(rows) = rows else { return Ok(vec![Answer::Stale; count]) };
        let is_behind = |row: &Row| row.0.first() == Some(&Value::Int(BEHIND));
        if rows.iter().any(is_behind) {
            // Those that were written stand. The others are sent again, and then report this error.
            self.skip_to(Lsn::default())
                .or_else(|cause| if rows.iter().all(is_behind) { Err(cause) } else { Ok(()) })?;
        }
        let answer = |row: &Row| {
            Ok(match row.get::<i64>(0)? {
                0 => Answer::Written(row.get(1)?),
                1 => Answer::Duplicate(row.get(1)?),
                2 => Answer::Straddles(row.get(1)?),
                _ => Answer::Stale,
            })
        };
        rows.iter().map(answer).collect()
    }

    fn barrier(&self) -> Result<()> {
        self.query(BARRIER, &[]).map(drop)
    }

    fn skip_to(&self, lsn: Lsn) -> Result<()> {
        let behind = |lsn: &str| {
            format!(
                "FROM (SELECT greatest({LAST_USED}, {lsn}) AS used FROM {{p}}control) AS log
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
