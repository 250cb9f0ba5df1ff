//! The core's `LogStore`, in the SQL that Postgres and SQLite share.

use super::Database;
use super::tables::LAST_USED;
use crate::data::{Row, row};
use crate::error::{Result, error};
use crate::fault;
use crate::ids::{ConnectionNumber, Lsn};
use crate::time::micros;
use lakefront_core::admission::{Answer, Append, Progress, unknown_outcome};
use lakefront_core::ports::{
    Control, ControlChange, Decided, Extent, Findings, Growth, Header, Inquiry, Latest, LogStore, StoredEntry,
};
use std::time::Duration;

const PAGE_ENTRIES: u64 = 10_000;

impl Database {
    /// The entries above `after` and up to `until` that may hold rejected rows. It fetches none of them.
    pub fn extended_entries(&self, after: Lsn, until: Lsn) -> Result<Vec<Lsn>> {
        let sql = "SELECT lsn FROM {p}wal WHERE lsn > $1 AND lsn <= $2 AND substr(entry, 3, 1) = $3 ORDER BY lsn";
        let version: &[u8] = &[super::entry::Version::Extended as u8];
        self.slow_rows(sql, row![after, until, version])?.iter().map(|row| row.get(0)).collect()
    }

    /// The row of a query that reads the control row.
    fn control_row(&self, sql: &str, parameters: Row) -> Result<Row> {
        self.rows(sql, parameters)?.pop().ok_or_else(|| error!(Corrupt, "the WAL's control row is gone"))
    }
}

/// From a row that begins with `sequence, lsn`.
pub(super) fn progress(row: &Row) -> Result<Progress> {
    Ok(Progress { sequence: row.get(0)?, lsn: row.get(1)? })
}

/// With an error at the fail point, the new entries go unseen. A test shows by that that its check can fail.
fn unless_blind(point: &str, latest: Latest) -> Latest {
    if fault::point(point).is_ok() { latest } else { Latest { entries: Some(Vec::new()), ..latest } }
}

impl LogStore for Database {
    fn connection(&self) -> ConnectionNumber {
        self.0.connection()
    }

    fn control(&self) -> Result<Control> {
        let sql = "SELECT lake_id, epoch, keying, trimmed, flushed, last_flush_at, last_maintained_at, format FROM {p}control";
        let row = self.control_row(sql, row![])?;
        // A process reads this row before it goes on after a lost connection, during which the format may have risen.
        super::migrations::check_format(row.get(7)?)?;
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

    fn change_control(&self, connection: ConnectionNumber, change: ControlChange) -> Result<bool> {
        let (sql, parameters) = match change {
            ControlChange::RaiseFloor(lsn) => ("UPDATE {p}control SET trimmed = $1 WHERE trimmed < $1", row![lsn]),
            ControlChange::NoteFlush(lsn) => {
                ("UPDATE {p}control SET flushed = $1, last_flush_at = {now} WHERE flushed < $1", row![lsn])
            }
            ControlChange::ResetFlushed { from, to } => {
                ("UPDATE {p}control SET flushed = $1 WHERE flushed = $2", row![to, from])
            }
            ControlChange::SetKeying(table_id) => {
                ("UPDATE {p}control SET keying = $1, epoch = epoch + 1", row![table_id])
            }
        };
        self.0.run_on(connection, sql, &parameters.0)
    }

    fn note_maintenance(&self) -> Result<()> {
        self.run("UPDATE {p}control SET last_maintained_at = {now}", row![])
    }

    fn append(&self, connection: ConnectionNumber, writes: Vec<Append>) -> Result<Vec<Answer>> {
        fault::point("append.before_commit")?;
        let answers = self.0.append(connection, writes)?;
        fault::point("append.after_commit").map_err(unknown_outcome)?;
        Ok(answers)
    }

    fn append_alone(
        &self,
        connection: ConnectionNumber,
        inquiry: &Inquiry,
        decide: &mut dyn FnMut(Findings) -> Vec<Decided>,
    ) -> Result<Option<Vec<Option<Lsn>>>> {
        fault::point("append.before_commit")?;
        let lsns = self.inquire_and_append(connection, inquiry, &mut |findings| {
            decide(Findings { latest: unless_blind("append.before_decision", findings.latest), ..findings })
        })?;
        if lsns.as_ref().is_some_and(|lsns| !lsns.is_empty()) {
            fault::point("append.after_commit").map_err(unknown_outcome)?;
        }
        Ok(lsns)
    }

    fn latest(&self, after: Lsn, max_bytes: u64) -> Result<Latest> {
        self.read_latest(after, max_bytes).map(|latest| unless_blind("get.after_latest", latest))
    }

    fn delete_expired_keys(&self) -> Result<()> {
        // It asks again whether each has expired, since a write may have taken the key anew.
        let sql = "
            DELETE FROM {p}idempotency WHERE expires_at <= {now} AND name IN (
                SELECT name FROM {p}idempotency WHERE expires_at <= {now} ORDER BY expires_at LIMIT $1
            ) RETURNING 1";
        let has_any =
            || self.value::<bool>("SELECT EXISTS (SELECT 1 FROM {p}idempotency WHERE expires_at <= {now})", row![]);
        if self.has_idempotency_keys()? && has_any()? {
            while self.slow_rows(sql, row![PAGE_ENTRIES])?.len() as u64 == PAGE_ENTRIES {}
        }
        Ok(())
    }

    fn barrier(&self) -> Result<()> {
        self.0.barrier()
    }

    fn last_used(&self) -> Result<Lsn> {
        self.value(&format!("SELECT {LAST_USED} FROM {{p}}control"), row![])
    }

    fn skip_to(&self, lsn: Lsn) -> Result<()> {
        self.0.skip_to(lsn)
    }

    fn extent(&self, after: Lsn) -> Result<Extent> {
        let sql = "
            SELECT flushed, coalesce((SELECT max(lsn) FROM {p}wal), 0), (SELECT count(*) FROM {p}wal WHERE lsn > start)
            FROM (SELECT flushed, CASE WHEN flushed > $1 THEN flushed ELSE $1 END AS start FROM {p}control) AS known";
        let row = self.control_row(sql, row![after])?;
        Ok(Extent { flushed: row.get(0)?, last: row.get(1)?, count: row.get(2)? })
    }

    fn count(&self, after: Lsn, until: Lsn) -> Result<u64> {
        self.value("SELECT count(*) FROM {p}wal WHERE lsn > $1 AND lsn <= $2", row![after, until])
    }

    fn size_up_to(&self, lsn: Lsn) -> Result<(u64, u64)> {
        let sql = "SELECT count(*), CAST(coalesce(sum(length(entry)), 0) AS BIGINT) FROM {p}wal WHERE lsn <= $1";
        self.slow_rows(sql, row![lsn])?.first().map_or(Ok((0, 0)), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    fn growth(&self, known_flushed: Lsn, known_last: Lsn) -> Result<Growth> {
        let sql = "
            SELECT flushed, coalesce((SELECT max(lsn) FROM {p}wal WHERE lsn > trimmed), trimmed), added.*
            FROM {p}control, (
                SELECT CAST(coalesce(sum(row_count), 0) AS BIGINT), CAST(coalesce(sum(size), 0) AS BIGINT),
                       {now} - min(written_at)
                FROM {p}wal
                WHERE lsn > (SELECT CASE WHEN flushed = $1 AND flushed < $2 THEN $2 ELSE flushed END FROM {p}control)
            ) AS added";
        let row = self.control_row(sql, row![known_flushed, known_last])?;
        let age = row.get::<Option<i64>>(4)?.map(|_| row.micros(4)).transpose()?;
        Ok(Growth { flushed: row.get(0)?, last: row.get(1)?, rows: row.get(2)?, bytes: row.get(3)?, age })
    }

    fn read(&self, after: Lsn, until: Lsn, max_bytes: u64) -> Result<Vec<StoredEntry>> {
        let sql = "
            SELECT lsn, written_at, entry FROM {p}wal WHERE lsn > $1 AND lsn <= (
                SELECT max(lsn) FROM (
                    SELECT lsn, sum(size) OVER (ORDER BY lsn) - size AS earlier
                    FROM (SELECT lsn, size FROM {p}wal WHERE lsn > $1 AND lsn <= $2 ORDER BY lsn LIMIT $4) AS page
                ) AS sized WHERE earlier < CAST($3 AS BIGINT)
            ) ORDER BY lsn";
        let entry = |mut row: Row| Ok(StoredEntry { lsn: row.get(0)?, written_at: row.get(1)?, bytes: row.take(2)? });
        self.slow_rows(sql, row![after, until, max_bytes, PAGE_ENTRIES])?.into_iter().map(entry).collect()
    }

    fn first_after(&self, lsn: Lsn) -> Result<Option<Header>> {
        let sql = "SELECT lsn, written_at, {now} - written_at FROM {p}wal WHERE lsn > $1 ORDER BY lsn LIMIT 1";
        let header = |row: &Row| Ok(Header { lsn: row.get(0)?, written_at: row.get(1)?, age: row.micros(2)? });
        self.rows(sql, row![lsn])?.first().map(header).transpose()
    }

    fn first_younger_than(&self, age: Duration, until: Lsn) -> Result<Option<Lsn>> {
        let sql = "SELECT lsn FROM {p}wal WHERE lsn <= $1 AND written_at > {now} - $2 ORDER BY lsn LIMIT 1";
        Row::first_value(&self.slow_rows(sql, row![until, micros(age)])?)
    }

    fn delete_trimmed(&self, until: Lsn) -> Result<()> {
        fault::point("trim.before_delete")?;
        self.slow_rows("DELETE FROM {p}wal WHERE lsn <= $1 AND lsn <= (SELECT trimmed FROM {p}control)", row![until])?;
        fault::point("trim.after_delete")
    }

    fn producer(&self, name: &str) -> Result<Option<Progress>> {
        self.rows("SELECT sequence, lsn FROM {p}producers WHERE name = $1", row![name])?
            .first()
            .map(progress)
            .transpose()
    }

    fn producers(&self) -> Result<Vec<(String, Progress)>> {
        let rows = self.rows("SELECT sequence, lsn, name FROM {p}producers ORDER BY name", row![])?;
        rows.iter().map(|row| Ok((row.get(2)?, progress(row)?))).collect()
    }

    fn set_producer(&self, name: &str, sequence: Option<i64>) -> Result<()> {
        let Some(sequence) = sequence else { return self.run("DELETE FROM {p}producers WHERE name = $1", row![name]) };
        let sql = "INSERT INTO {p}producers VALUES ($1, $2, NULL) ON CONFLICT (name) DO UPDATE SET sequence = $2";
        self.run(sql, row![name, sequence])
    }
}
