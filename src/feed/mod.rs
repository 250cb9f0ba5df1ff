//! Change feeds: the log's entries as rows, the lake's changes, and durable cursors over either.

mod changes;
pub mod consumers;
mod entries;
mod snapshots;
mod wait;

pub use changes::ChangeFeed;
pub use entries::Entries;
pub use wait::{CatalogWatch, IDLE_PAUSE};

use crate::data::Table;
use crate::error::{Error, Result, bail, error};
use std::time::Duration;

/// How long one read of a feed may wait for its first row, and how many it should return.
#[derive(Clone, Copy)]
pub struct Limits {
    wait: Duration,
    max_rows: u64,
}

impl Limits {
    /// The host cannot interrupt a call, so even one that is asked to wait longer returns after this.
    const LONGEST_WAIT: Duration = Duration::from_secs(3600);

    pub fn new(wait: Option<Duration>, max_rows: Option<u64>) -> Result<Self> {
        if max_rows == Some(0) {
            bail!(Invalid, "max_rows must be 1 or more");
        }
        Ok(Self { wait: wait.unwrap_or_default().min(Self::LONGEST_WAIT), max_rows: max_rows.unwrap_or(u64::MAX) })
    }
}

/// Counts a read's rows, by whole entries or snapshots. The first is let through however large it is.
struct Quota {
    max_rows: u64,
    taken: u64,
    is_full: bool,
}

impl Quota {
    fn new(limits: Limits) -> Self {
        Self { max_rows: limits.max_rows, taken: 0, is_full: false }
    }

    fn take(&mut self, rows: u64) -> bool {
        let fits = !self.is_full && (self.taken == 0 || self.taken + rows <= self.max_rows);
        self.taken += if fits { rows } else { 0 };
        self.is_full = !fits || self.taken >= self.max_rows;
        fits
    }
}

/// Whether a result that was bound for one can hold the rows of the other.
fn have_same_columns(one: &Table, other: &Table) -> bool {
    one.fields
        .iter()
        .map(|field| (&field.name, &field.ty))
        .eq(other.fields.iter().map(|field| (&field.name, &field.ty)))
}

fn columns_changed(table: &Table) -> Error {
    error!(Conflict, "table {table} has changed since this statement was prepared: run it anew")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_takes_whole_groups_and_skips_none() {
        let taken = |max_rows, groups: &[u64]| {
            let mut quota = Quota::new(Limits::new(None, Some(max_rows)).unwrap());
            groups.iter().map(|rows| quota.take(*rows)).collect::<Vec<_>>()
        };
        assert_eq!(taken(2, &[0, 5, 1]), [true, true, false]);
        assert_eq!(taken(4, &[1, 4, 1]), [true, false, false]);
        assert_eq!(taken(4, &[1, 0, 3, 1]), [true, true, true, false]);
    }
}
