//! Reading the log in LSN order, although Postgres commits out of it.

use super::{Entry, Log, entry};
use crate::data::{Table, row};
use crate::error::{Error, Kind, Result, bail, error};
use crate::time::Backoff;
use std::sync::Arc;

use std::time::Duration;

const PAGE_ENTRIES: u64 = 10_000;
const SAVE_LAYOUT: &str = "INSERT INTO {p}layouts VALUES ($1, $2) ON CONFLICT DO NOTHING";
/// A size for [`Log::read`] that holds the store only briefly.
pub const PAGE_BYTES: u64 = 8 << 20;

impl Log {
    /// An LSN that covers every write which has returned, and below which nothing more will appear.
    pub fn end(&self) -> Result<u64> {
        self.end_within(Duration::ZERO)
    }

    /// As [`Log::end`], for those who ask all the time. It gives a gap a moment to fill, as the barrier holds writers up.
    pub fn end_patiently(&self) -> Result<u64> {
        self.end_within(Duration::from_millis(25))
    }

    fn end_within(&self, patience: Duration) -> Result<u64> {
        let sql = "
            SELECT start, coalesce((SELECT max(lsn) FROM {p}wal), 0), (SELECT count(*) FROM {p}wal WHERE lsn > start), flushed
            FROM (SELECT flushed, CASE WHEN flushed > $1 THEN flushed ELSE $1 END AS start FROM {p}control) AS known";
        let history = self.history();
        let row = self.row(sql, row![self.settled(history)])?;
        let (start, count): (u64, u64) = (row.get(0)?, row.get(2)?);
        let end = row.get::<u64>(1)?.max(row.get(3)?);
        if end < start && self.history() == history {
            self.end_history(history);
        }
        if self.history() != history {
            return self.end_within(patience);
        }
        let (mut missing, mut backoff) = (end - start - count, Backoff::new(patience, Duration::from_millis(4)));
        while missing > 0 && !patience.is_zero() && backoff.pause() {
            let sql = "SELECT count(*) FROM {p}wal WHERE lsn > $1 AND lsn <= $2";
            missing = (end - start).saturating_sub(self.value(sql, row![start, end])?);
        }
        if missing > 0 {
            self.backend.barrier()?;
        }
        self.note_settled(history, end);
        Ok(end)
    }

    /// The first entries above `after` and up to `until`, which must not be past [`Log::end`]. They come to about
    /// `max_bytes`, and are none only if there are none.
    pub fn read(&self, after: u64, until: u64, max_bytes: u64) -> Result<Vec<Entry>> {
        let decode = |(lsn, written_at, bytes): (u64, i64, Vec<u8>)| {
            Ok(Entry {
                lsn,
                written_at,
                size: bytes.len() as u64,
                steps: entry::decode(lsn, &bytes, |id| self.layout(id))?,
            })
        };
        self.read_bytes(after, until, max_bytes)?.into_iter().map(decode).collect()
    }

    /// All the entries above `after` and up to `until`, a page at a time. An error is the last item.
    pub fn pages(&self, mut after: u64, until: u64) -> impl Iterator<Item = Result<Vec<Entry>>> {
        std::iter::from_fn(move || {
            let page = (after < until).then(|| self.read(after, until, PAGE_BYTES))?;
            after = page.as_ref().ok().and_then(|entries| entries.last()).map_or(until, |entry| entry.lsn);
            Some(page)
        })
    }

    /// Every entry that the log still has and that cannot be read.
    pub fn damaged_entries(&self) -> Result<Vec<(u64, Error)>> {
        let (mut last, end, mut damaged) = (0, self.end()?, Vec::new());
        while last < end {
            last = last.max(self.control()?.trimmed);
            let page = match self.read_bytes(last, end, PAGE_BYTES) {
                // The floor has risen meanwhile.
                Err(cause) if cause.kind == Kind::Conflict => continue,
                page => page?,
            };
            last = page.last().map_or(end, |(lsn, ..)| *lsn);
            for (lsn, _, bytes) in page {
                match entry::decode(lsn, &bytes, |id| self.layout(id)) {
                    Err(cause) if cause.kind == Kind::Corrupt => damaged.push((lsn, cause)),
                    outcome => drop(outcome?),
                }
            }
        }
        Ok(damaged)
    }

    pub fn raw_entry(&self, lsn: u64) -> Result<Vec<u8>> {
        Ok(self.read_bytes(lsn - 1, lsn, 1)?.pop().map(|(.., bytes)| bytes).unwrap_or_default())
    }

    /// Each entry's LSN, time and bytes.
    fn read_bytes(&self, after: u64, until: u64, max_bytes: u64) -> Result<Vec<(u64, i64, Vec<u8>)>> {
        if after >= until {
            return Ok(Vec::new());
        }
        let sql = "
            SELECT lsn, written_at, entry FROM {p}wal WHERE lsn > $1 AND lsn <= (
                SELECT max(lsn) FROM (
                    SELECT lsn, sum(size) OVER (ORDER BY lsn) - size AS earlier
                    FROM (SELECT lsn, size FROM {p}wal WHERE lsn > $1 AND lsn <= $2 ORDER BY lsn LIMIT $4) AS page
                ) AS sized WHERE earlier < CAST($3 AS BIGINT)
            ) ORDER BY lsn";
        let rows = self.backend.slow_query(sql, &row![after, until, max_bytes.max(1), PAGE_ENTRIES].0)?;
        let page = rows.into_iter().map(|mut row| Ok((row.get(0)?, row.get(1)?, row.take(2)?)));
        let page: Vec<(u64, _, _)> = page.collect::<Result<_>>()?;
        if page.first().is_none_or(|(lsn, ..)| *lsn != after + 1) {
            let trimmed = self.control()?.trimmed;
            if trimmed > after {
                bail!(Conflict, "the WAL has been trimmed up to LSN {trimmed}, so what followed {after} is gone");
            }
        }
        Ok(page)
    }

    fn layout(&self, id: i64) -> Result<Arc<Table>> {
        if let Some(table) = self.layouts.lock().get(&id) {
            return Ok(table.clone());
        }
        let json: Option<String> = self.value("SELECT definition FROM {p}layouts WHERE id = $1", row![id])?;
        let table = json.and_then(|json| Table::from_json(&json)).filter(|table| table.layout == id);
        let table = Arc::new(table.ok_or_else(|| error!(Corrupt, "the WAL's layout {id} is missing or damaged"))?);
        self.layouts.lock().insert(id, table.clone());
        Ok(table)
    }

    /// The store may have lost them.
    pub(super) fn save_layouts_again(&self) -> Result<()> {
        let layouts: Vec<_> = self.layouts.lock().values().cloned().collect();
        layouts.iter().try_for_each(|table| self.run(SAVE_LAYOUT, row![table.layout, table.to_json()]))
    }

    pub(super) fn save_layout(&self, table: &Arc<Table>) -> Result<()> {
        if !self.layouts.lock().contains_key(&table.layout) {
            self.run(SAVE_LAYOUT, row![table.layout, table.to_json()])?;
            self.layouts.lock().insert(table.layout, table.clone());
        }
        Ok(())
    }
}
