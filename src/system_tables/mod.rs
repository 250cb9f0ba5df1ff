//! The system tables: lakefront's own tables in a lake, in the schema `_lakefront`. They change in the same commits as users' rows.
//!
//! `lake` is the name of an attachment throughout.

mod keys;
mod watermark;

pub use keys::{StoredKey, keys, set_key};
pub use watermark::{move_watermark, read_watermark};

use crate::data::Batch;
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::ids::{Lsn, SnapshotId};
use crate::sql;
use crate::symptom::Symptom;
use crate::time::{micros, now_micros};
use lakefront_core::admission::{IdempotencyKey, Progress};
use std::collections::HashMap;
use std::time::Duration;

pub use crate::data::SYSTEM_SCHEMA as SCHEMA;

const FORMAT: u64 = 1;
/// The system tables have this format while a table is held back, and only then.
const FORMAT_WITH_HOLDS: u64 = 2;
/// They have this one for good once any key has had an `order_by`, which earlier releases would not heed.
const FORMAT_WITH_ORDER: u64 = 3;

/// The setting that has the idempotency key of the last write that bypassed the log and had one.
const LAST_KEY: &str = "idempotency_key";

const TABLES: [(&str, &str); 5] = [
    ("settings", "name VARCHAR, value VARCHAR"),
    ("watermark", "lsn BIGINT"),
    ("keys", "table_id BIGINT, position BIGINT, column_id BIGINT"),
    ("producers", "name VARCHAR, sequence BIGINT"),
    ("dead_letters", "lsn BIGINT, step BIGINT, table_name VARCHAR, op VARCHAR, rows VARCHAR, error VARCHAR"),
];

/// The setting `write_path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathKind {
    Wal,
    Lake,
}

impl PathKind {
    pub fn parse(name: &str) -> Result<Self> {
        let found = [Self::Wal, Self::Lake].into_iter().find(|path| path.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| error!(Invalid, "write_path is 'wal' or 'lake', not {}", sql::literal(name)))
    }

    pub fn name(self) -> &'static str {
        if self == Self::Wal { "wal" } else { "lake" }
    }
}

/// What every process must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub write_path: PathKind,
    /// `None` keeps every snapshot.
    pub retention: Option<Duration>,
    pub wal_retention: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { write_path: PathKind::Wal, retention: None, wal_retention: Duration::from_secs(3600) }
    }
}

pub fn table(lake: &str, name: &str) -> String {
    sql::path(&[lake, SCHEMA, name])
}

/// The first step of making them. It keeps what an earlier attempt has left.
pub fn create_empty(connection: &Connection, lake: &str) -> Result<()> {
    connection.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", sql::path(&[lake, SCHEMA])))?;
    let create = |(name, columns)| format!("CREATE TABLE IF NOT EXISTS {} ({columns});", table(lake, name));
    connection.execute(&TABLES.map(create).concat())
}

/// The last step. They count as made once they hold settings.
pub fn fill(connection: &Connection, lake: &str, settings: &Settings) -> Result<()> {
    let (watermark, stored) = (table(lake, "watermark"), table(lake, "settings"));
    connection.execute(&format!("INSERT INTO {watermark} SELECT 0 WHERE NOT EXISTS (FROM {watermark})"))?;
    connection.execute(&format!("DELETE FROM {stored}; INSERT INTO {stored} VALUES ('format', '{FORMAT}')"))?;
    set_settings(connection, lake, settings)
}

/// `None` if the system tables are not made yet.
pub fn settings(connection: &Connection, lake: &str) -> Result<Option<Settings>> {
    let rows = match connection.rows(&format!("SELECT name, value FROM {}", table(lake, "settings"))) {
        Err(cause) if Symptom::NoSuchTable.is_in(&cause) && !Symptom::OfInlinedRows.is_in(&cause) => {
            return Ok(None);
        }
        rows => rows?,
    };
    let stored = rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<HashMap<String, String>>>()?;
    let number = |name: &str| {
        let number = stored.get(name).map(|text| text.parse::<u64>()).transpose();
        number.map_err(|cause| error!(Corrupt, "{SCHEMA}.settings has a bad {name}: {cause}"))
    };
    match number("format")? {
        None => return Ok(None),
        Some(..=FORMAT_WITH_ORDER) => {}
        Some(format) => {
            bail!(
                Invalid,
                "{SCHEMA} has format {format}, from a newer lakefront (this one reads {FORMAT_WITH_ORDER}): upgrade"
            )
        }
    }
    Ok(Some(Settings {
        write_path: PathKind::parse(stored.get("write_path").map_or("wal", String::as_str))?,
        retention: number("retention")?.map(Duration::from_micros),
        wal_retention: number("wal_retention")?.map_or(Settings::default().wal_retention, Duration::from_micros),
    }))
}

pub fn set_settings(connection: &Connection, lake: &str, settings: &Settings) -> Result<()> {
    let mut rows = vec![
        format!("('write_path', '{}')", settings.write_path.name()),
        format!("('wal_retention', '{}')", micros(settings.wal_retention)),
    ];
    rows.extend(settings.retention.map(|retention| format!("('retention', '{}')", micros(retention))));
    let table = table(lake, "settings");
    connection.execute(&format!(
        "DELETE FROM {table} WHERE name NOT IN ('format', 'held', '{LAST_KEY}'); INSERT INTO {table} VALUES {}",
        sql::list(rows)
    ))
}

/// Those of the write path `'lake'`, in the order of their names.
pub fn producers(connection: &Connection, lake: &str) -> Result<Vec<(String, Progress)>> {
    let rows = connection.rows(&format!("SELECT name, sequence FROM {} ORDER BY name", table(lake, "producers")))?;
    rows.iter().map(|row| Ok((row.get(0)?, Progress { sequence: row.get(1)?, lsn: None }))).collect()
}

/// Names are compared inside a list, where DuckLake skips no file by them: it would go by the global collation.
pub fn producer(connection: &Connection, lake: &str, name: &str) -> Result<Option<i64>> {
    connection.value(&format!(
        "SELECT sequence FROM {} WHERE [name] = [{}]",
        table(lake, "producers"),
        sql::literal(name)
    ))
}

/// Moves a producer, or with `None` forgets it.
pub fn set_producer(connection: &Connection, lake: &str, name: &str, sequence: Option<i64>) -> Result<()> {
    let (table, name) = (table(lake, "producers"), sql::literal(name));
    let insert = sequence.map(|sequence| format!("INSERT INTO {table} VALUES ({name}, {sequence})"));
    connection.execute(&format!("DELETE FROM {table} WHERE [name] = [{name}]; {}", insert.unwrap_or_default()))
}

/// `None` once it has expired.
pub fn last_idempotency_key(connection: &Connection, lake: &str) -> Result<Option<IdempotencyKey>> {
    let query = format!("SELECT value FROM {} WHERE name = '{LAST_KEY}'", table(lake, "settings"));
    Ok(connection.value::<Option<String>>(&query)?.and_then(|text| {
        let (expires_at, name) = text.split_once(' ')?;
        let left = u64::try_from(expires_at.parse::<i64>().ok()? - now_micros()).ok()?;
        Some(IdempotencyKey { name: name.into(), retention: Duration::from_micros(left) })
    }))
}

pub fn set_last_idempotency_key(connection: &Connection, lake: &str, key: &IdempotencyKey) -> Result<()> {
    let value = sql::literal(&format!("{} {}", now_micros() + micros(key.retention), key.name));
    let table = table(lake, "settings");
    connection.execute(&format!(
        "DELETE FROM {table} WHERE name = '{LAST_KEY}'; INSERT INTO {table} VALUES ('{LAST_KEY}', {value})"
    ))
}

/// `letters` has the table's columns.
pub fn add_dead_letters(connection: &Connection, lake: &str, letters: Batch) -> Result<()> {
    let staged = connection.stage(letters);
    connection.execute(&format!("INSERT INTO {} FROM {staged}", table(lake, "dead_letters")))
}

pub fn dead_letters_sql(lake: &str, snapshot: SnapshotId) -> String {
    format!(
        "SELECT lsn, table_name, op, rows::JSON AS rows, error FROM {} AT (VERSION => {snapshot}) ORDER BY lsn, step",
        table(lake, "dead_letters")
    )
}

/// How many entries are dead, and how many rows were rejected. The `step` of those is negative.
pub fn dead_letter_count(connection: &Connection, lake: &str, snapshot: SnapshotId) -> Result<u64> {
    let counts = "count(DISTINCT lsn) FILTER (step >= 0) + count(*) FILTER (step < 0)";
    connection.value(&format!("SELECT {counts} FROM {} AT (VERSION => {snapshot})", table(lake, "dead_letters")))
}

/// A letter of the write path `'lake'` has no LSN, and goes only with all the others.
pub fn purge_dead_letters(connection: &Connection, lake: &str, up_to: Lsn) -> Result<u64> {
    let table = table(lake, "dead_letters");
    connection.value(&format!("DELETE FROM {table} WHERE coalesce(lsn, {}) <= {up_to}", i64::MAX))
}
