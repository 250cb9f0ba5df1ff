//! One connection, with its prepared statements. It is driven on the calling thread.

use super::{Settings, pooler, values};
use crate::data::{Row, Value};
use crate::error::{Context, Result, bail, error};
use crate::host::libpq::{Connection, Reply};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Our tables swing between empty and large, and a plan that is made for the first must suit the second.
/// The keepalives free the locks of a machine that has vanished. An idle timeout would free those of a frozen process.
const SETUP: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET standard_conforming_strings = on; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '25s'; SET client_min_messages = error;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'lock_timeout');
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

const INSUFFICIENT_PRIVILEGE: &str = "42501";

pub struct Client {
    connection: Connection,
    statements: HashMap<String, Arc<Statement>>,
    last_used: Instant,
    /// What became of the last request is not known.
    pub is_lost: bool,
}

pub struct Statement {
    name: String,
    parameter_types: Vec<u32>,
}

impl Client {
    pub fn connect(settings: &Settings) -> Result<Self> {
        let connection = settings.connect().context(|| "cannot connect")?;
        let mut client = Self { connection, statements: HashMap::new(), last_used: Instant::now(), is_lost: false };
        let server = client.request(|connection| connection.script("SELECT pg_is_in_recovery(), pg_backend_pid()"))?;
        if server.value(0, 0) != Some(b"f") {
            bail!(Unavailable, "this Postgres server is a standby, which may lack recent writes: use the primary");
        }
        // Before the set-up, which a pooler would pass on to strangers.
        if server.value(0, 1) != Some(client.connection.announced_pid().to_string().as_bytes()) {
            pooler::check_session_mode(&mut client.connection, settings)?;
        }
        client.script(SETUP)?;
        Ok(client)
    }

    /// Sees, without a round trip, whether the server has hung up while the connection lay idle.
    pub fn is_alive(&mut self) -> bool {
        self.is_lost = self.is_lost
            || self.connection.is_inherited()
            || self.last_used.elapsed() > Duration::from_millis(5) && self.connection.has_ended();
        !self.is_lost
    }

    pub fn startup_options(&self) -> String {
        self.connection.options()
    }

    /// Runs several statements as one transaction.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        check_text(sql)?;
        self.request(|connection| connection.script(sql)).map(drop)
    }

    pub fn prepare(&mut self, sql: &str) -> Result<Arc<Statement>> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        check_text(sql)?;
        let name = format!("lakefront_{}", uuid::Uuid::new_v4().simple());
        let parameter_types = self.request(|connection| connection.prepare(&name, sql))?.parameter_types();
        let statement = Arc::new(Statement { name, parameter_types });
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let statement = self.prepare(sql)?;
        Ok(self.run(&[(statement, parameters)])?.pop().unwrap_or_default())
    }

    /// Runs statements in one round trip, and returns the rows of each. They are one transaction, unless they begin or end one.
    pub fn run(&mut self, statements: &[(Arc<Statement>, &[Value])]) -> Result<Vec<Vec<Row>>> {
        let encode = |(statement, parameters): &(Arc<Statement>, &[Value])| -> Result<Vec<_>> {
            statement.parameter_types.iter().zip(*parameters).map(|(ty, value)| values::encode(*ty, value)).collect()
        };
        let encoded = statements.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let calls = statements.iter().zip(&encoded).map(|((statement, _), parameters)| {
            (statement.name.as_str(), parameters.iter().map(Option::as_deref).collect::<Vec<_>>())
        });
        let (calls, mut replies) = (calls.collect::<Vec<_>>(), Vec::new());
        let last = self.request(|connection| match &calls[..] {
            [(name, parameters)] => connection.execute(name, parameters),
            _ => {
                replies = connection.execute_all(&calls)?;
                replies.pop().ok_or_else(|| error!(Unavailable, "Postgres gave no answer"))
            }
        })?;
        replies.iter().chain([&last]).map(rows).collect()
    }

    /// Only a plain error from the server says that the statement was rolled back.
    fn request(&mut self, send: impl FnOnce(&mut Connection) -> Result<Reply>) -> Result<Reply> {
        self.is_lost = true;
        let reply = send(&mut self.connection)?;
        let refusal = reply.refusal();
        self.last_used = Instant::now();
        self.is_lost = refusal.as_ref().is_some_and(|refusal| refusal.severity != "ERROR");
        match refusal {
            None => Ok(reply),
            Some(refusal) if refusal.sqlstate == INSUFFICIENT_PRIVILEGE => {
                bail!(Denied, "Postgres: {}", refusal.message)
            }
            Some(refusal) => bail!(Unavailable, "Postgres: {}", refusal.message),
        }
    }
}

fn rows(reply: &Reply) -> Result<Vec<Row>> {
    let types = reply.column_types();
    let row = |row| types.iter().enumerate().map(|(at, ty)| values::decode(*ty, reply.value(row, at))).collect();
    (0..reply.row_count()).map(|index| Result::map(row(index), Row)).collect()
}

/// Such a statement cannot be sent, and must not cost the connection its locks.
fn check_text(sql: &str) -> Result<()> {
    if sql.contains('\0') {
        bail!(Invalid, "Postgres cannot take a name or text that holds a NUL character");
    }
    Ok(())
}
