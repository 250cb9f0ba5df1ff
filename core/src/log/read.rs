//! Reading entries in the order of their LSNs.

use super::{Gaps, Log};
use crate::entry::{Entry, Step, weigh};
use crate::error::{Error, Kind, Result, bail};
use crate::ids::Lsn;
use crate::ports::StoredEntry;

/// A size for [`Log::read`] that holds the store only briefly.
pub const PAGE_BYTES: u64 = 8 << 20;

impl<S: Step> Log<S> {
    /// The first entries above `after` and up to `until`, which must not be past [`Log::end`]. They come to about
    /// `max_bytes`, and are none only if there are none. It is a conflict if any of them has been trimmed.
    pub fn read(&self, after: Lsn, until: Lsn, max_bytes: u64) -> Result<Vec<Entry<S>>> {
        self.decode(&mut self.read_stored(after, until, max_bytes)?.into_iter(), 4 * PAGE_BYTES)
    }

    /// All the entries above `after` and up to `until`, a page at a time. An error is the last item.
    pub fn pages(&self, after: Lsn, until: Lsn) -> impl Iterator<Item = Result<Vec<Entry<S>>>> {
        self.pages_of(PAGE_BYTES, after, until)
    }

    /// As [`Log::pages`], where each page takes about `bytes` of memory.
    pub(crate) fn pages_of(
        &self,
        bytes: u64,
        mut after: Lsn,
        until: Lsn,
    ) -> impl Iterator<Item = Result<Vec<Entry<S>>>> {
        let mut fetched = Vec::new().into_iter();
        std::iter::from_fn(move || {
            let page = (after < until).then(|| {
                if fetched.len() == 0 {
                    fetched = self.read_stored(after, until, bytes)?.into_iter();
                }
                self.decode(&mut fetched, bytes)
            })?;
            after = page.as_ref().ok().and_then(|entries| entries.last()).map_or(until, |entry| entry.lsn);
            Some(page)
        })
    }

    /// Stops once the entries take `room` bytes. One of a single row takes many times its weight until it is joined.
    fn decode(&self, stored: &mut impl Iterator<Item = StoredEntry>, room: u64) -> Result<Vec<Entry<S>>> {
        let (mut entries, mut taken) = (Vec::new(), 0);
        while taken < room.max(1)
            && let Some(StoredEntry { lsn, written_at, bytes }) = stored.next()
        {
            let steps = self.codec.decode(lsn, &bytes)?;
            let weight = weigh(&steps, &bytes);
            taken += weight + steps.iter().map(Step::overhead).sum::<u64>();
            entries.push(Entry { lsn, written_at, weight, steps });
        }
        Ok(entries)
    }

    /// Every entry that the log still has and that cannot be decoded.
    pub fn damaged_entries(&self) -> Result<Vec<(Lsn, Error)>> {
        let (mut last, end, mut damaged) = (Lsn::default(), self.end(Gaps::Force)?, Vec::new());
        while last < end {
            last = last.max(self.control()?.trimmed);
            let page = match self.read_stored(last, end, PAGE_BYTES) {
                // The floor has risen meanwhile.
                Err(cause) if cause.kind == Kind::Conflict => continue,
                page => page?,
            };
            last = page.last().map_or(end, |entry| entry.lsn);
            for entry in page {
                match self.codec.decode(entry.lsn, &entry.bytes) {
                    Err(cause) if cause.kind == Kind::Corrupt => damaged.push((entry.lsn, cause)),
                    outcome => drop(outcome?),
                }
            }
        }
        Ok(damaged)
    }

    pub(crate) fn bytes_of(&self, lsn: Lsn) -> Result<Vec<u8>> {
        Ok(self.read_stored(lsn - 1, lsn, 1)?.pop().map(|entry| entry.bytes).unwrap_or_default())
    }

    fn read_stored(&self, after: Lsn, until: Lsn, max_bytes: u64) -> Result<Vec<StoredEntry>> {
        if after >= until {
            return Ok(Vec::new());
        }
        let page = self.store.read(after, until, max_bytes.max(1))?;
        // The missing LSNs were skipped or trimmed. The floor rises before a trim deletes, so it tells which.
        if page.first().is_none_or(|first| first.lsn != after + 1) {
            let trimmed = self.control()?.trimmed;
            if trimmed > after {
                bail!(Conflict, "the WAL has been trimmed up to LSN {trimmed}, so what followed {after} is gone");
            }
        }
        Ok(page)
    }
}
