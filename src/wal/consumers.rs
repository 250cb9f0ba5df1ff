//! Durable cursors, which all processes share. They are kept beside the log, so that moving one makes no snapshot.

use super::Log;
use crate::data::{Row, row};
use crate::error::{Result, error};
use crate::sql;
use crate::time::micros;
use std::time::Duration;

/// What a consumer reads, and so what its position counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Snapshots.
    Lake,
    /// LSNs.
    Wal,
}

impl Source {
    pub fn parse(name: &str) -> Result<Self> {
        let found = [Self::Lake, Self::Wal].into_iter().find(|source| source.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| error!(Invalid, "source is 'lake' or 'wal', not {}", sql::literal(name)))
    }

    pub fn name(self) -> &'static str {
        if self == Self::Wal { "wal" } else { "lake" }
    }
}

#[derive(Clone, Debug)]
pub struct Consumer {
    pub name: String,
    pub source: Source,
    /// The id of its table, and the name that the table had then. `None` covers the lake.
    pub table: Option<(i64, String)>,
    /// It has dealt with everything up to here.
    pub position: i64,
    pub max_lag: Duration,
    /// How long ago the moment is up to which it is known to have everything.
    pub lag: Duration,
}

const COLUMNS: &str = "name, source, table_id, table_name, position, max_lag, {now} - current_at";

/// The position of a consumer that was found ahead of its source. No source ever gets this far.
const CUT_OFF: i64 = 1 << 62;

impl Consumer {
    /// Whether it has acknowledged changes that its source has lost since.
    pub fn is_cut_off(&self) -> bool {
        self.position == CUT_OFF
    }

    fn from_row(row: &Row) -> Result<Self> {
        let duration = |column| row.get::<i64>(column).map(|micros| Duration::from_micros(micros.max(0) as u64));
        Ok(Self {
            name: row.get(0)?,
            source: Source::parse(&row.get::<String>(1)?)?,
            table: row.get::<Option<i64>>(2)?.zip(row.get(3)?),
            position: row.get(4)?,
            max_lag: duration(5)?,
            lag: duration(6)?,
        })
    }
}

impl Log {
    /// The lowest position of any consumer that is within its `max_lag`. Keep the entries above it, or that snapshot
    /// and all later ones.
    pub fn oldest_position(&self, source: Source) -> Result<Option<i64>> {
        let sql = "SELECT min(position) FROM {p}consumers WHERE source = $1 AND {now} - current_at <= max_lag";
        self.value(sql, row![source.name()])
    }

    /// When the first entry above `lsn` was written, and how many microseconds ago that is.
    pub fn first_after(&self, lsn: u64) -> Result<Option<(i64, i64)>> {
        let sql = "SELECT written_at, {now} - written_at FROM {p}wal WHERE lsn > $1 ORDER BY lsn LIMIT 1";
        self.rows(sql, row![lsn])?.first().map(|row| Ok((row.get(0)?, row.get(1)?))).transpose()
    }

    pub fn consumers(&self) -> Result<Vec<Consumer>> {
        let rows = self.rows(&format!("SELECT {COLUMNS} FROM {{p}}consumers ORDER BY name"), row![])?;
        rows.iter().map(Consumer::from_row).collect()
    }

    pub fn consumer(&self, name: &str) -> Result<Option<Consumer>> {
        let rows = self.rows(&format!("SELECT {COLUMNS} FROM {{p}}consumers WHERE name = $1"), row![name])?;
        rows.first().map(Consumer::from_row).transpose()
    }

    /// Returns false, and changes nothing, if the name is taken.
    pub fn add_consumer(&self, consumer: &Consumer) -> Result<bool> {
        let Consumer { name, source, table, position, max_lag, lag } = consumer.clone();
        let (table_id, table_name) = table.unzip();
        let sql = "
            INSERT INTO {p}consumers VALUES ($1, $2, $3, $4, $5, $6, {now} - $7) ON CONFLICT DO NOTHING RETURNING 1";
        let values = row![name, source.name(), table_id, table_name, position, micros(max_lag), micros(lag)];
        Ok(!self.rows(sql, values)?.is_empty())
    }

    /// A consumer never moves back.
    pub fn move_consumer(&self, name: &str, position: i64, lag: Duration) -> Result<()> {
        let sql = "UPDATE {p}consumers SET position = $2, current_at = {now} - $3 WHERE name = $1 AND position <= $2";
        self.run(sql, row![name, position, micros(lag)])
    }

    /// For good: the source will use the numbers again, and the consumer would skip what they then stand for.
    pub fn cut_off_consumer(&self, name: &str, position: i64) -> Result<()> {
        self.run(
            "UPDATE {p}consumers SET position = $3 WHERE name = $1 AND position = $2",
            row![name, position, CUT_OFF],
        )
    }

    pub fn set_max_lag(&self, name: &str, max_lag: Duration) -> Result<()> {
        self.run("UPDATE {p}consumers SET max_lag = $2 WHERE name = $1", row![name, micros(max_lag)])
    }

    pub fn remove_consumer(&self, name: &str) -> Result<()> {
        self.run("DELETE FROM {p}consumers WHERE name = $1", row![name])
    }
}
