//! One connection. It is driven on the calling thread, so a query costs no switch of threads.

use super::Settings;
use crate::data::{FromValue, Row, Value};
use crate::error::{Context, Error, Kind, Result, bail, error};
use crate::time::WAIT_LIMIT;
use std::collections::HashMap;
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio_postgres::Statement;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{ToSql, Type};

/// Our tables swing between empty and large, and a plan that is made for the first must suit the second.
/// The keepalives free the locks of a machine that has vanished. An idle timeout would free those of a frozen process.
const SETUP: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET standard_conforming_strings = on; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '25s'; SET client_min_messages = error;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'lock_timeout');
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Client {
    client: tokio_postgres::Client,
    statements: HashMap<String, Statement>,
    last_used: Instant,
    /// What became of the last request is not known.
    pub is_lost: bool,
    runtime: Runtime,
}

impl Client {
    pub fn connect(settings: &Settings) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connecting = settings.config.connect(settings.tls.clone());
        let (client, connection) = within_limit(&runtime, connecting)?.context(|| "cannot connect")?;
        runtime.spawn(connection);
        let mut client =
            Self { client, statements: HashMap::new(), last_used: Instant::now(), is_lost: false, runtime };
        client.script(SETUP)?;
        if client.query("SELECT pg_is_in_recovery()", &[])?.iter().any(|row| row.0 != [Value::Bool(false)]) {
            bail!(Unavailable, "this Postgres server is a standby, which may lack recent writes: use the primary");
        }
        Ok(client)
    }

    /// Sees, without a round trip, whether the server has hung up while the connection lay idle.
    pub fn is_alive(&self) -> bool {
        if self.last_used.elapsed() > Duration::from_millis(5) {
            self.runtime.block_on(async {
                tokio::task::yield_now().await;
                tokio::task::yield_now().await;
            });
        }
        !self.is_lost && !self.client.is_closed()
    }

    /// Runs several statements as one transaction.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        let outcome = within_limit(&self.runtime, self.client.batch_execute(sql));
        self.settle(outcome)
    }

    pub fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let outcome = within_limit(&self.runtime, self.client.prepare(sql));
        let statement = self.settle(outcome)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let statement = self.prepare(sql)?;
        let parameters = statement.params().iter().zip(parameters).map(bind).collect::<Result<Vec<_>>>()?;
        let parameters: Vec<_> = parameters.iter().map(Box::as_ref).collect();
        let outcome = within_limit(&self.runtime, self.client.query(&statement, &parameters));
        let rows = self.settle(outcome)?;
        rows.iter().map(|row| (0..row.len()).map(|column| read(row, column)).collect::<Result<_>>().map(Row)).collect()
    }

    /// Only a plain error from the server says that the statement was rolled back.
    fn settle<T>(&mut self, outcome: Result<Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.last_used = Instant::now();
        self.is_lost = match &outcome {
            Ok(Ok(_)) => false,
            Ok(Err(cause)) => cause.as_db_error().and_then(|cause| cause.parsed_severity()) != Some(Severity::Error),
            Err(_) => true,
        };
        Ok(outcome??)
    }
}

fn within_limit<T>(runtime: &Runtime, request: impl Future<Output = T>) -> Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(WAIT_LIMIT, request).await });
    outcome.map_err(|_| error!(Unavailable, "Postgres did not answer within {WAIT_LIMIT:?}"))
}

fn bind<'a>((ty, value): (&Type, &'a Value)) -> Result<Box<dyn ToSql + Sync + 'a>> {
    fn copy<T: FromValue + ToSql + Sync + 'static>(value: &Value) -> Result<Box<dyn ToSql + Sync>> {
        Ok(Box::new(Option::<T>::from_value(value.clone())?))
    }
    let bytes = |value: &'a Value| if let Value::Blob(bytes) = value { Some(bytes.as_slice()) } else { None };
    match (ty, value) {
        (&Type::BYTEA, _) => Ok(Box::new(bytes(value))),
        (&Type::BYTEA_ARRAY, Value::List(items)) => Ok(Box::new(items.iter().map(bytes).collect::<Vec<_>>())),
        (&Type::BOOL, _) => copy::<bool>(value),
        (&Type::INT8, _) => copy::<i64>(value),
        (&Type::INT8_ARRAY, _) => copy::<Vec<Option<i64>>>(value),
        (&Type::TEXT | &Type::VARCHAR | &Type::NAME, _) => copy::<String>(value),
        (&Type::TEXT_ARRAY, _) => copy::<Vec<Option<String>>>(value),
        _ => bail!(Internal, "cannot bind a Postgres {ty}"),
    }
}

fn read(row: &tokio_postgres::Row, column: usize) -> Result<Value> {
    Ok(match *row.columns()[column].type_() {
        Type::VOID => Value::Null,
        Type::BOOL => row.try_get::<_, Option<bool>>(column)?.into(),
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(i64::from).into(),
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.into(),
        Type::BYTEA => row.try_get::<_, Option<&[u8]>>(column)?.into(),
        _ => row.try_get::<_, Option<String>>(column)?.into(),
    })
}

impl From<tokio_postgres::Error> for Error {
    fn from(cause: tokio_postgres::Error) -> Self {
        let message = match (cause.as_db_error(), std::error::Error::source(&cause)) {
            (Some(refusal), _) if *refusal.code() == SqlState::INSUFFICIENT_PRIVILEGE => {
                format!("Postgres: {}: grant that or, only to read, open with read_only => true", refusal.message())
            }
            (Some(refusal), _) => format!("Postgres: {}", refusal.message()),
            (None, Some(source)) => format!("Postgres: {cause}: {source}"),
            (None, None) => format!("Postgres: {cause}"),
        };
        Self { kind: Kind::Unavailable, message }
    }
}
