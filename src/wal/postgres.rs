//! The log in Postgres: tables beside the lake's catalog, and a function that appends in one round trip.

use super::backend::{Backend, FORMAT, TABLES};
use super::locks::advisory_key;
use super::{Append, Appended, unknown_outcome};
use crate::data::{Row, Value, row};
use crate::error::Result;
use crate::pg::{Failure, Session};
use crate::sql;
use std::sync::Arc;

/// The lock is taken before `nextval`, so whoever gets it exclusively has seen the end of every LSN handed out.
const APPEND: &str = "
    DECLARE
        epoch_now BIGINT;
        version_now BIGINT;
        stored RECORD;
    BEGIN
        PERFORM pg_advisory_xact_lock_shared({append_lock});
        SELECT epoch, ({schema_version}) INTO STRICT epoch_now, version_now FROM {p}control;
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
                INSERT INTO {p}wal VALUES (answer, {now}, row_counts[i], length(entries[i]), entries[i]);
                IF names[i] IS NOT NULL THEN
                    INSERT INTO {p}producers VALUES (names[i], lasts[i], answer)
                    ON CONFLICT (name) DO UPDATE SET sequence = excluded.sequence, lsn = excluded.lsn;
                END IF;
            END IF;
            RETURN NEXT;
        END LOOP;
    END";

const OBJECTS: &str = "
    ALTER TABLE {p}wal ALTER entry SET STORAGE EXTERNAL;
    ALTER TABLE {p}spares ALTER bytes SET STORAGE EXTERNAL;
    CREATE SEQUENCE {p}lsn OWNED BY {p}wal.lsn;
    CREATE OR REPLACE FUNCTION {p}append(
        versions BIGINT[], epochs BIGINT[], row_counts BIGINT[], names TEXT[], firsts BIGINT[], lasts BIGINT[],
        entries BYTEA[]
    ) RETURNS TABLE (outcome INTEGER, answer BIGINT) LANGUAGE plpgsql AS ";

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
        let body = self.expand(APPEND).replace("{schema_version}", schema_version);
        let control = self.expand("INSERT INTO {p}control (format, lake_id)");
        let (script, body, lake_id) = (self.expand(&script), sql::literal(&body), sql::literal(lake_id));
        self.session.script(&format!("{script} {body}; {control} VALUES ({FORMAT}, {lake_id})"))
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
        self.slow.query(&self.expand(sql), parameters)
    }

    fn append(&self, writes: Vec<Append>) -> Result<Vec<Appended>> {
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
        let rows = self.session.query_once(&self.append_sql, &parameters).map_err(|failure| match failure {
            Failure::Refused(cause) => cause,
            Failure::Unknown(cause) => unknown_outcome(cause),
        })?;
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
        self.query("SELECT pg_advisory_xact_lock({append_lock})", &[]).map(drop)
    }

    fn skip_to(&self, lsn: u64) -> Result<()> {
        self.query("SELECT setval({sequence}, $1) FROM {p}lsn WHERE last_value <= $1", &row![lsn].0).map(drop)
    }
}
