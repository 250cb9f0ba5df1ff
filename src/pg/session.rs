//! A connection that threads share, and that is made when it is first needed and again when it is lost.

use super::Settings;
use super::client::Client;
use crate::data::{FromValue, Row, Value};
use crate::error::{Error, Result, bail, error, guard};
use crate::ids::ConnectionNumber;
use crate::time::WAIT_LIMIT;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Session {
    settings: Settings,
    client: Mutex<Option<Client>>,
    connection: AtomicU64,
    on_reconnect: Mutex<Option<String>>,
}

/// Why a statement that must not run twice failed.
pub enum Failure {
    /// It had no effect.
    Refused(Error),
    /// It was sent, and may have committed.
    Unknown(Error),
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        Self { settings, client: Mutex::new(None), connection: AtomicU64::new(0), on_reconnect: Mutex::new(None) }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Rises with each new connection. The server has forgotten the locks of the earlier ones.
    pub fn connection(&self) -> ConnectionNumber {
        ConnectionNumber(self.connection.load(Ordering::SeqCst))
    }

    pub fn run_on_reconnect(&self, sql: Option<String>) {
        *self.on_reconnect.lock() = sql;
    }

    /// Runs a statement that does no harm twice: if the connection breaks, it is tried once more on a new one.
    pub fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let started = std::time::Instant::now();
        let outcome = match self.query_once(sql, parameters) {
            Err(Failure::Unknown(_)) if started.elapsed() < WAIT_LIMIT => self.query_once(sql, parameters),
            outcome => outcome,
        };
        outcome.map_err(|(Failure::Refused(cause) | Failure::Unknown(cause))| cause)
    }

    /// The first value of a result, or NULL if it has no rows.
    pub fn value<T: FromValue>(&self, sql: &str, parameters: &[Value]) -> Result<T> {
        Row::first_value(&self.query(sql, parameters)?)
    }

    fn query_once(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>, Failure> {
        self.with_client(|client| run_once(client, &[(sql, parameters)]).map(last)).map_err(Failure::Refused)?
    }

    /// Runs a statement that must not run twice, nor on a later connection than `connection`. Then it gives `None`.
    /// `first` runs before it, in the same transaction and round trip.
    pub fn query_once_in(
        &self,
        connection: ConnectionNumber,
        first: Option<&str>,
        sql: &str,
        parameters: &[Value],
    ) -> Result<Option<Vec<Row>>, Failure> {
        let statements: Vec<_> = first.map(|sql| (sql, &[][..])).into_iter().chain([(sql, parameters)]).collect();
        let run = |client: &mut Client| {
            (self.connection() == connection).then(|| run_once(client, &statements).map(last)).transpose()
        };
        self.with_client(run).map_err(Failure::Refused)?.transpose()
    }

    /// A transaction of two round trips: `reads`, and then the statement that `decide` makes of their rows, if any. Returns
    /// the rows of that one, or `None` if `connection` was lost before it was sent.
    pub fn read_then_write(
        &self,
        connection: ConnectionNumber,
        reads: &[(String, &[Value])],
        decide: impl FnOnce(Vec<Vec<Row>>) -> Result<Option<(String, Vec<Value>)>>,
    ) -> Result<Option<Vec<Row>>, Failure> {
        let reads = reads.iter().map(|(sql, parameters)| (sql.as_str(), *parameters));
        let reads: Vec<_> = [("BEGIN", &[][..])].into_iter().chain(reads).collect();
        let attempt = |client: &mut Client| {
            let read = run_once(client, &reads)?.map_err(|(Failure::Refused(cause) | Failure::Unknown(cause))| cause);
            let Some((sql, parameters)) = decide(read?.split_off(1))? else {
                return client.script("ROLLBACK").map(|()| Ok(Vec::new()));
            };
            if !client.is_alive() {
                bail!(Unavailable, "Postgres has ended the connection");
            }
            let written = run_once(client, &[(&sql, &parameters), ("COMMIT", &[])])?;
            Ok(written.map(|results| results.into_iter().next().unwrap_or_default()))
        };
        let run = |client: &mut Client| {
            if self.connection() != connection {
                return Ok(Ok(None));
            }
            let outcome = guard(|| attempt(client));
            if outcome.is_err() && client.is_lost {
                return Ok(Ok(None));
            }
            if !matches!(outcome, Ok(Ok(_))) && !client.is_lost {
                // If this fails the connection is lost, which ends the transaction too.
                let _ = client.script("ROLLBACK");
            }
            outcome.map(|written| written.map(Some))
        };
        self.with_client(run).map_err(Failure::Refused)?
    }

    /// Runs a statement that takes a lock, and returns the number of the connection that has it, if it was granted.
    pub fn take_lock(&self, sql: &str, parameters: &[Value]) -> Result<Option<ConnectionNumber>> {
        let mut is_lost = false;
        let attempt = |is_lost: &mut bool| {
            self.with_client(|client| {
                let rows = client.query(sql, parameters).inspect_err(|_| *is_lost = client.is_lost)?;
                Ok(rows.iter().any(|row| row.0 == [Value::Bool(true)]).then(|| self.connection()))
            })
        };
        attempt(&mut is_lost).or_else(|cause| if is_lost { attempt(&mut is_lost) } else { Err(cause) })
    }

    /// The connection's keyword `options`, also if a variable or a service file gave it.
    pub fn startup_options(&self) -> Result<String> {
        self.with_client(|client| Ok(client.startup_options()))
    }

    /// Runs several statements as one transaction.
    pub fn script(&self, sql: &str) -> Result<()> {
        self.with_client(|client| client.script(sql))
    }

    /// Runs a statement on that connection, and returns false if that one is gone.
    pub fn run_in(&self, connection: ConnectionNumber, sql: &str, parameters: &[Value]) -> bool {
        let mut client = self.client.lock();
        let client = client.as_mut().filter(|_| self.connection() == connection);
        client.is_some_and(|client| client.is_alive() && client.query(sql, parameters).is_ok())
    }

    fn with_client<T>(&self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let slot = self.client.try_lock_for(WAIT_LIMIT);
        let mut slot = slot.ok_or_else(|| error!(Unavailable, "Postgres has been busy for {WAIT_LIMIT:?}"))?;
        let client = match slot.take().and_then(|mut client| client.is_alive().then_some(client)) {
            Some(client) => slot.insert(client),
            None => {
                let mut client = Client::connect(&self.settings)?;
                let restore = self.on_reconnect.lock().clone();
                restore.map_or(Ok(()), |sql| client.script(&sql))?;
                self.connection.fetch_add(1, Ordering::SeqCst);
                slot.insert(client)
            }
        };
        work(client)
    }
}

/// The outer error says that the statements were not sent.
fn run_once(client: &mut Client, statements: &[(&str, &[Value])]) -> Result<Result<Vec<Vec<Row>>, Failure>> {
    let prepared = statements.iter().map(|(sql, parameters)| Ok((client.prepare(sql)?, *parameters)));
    let prepared = prepared.collect::<Result<Vec<_>>>()?;
    let outcome = client.run(&prepared);
    Ok(outcome.map_err(if client.is_lost { Failure::Unknown } else { Failure::Refused }))
}

fn last(outcome: Result<Vec<Vec<Row>>, Failure>) -> Result<Vec<Row>, Failure> {
    outcome.map(|mut results| results.pop().unwrap_or_default())
}
