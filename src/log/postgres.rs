//! The log in Postgres: tables beside the lake's catalog, and a function that appends in one round trip.

use super::database::Driver;
use super::deciding::{Decide, Decisions};
use super::migrations::{MIGRATIONS, Migration, format_after, new_log_script};
use super::postgres_alone;
use super::postgres_append::{APPEND, Appender, CREATE_APPEND};
use super::tables::{LAST_USED, TABLES};
use crate::data::{Row, Value, row};
use crate::error::{Context, Result};
use crate::ids::{ConnectionNumber, Lsn};
use crate::pg::{Failure, Session, SharedSessions, advisory_key};
use crate::sql;
use lakefront_core::admission::{Answer, Append};
use std::sync::Arc;
use std::time::Duration;

const BARRIER: &str = "SELECT pg_advisory_xact_lock({append_lock})";

const OBJECTS: &str = "
    ALTER TABLE {p}wal ALTER entry SET STORAGE EXTERNAL;
    ALTER TABLE {p}spares ALTER bytes SET STORAGE EXTERNAL;
    CREATE SEQUENCE {p}lsn OWNED BY {p}wal.lsn;";

pub struct PostgresLog {
    session: Arc<Session>,
    slow: SharedSessions,
    namespace: String,
    newest: String,
    appender: Appender,
}

impl PostgresLog {
    /// `newest` ends a query for the columns `snapshot_id` and `schema_version` of the lake's newest snapshot.
    pub fn new(session: Arc<Session>, namespace: &str, newest: &str) -> Self {
        let appender = Appender::new(|sql| expand(sql, namespace, newest));
        let (namespace, newest) = (namespace.into(), newest.into());
        Self { slow: SharedSessions::beside(session.clone()), session, namespace, newest, appender }
    }

    pub fn exists_in(session: &Session, namespace: &str) -> Result<bool> {
        session.value("SELECT to_regclass($1) IS NOT NULL", &row![expand("{p}control", namespace, "")].0)
    }

    /// Creates an empty log, in place of any other.
    pub fn create(&self, lake_id: &str) -> Result<()> {
        let scripts = MIGRATIONS.iter().map(|migration| migration.script).chain([TABLES]);
        let names = scripts
            .flat_map(|script| script.split("CREATE TABLE ").skip(1))
            .filter_map(|table| table.split(' ').next());
        let tables = TABLES.replace("{lsn}", "BIGINT").replace("{bytes}", "BYTEA");
        let script = format!("DROP TABLE IF EXISTS {}; {tables} {OBJECTS}", sql::list(names.map(String::from)));
        self.session.script(&(self.expand(&(script + &new_log_script(lake_id))) + &self.create_append()))
    }

    /// Replaces an append function that an earlier lakefront made, if this role may. Its callers go on with the new one.
    pub fn renew_append(&self) -> Result<()> {
        let is_wanted = "
            SELECT has_schema_privilege(n.oid, 'CREATE') AND coalesce(prosrc <> $3 AND pg_has_role(proowner, 'USAGE'), true)
            FROM pg_namespace n LEFT JOIN pg_proc ON n.oid = pronamespace AND proname::TEXT = 'lakefront_' || $2
            WHERE nspname::TEXT = $1";
        let names = row![&self.namespace, append_name(MIGRATIONS), self.expand(APPEND)];
        // A later release has raised the revision, and its function must stay.
        if self.session.value(is_wanted, &names.0)? && self.revision()? <= MIGRATIONS.len() {
            self.session.script(&format!("{}; {}", self.expand(BARRIER), self.create_append()))?;
        }
        Ok(())
    }

    fn create_append(&self) -> String {
        format!("{} {}", self.expand(CREATE_APPEND), sql::literal(&self.expand(APPEND)))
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
        expand(sql, &self.namespace, &self.newest)
    }
}

fn expand(sql: &str, namespace: &str, newest: &str) -> String {
    let prefix = format!("{}.lakefront_", sql::identifier(namespace));
    sql.replace("{now}", "CAST(date_part('epoch', statement_timestamp()) * 1000000 AS BIGINT)")
        .replace("{append_lock}", &advisory_key(namespace, "append").to_string())
        .replace("{format}", &format_after(MIGRATIONS).to_string())
        .replace("{sequence}", &sql::literal(&format!("{prefix}lsn")))
        .replace("{append}", &format!("{{p}}{}", append_name(MIGRATIONS)))
        .replace("{p}", &prefix)
        .replace("{newest}", newest)
}

/// A format in which earlier appends are not valid has a function of its own, so that the one before it can turn its
/// callers away.
fn append_name(migrations: &[Migration]) -> String {
    let format = migrations.iter().rev().find_map(|migration| migration.new_format.filter(|_| !migration.can_wait));
    format.map_or_else(|| "append".into(), |format| format!("append_{format}"))
}

impl Driver for PostgresLog {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        self.session.query(&self.expand(sql), parameters)
    }

    fn slow_query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        self.slow.query(&self.expand(sql), parameters)
    }

    fn revision(&self) -> Result<usize> {
        let sql = "SELECT coalesce(CAST(to_jsonb(control) ->> 'revision' AS BIGINT), 0) FROM {p}control AS control";
        Ok(self.session.value::<u64>(&self.expand(sql), &[])? as usize)
    }

    fn is_owner(&self) -> Result<bool> {
        let sql = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass($1)";
        self.session.value(sql, &row![self.expand("{p}control")].0)
    }

    fn migrate(&self, migrations: &[Migration], script: &str) -> Result<()> {
        let earlier = append_name(&migrations[..migrations.len() - 1]);
        // A process that had lost its connection, and with it its lock, does not look at the format again.
        let refuse = || {
            let new = format_after(migrations);
            let words = format!("the WAL has been migrated to format {new} by a newer lakefront: upgrade this one");
            format!("{} $$BEGIN RAISE '{words}'; END$$", CREATE_APPEND.replace("{append}", &format!("{{p}}{earlier}")))
        };
        let refusal = if earlier == append_name(migrations) { String::new() } else { refuse() };
        let own = migrations.last().map_or("", |last| last.postgres_script);
        // A statement that waits for a table's lock holds up every append behind it.
        self.session
            .script(&self.expand(&format!("SET LOCAL lock_timeout = '1s'; {BARRIER}; {script} {own} {refusal}")))
    }

    fn connection(&self) -> ConnectionNumber {
        self.session.connection()
    }

    fn run_on(&self, connection: ConnectionNumber, sql: &str, parameters: &[Value]) -> Result<bool> {
        match self.session.query_once_in(connection, None, &self.expand(sql), parameters) {
            Ok(rows) => Ok(rows.is_some()),
            Err(Failure::Refused(cause) | Failure::Unknown(cause)) => Err(cause),
        }
    }

    fn append(&self, connection: ConnectionNumber, writes: Vec<Append>) -> Result<Vec<Answer>> {
        self.appender.append(&self.session, connection, writes, || self.skip_to(Lsn::default()))
    }

    fn append_alone(
        &self,
        connection: ConnectionNumber,
        patience: Duration,
        reads: &[(&str, Row)],
        decide: Decide,
    ) -> Result<Decisions> {
        let lsns = postgres_alone::append(&self.session, connection, |sql| self.expand(sql), patience, reads, decide)?;
        if lsns.is_none() {
            self.skip_to(Lsn::default())?;
        }
        Ok(lsns)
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
