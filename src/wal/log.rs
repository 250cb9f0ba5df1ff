//! The log, and its bookkeeping: the control row, the backlog, producers and trimming.

use super::append::Queue;
use super::backend::{Backend, FORMAT};
use super::history::{History, Seen};
use crate::data::{FromValue, Row, Table, Value, row};
use crate::error::{Result, bail, error};
use crate::{fault, time};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

use std::time::Duration;

/// How many LSNs one statement trims, so that none holds the store for long.
const TRIM_STEP: u64 = 5_000;
const RAISE_FLOOR: &str = "UPDATE {p}control SET trimmed = $1 WHERE trimmed < $1";

pub struct Log {
    pub(super) backend: Box<dyn Backend>,
    pub(super) queue: Queue,
    /// The layouts that are known to be in the store.
    pub(super) layouts: Mutex<HashMap<i64, Arc<Table>>>,
    pub(super) seen: Mutex<Seen>,
}

#[derive(Clone, Debug)]
pub struct Control {
    pub lake_id: String,
    /// Rises when every writer must look at this row again.
    pub epoch: i64,
    /// The table whose key is being declared. Its writers wait.
    pub keying: Option<i64>,
    /// Entries up to here may be gone.
    pub trimmed: u64,
    /// The lake's watermark is at least this.
    pub flushed: u64,
    pub last_flush_at: Option<i64>,
    pub last_maintained_at: Option<i64>,
}

/// The entries that wait for a flush.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub history: History,
    pub flushed: u64,
    pub last: u64,
    pub rows: u64,
    pub bytes: u64,
    /// When the oldest was written, by this machine's clock.
    pub since: Option<i64>,
}

impl Log {
    pub fn new(backend: Box<dyn Backend>) -> Result<Self> {
        let log = Self { backend, queue: Queue::default(), layouts: Mutex::default(), seen: Mutex::default() };
        let format: i64 = log.value("SELECT format FROM {p}control", row![])?;
        if format > FORMAT {
            bail!(Invalid, "the WAL has format {format}, from a newer lakefront (this one reads {FORMAT}): upgrade");
        }
        Ok(log)
    }

    pub(super) fn rows(&self, sql: &str, parameters: Row) -> Result<Vec<Row>> {
        self.backend.query(sql, &parameters.0)
    }

    pub(super) fn run(&self, sql: &str, parameters: Row) -> Result<()> {
        self.rows(sql, parameters).map(drop)
    }

    /// The row of a query that reads the control row.
    pub(super) fn row(&self, sql: &str, parameters: Row) -> Result<Row> {
        self.rows(sql, parameters)?.pop().ok_or_else(|| error!(Corrupt, "the WAL's control row is gone"))
    }

    pub(super) fn value<T: FromValue>(&self, sql: &str, parameters: Row) -> Result<T> {
        self.rows(sql, parameters)?.first().map_or_else(|| T::from_value(Value::Null), |row| row.get(0))
    }

    pub fn control(&self) -> Result<Control> {
        let sql = "SELECT lake_id, epoch, keying, trimmed, flushed, last_flush_at, last_maintained_at FROM {p}control";
        let row = self.row(sql, row![])?;
        Ok(Control {
            lake_id: row.get(0)?,
            epoch: row.get(1)?,
            keying: row.get(2)?,
            trimmed: row.get(3)?,
            flushed: row.get(4)?,
            last_flush_at: row.get(5)?,
            last_maintained_at: row.get(6)?,
        })
    }

    /// Makes the log agree with a lake that is ahead of it or behind it, as one restored from a backup is.
    /// The lake holds every entry up to `floor`, and none above `watermark`. `control` must have been read before them.
    pub fn reconcile(&self, history: History, control: &Control, floor: u64, watermark: u64) -> Result<()> {
        if control.trimmed > floor {
            bail!(
                Corrupt,
                "the lake holds writes up to LSN {floor}, and the WAL only those after {}: the catalog is older \
                 than its WAL. Restore both from one backup, or remove the WAL to go on from this catalog",
                control.trimmed
            );
        }
        if self.backlog(&Backlog::default())?.last < watermark {
            self.run_in(history, RAISE_FLOOR, row![floor])?;
        }
        if control.flushed != watermark {
            self.run_in(
                history,
                "UPDATE {p}control SET flushed = $1 WHERE flushed = $2",
                row![watermark, control.flushed],
            )?;
        }
        Ok(())
    }

    /// Holds the writers of a table off, or with `None` lets them go on.
    pub fn set_keying(&self, table_id: Option<i64>) -> Result<()> {
        self.run("UPDATE {p}control SET keying = $1, epoch = epoch + 1", row![table_id])?;
        self.backend.barrier()
    }

    pub fn note_flush(&self, history: History, watermark: u64) -> Result<()> {
        self.run_in(
            history,
            "UPDATE {p}control SET flushed = $1, last_flush_at = {now} WHERE flushed < $1",
            row![watermark],
        )
    }

    pub fn note_maintenance(&self) -> Result<()> {
        self.run("UPDATE {p}control SET last_maintained_at = {now}", row![])
    }

    /// How many entries there are up to `lsn`, and their bytes.
    pub fn size_up_to(&self, lsn: u64) -> Result<(u64, u64)> {
        let sql = "SELECT count(*), CAST(coalesce(sum(size), 0) AS BIGINT) FROM {p}wal WHERE lsn <= $1";
        self.backend.slow_query(sql, &row![lsn].0)?.first().map_or(Ok((0, 0)), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Brings `known` up to date. Between flushes only the new entries are counted.
    pub fn backlog(&self, known: &Backlog) -> Result<Backlog> {
        let sql = "
            SELECT flushed, coalesce((SELECT max(lsn) FROM {p}wal WHERE lsn > trimmed), trimmed), added.*
            FROM {p}control, (
                SELECT CAST(coalesce(sum(row_count), 0) AS BIGINT), CAST(coalesce(sum(size), 0) AS BIGINT),
                       {now} - min(written_at)
                FROM {p}wal
                WHERE lsn > (SELECT CASE WHEN flushed = $1 AND flushed < $2 THEN $2 ELSE flushed END FROM {p}control)
            ) AS added";
        let row = self.row(sql, row![known.flushed, known.last])?;
        let (history, flushed, last) = (self.history(), row.get(0)?, row.get(1)?);
        if known.last > 0 && (known.history != history || last < known.last) {
            if known.history == history {
                self.end_history(history);
            }
            return self.backlog(&Backlog::default());
        }
        let known = if flushed == known.flushed { *known } else { Backlog::default() };
        Ok(Backlog {
            history,
            flushed,
            last,
            rows: known.rows + row.get::<u64>(2)?,
            bytes: known.bytes + row.get::<u64>(3)?,
            since: known.since.or(row.get::<Option<i64>>(4)?.map(|age| time::now_micros() - age)),
        })
    }

    /// `producer, sequence, lsn`.
    pub fn producers(&self) -> Result<Vec<Row>> {
        self.rows("SELECT name, sequence, lsn FROM {p}producers ORDER BY name", row![])
    }

    /// The last sequence of a producer, and the LSN of its last write.
    pub fn producer(&self, name: &str) -> Result<Option<(i64, Option<u64>)>> {
        let rows = self.rows("SELECT sequence, lsn FROM {p}producers WHERE name = $1", row![name])?;
        rows.first().map(|row| Ok((row.get(0)?, row.get(1)?))).transpose()
    }

    /// Moves a producer, or with `None` forgets it.
    pub fn set_producer(&self, name: &str, sequence: Option<i64>) -> Result<()> {
        let Some(sequence) = sequence else { return self.run("DELETE FROM {p}producers WHERE name = $1", row![name]) };
        let sql = "INSERT INTO {p}producers VALUES ($1, $2, NULL) ON CONFLICT (name) DO UPDATE SET sequence = $2";
        self.run(sql, row![name, sequence])
    }

    /// The highest LSN up to `limit` below which all entries are older than `retention`.
    pub fn trim_point(&self, limit: u64, retention: Duration) -> Result<u64> {
        let sql = "SELECT lsn - 1 FROM {p}wal WHERE lsn <= $1 AND written_at > {now} - $2 ORDER BY lsn LIMIT 1";
        let young = self.backend.slow_query(sql, &row![limit, time::micros(retention)].0)?;
        young.first().map_or(Ok(limit), |row| row.get(0))
    }

    /// Deletes the entries up to `lsn`. The floor rises first, so that no reader takes the hole for a gap.
    pub fn trim(&self, history: History, lsn: u64) -> Result<()> {
        let oldest = || self.value::<Option<u64>>("SELECT min(lsn) FROM {p}wal", row![]);
        while let Some(oldest) = oldest()?.filter(|oldest| *oldest <= lsn) {
            self.run_in(history, RAISE_FLOOR, row![lsn])?;
            fault::point("trim.before_delete")?;
            let sql = "DELETE FROM {p}wal WHERE lsn <= $1 AND lsn <= (SELECT trimmed FROM {p}control)";
            self.backend.slow_query(sql, &row![lsn.min(oldest + TRIM_STEP)].0)?;
            fault::point("trim.after_delete")?;
        }
        Ok(())
    }
}
