//! A connection to the source, and what a mirror keeps there: a slot and two publications.

use super::Position;
use crate::error::{Context, Error, Kind, Result, bail, error};
use crate::host::libpq::{Connection, Copied, Data, Refusal, Reply};
use crate::pg::{Settings, advisory_key};
use crate::sql;
use std::time::Duration;

/// Values are sent as text, which these settings shape. Without row security a copy fails instead of lacking rows.
/// A database without an encoding sends its bytes unchecked, since its own check would end the stream of every table.
const SETUP: &str = "
    SELECT pg_catalog.set_config(name, value, false) FROM (VALUES
        ('DateStyle', 'ISO'), ('IntervalStyle', 'postgres'), ('TimeZone', 'GMT'), ('extra_float_digits', '3'),
        ('bytea_output', 'hex'), ('standard_conforming_strings', 'on'), ('search_path', 'pg_catalog'),
        ('row_security', 'off'), ('jit', 'off'), ('default_transaction_isolation', 'read committed'),
        ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
        ('idle_in_transaction_session_timeout', '0'),
        ('client_encoding', CASE pg_catalog.getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END),
        ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3')
    ) AS wanted(name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL";

pub struct Source<'a> {
    connection: Connection,
    /// Fails once a wait is to end.
    go_on: &'a dyn Fn() -> Result<()>,
    /// The major one.
    pub version: i32,
}

pub struct Slot {
    pub confirmed: Position,
    pub retained_bytes: i64,
    /// Whether the source has removed some of the log that it needs.
    pub is_lost: bool,
}

pub fn parse_source(text: &str) -> Result<Settings> {
    let text = text.strip_prefix("postgres:").filter(|rest| !rest.starts_with("//")).unwrap_or(text);
    let mut settings = Settings::parse(text)?;
    settings.0.remove("replication");
    Ok(settings)
}

/// A publication that has updates makes those fail on a table without a replica identity. Such tables have the second.
pub fn publications(slot: &str) -> [String; 2] {
    [slot.into(), format!("{slot}_inserts")]
}

pub fn spell(position: Position) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}

fn holders(slot: &str) -> String {
    let key = advisory_key(slot, "mirror");
    format!("FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND classid::int8 = {key} AND objid = 0")
}

fn refused(Refusal { severity, sqlstate, message }: Refusal) -> Error {
    match sqlstate.as_bytes() {
        b"42501" => error!(Denied, "the source refuses: {message}"),
        b"53400" => error!(Invalid, "the source: {message}. Raise max_replication_slots there, and restart it"),
        // In use, as a slot is for a moment after its follower has gone.
        b"55006" => error!(Conflict, "the source: {message}"),
        [b'4', b'2', ..] | [b'2', b'2', ..] | [b'0', b'A', ..] if severity == "ERROR" => {
            error!(Invalid, "the source: {message}")
        }
        _ => error!(Unavailable, "the source: {message}"),
    }
}

impl<'a> Source<'a> {
    pub fn connect(settings: &Settings, go_on: &'a dyn Fn() -> Result<()>) -> Result<Self> {
        let connection = settings.connect().context(|| "cannot connect to the source")?;
        let mut source = Self { version: connection.server_version() / 10_000, connection, go_on };
        if source.version < 10 {
            bail!(Invalid, "the source is older than Postgres 10, which has brought logical replication");
        }
        source.run(SETUP).map(|_| source)
    }

    /// A second connection, which also takes the commands of replication.
    pub fn for_replication(&mut self, settings: &Settings) -> Result<Self> {
        let mut settings = settings.clone();
        settings.0.insert("replication".into(), "database".into());
        Self::connect(&settings, self.go_on).or_else(|cause| {
            let lacks = "SELECT quote_ident(rolname) FROM pg_roles WHERE rolname = session_user AND NOT (rolreplication OR rolsuper)";
            let Some(role) = self.text(lacks)? else { return Err(cause) };
            bail!(Denied, "the role may not replicate. In the source, run: ALTER ROLE {role} REPLICATION ({cause})")
        })
    }

    pub fn run(&mut self, sql: &str) -> Result<Reply> {
        self.run_while(sql, &mut || Ok(()))
    }

    /// `meanwhile` is called often during the wait.
    pub fn run_while(&mut self, sql: &str, meanwhile: &mut dyn FnMut() -> Result<()>) -> Result<Reply> {
        let reply = self.connection.script_while(sql, &mut || (self.go_on)().and_then(|()| meanwhile()))?;
        reply.refusal().map_or(Ok(reply), |refusal| Err(refused(refusal)))
    }

    /// The first value of each row.
    pub fn texts(&mut self, sql: &str) -> Result<Vec<Option<String>>> {
        let reply = self.run(sql)?;
        let text = |row| reply.value(row, 0).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Ok((0..reply.row_count()).map(text).collect())
    }

    pub fn text(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.texts(sql)?.pop().flatten())
    }

    pub fn holds(&mut self, condition: &str) -> Result<bool> {
        Ok(self.text(&format!("SELECT {condition}"))?.as_deref() == Some("t"))
    }

    /// The next part of a stream. `None` is its end, and `Some(None)` that nothing has come within `limit`.
    pub fn next(&mut self, limit: Duration) -> Result<Option<Option<Data>>> {
        match self.connection.copied(limit)? {
            Copied::Data(data) => Ok(Some(Some(data))),
            Copied::NothingYet => (self.go_on)().map(|()| Some(None)),
            Copied::End(reply) => reply.refusal().map_or(Ok(None), |refusal| Err(refused(refusal))),
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        (self.go_on)().and_then(|()| self.connection.send_copied(bytes))
    }

    fn position(&mut self, expression: &str) -> Result<Position> {
        let text = self.text(&format!("SELECT {expression} - '0/0'"))?;
        text.and_then(|text| text.parse().ok()).ok_or_else(|| error!(Internal, "the source has given no position"))
    }

    /// How far its log is on disk, which is as far as it is sent.
    pub fn end(&mut self) -> Result<Position> {
        self.position("pg_current_wal_flush_lsn()")
    }

    /// A position behind every commit so far, which the stream will reach.
    pub fn after_all_commits(&mut self) -> Result<Position> {
        let end = self.position("pg_current_wal_insert_lsn()")?;
        if self.end()? < end {
            // Only a commit makes sure that the rest is written soon.
            self.run("SELECT txid_current()")?;
        }
        Ok(end)
    }

    /// Takes the lock of the one process that may change the mirror. It lasts as long as this connection.
    pub fn try_lock(&mut self, slot: &str) -> Result<bool> {
        self.holds(&format!("pg_try_advisory_lock({}, 0)", advisory_key(slot, "mirror")))
    }

    pub fn is_locked(&mut self, slot: &str) -> Result<bool> {
        self.holds(&format!("count(*) > 0 {}", holders(slot)))
    }

    /// Ends the connection that has the lock.
    pub fn break_lock(&mut self, slot: &str) -> Result<()> {
        self.run(&format!("SELECT pg_terminate_backend(pid) {}", holders(slot))).map(drop)
    }

    /// Fails, with what to do about it, unless a mirror can be made.
    pub fn check_ready(&mut self, is_new: bool) -> Result<()> {
        if self.holds("pg_is_in_recovery()")? {
            bail!(Unavailable, "the source is a standby: use the primary");
        }
        if self.holds("current_setting('wal_level') <> 'logical'")? {
            bail!(
                Invalid,
                "the source has the wrong wal_level. Run there: ALTER SYSTEM SET wal_level = logical; and restart it"
            );
        }
        let grant = "SELECT format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
                     WHERE NOT has_database_privilege(current_database(), 'CREATE')";
        match self.text(grant)?.filter(|_| is_new) {
            Some(grant) => bail!(Denied, "the role may not make publications. In the source, run: {grant}"),
            None => Ok(()),
        }
    }

    pub fn slot(&mut self, name: &str) -> Result<Option<Slot>> {
        let query = format!(
            "SELECT json_build_array(
                 database, database = current_database(), coalesce(confirmed_flush_lsn - '0/0', 0),
                 coalesce(pg_current_wal_lsn() - restart_lsn, 0), coalesce(to_json(slot)->>'wal_status' = 'lost', false))
             FROM pg_replication_slots slot WHERE slot_name = {}",
            sql::literal(name)
        );
        let Some(json) = self.text(&query)? else { return Ok(None) };
        let (database, is_here, confirmed, retained_bytes, is_lost): (String, bool, _, _, _) =
            serde_json::from_str(&json).map_err(|cause| error!(Internal, "cannot read the slot: {cause}"))?;
        if !is_here {
            bail!(Invalid, "it follows the source's database {database}, and this connection is to another");
        }
        Ok(Some(Slot { confirmed, retained_bytes, is_lost }))
    }

    /// Returns the position from which it has every transaction. It waits for those that are open.
    pub fn create_slot(
        &mut self,
        name: &str,
        is_for_snapshot: bool,
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Position> {
        let (temporary, snapshot) = if is_for_snapshot { ("TEMPORARY", "USE") } else { ("", "NOEXPORT") };
        let reply = self.run_while(
            &format!("CREATE_REPLICATION_SLOT {name} {temporary} LOGICAL pgoutput {snapshot}_SNAPSHOT"),
            meanwhile,
        )?;
        let start = String::from_utf8_lossy(reply.value(0, 1).unwrap_or_default()).into_owned();
        self.position(&format!("{}::pg_lsn", sql::literal(&start)))
    }

    fn has_publications(&mut self, slot: &str) -> Result<bool> {
        let names = sql::list(publications(slot).map(|name| sql::literal(&name)));
        self.holds(&format!("count(*) = 2 FROM pg_publication WHERE pubname IN ({names})"))
    }

    pub fn create_publications(&mut self, slot: &str) -> Result<()> {
        let ([all, inserts], truncate) = (publications(slot), if self.version > 10 { ", truncate" } else { "" });
        self.run(&format!(
            "DROP PUBLICATION IF EXISTS {all}, {inserts}; CREATE PUBLICATION {all};
             CREATE PUBLICATION {inserts} WITH (publish = 'insert{truncate}')"
        ))
        .map(drop)
    }

    /// The slot, if it and the publications can still be used.
    pub fn sound_slot(&mut self, name: &str) -> Result<Option<Slot>> {
        let has_publications = self.has_publications(name)?;
        Ok(self.slot(name)?.filter(|slot| has_publications && !slot.is_lost))
    }

    pub fn drop_all(&mut self, slot: &str) -> Result<()> {
        if self.slot(slot)?.is_some() {
            self.run(&format!("SELECT pg_drop_replication_slot({})", sql::literal(slot)))?;
        }
        self.run(&format!("DROP PUBLICATION IF EXISTS {}", sql::list(publications(slot)))).map(drop)
    }
}

/// Whether the same work on the same table would fail again.
pub fn is_lasting(cause: &Error) -> bool {
    matches!(cause.kind, Kind::Invalid | Kind::Denied)
}
