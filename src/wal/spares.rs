//! Copies of the files that a commit to the lake is about to name. They outlive a committer that dies.

use super::Log;
use crate::data::row;
use crate::error::{Result, bail};
use std::time::Duration;

/// Appends to a SQLite log wait while one part is written.
const PART_BYTES: usize = 1 << 20;

pub struct Kept {
    pub owner: String,
    pub path: String,
    pub size: u64,
    pub age: Duration,
}

impl Log {
    /// `owner` is unique to one attempt to commit.
    pub fn keep_spare(&self, owner: &str, path: &str, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT INTO {p}spares VALUES ($1, $2, $3, $4, {now}, $5) ON CONFLICT DO NOTHING";
        let keep = |(number, part)| self.backend.slow_query(sql, &row![owner, path, number, bytes.len(), part].0);
        bytes.chunks(PART_BYTES).enumerate().map(keep).try_for_each(|outcome| outcome.map(drop))
    }

    pub fn spares(&self) -> Result<Vec<Kept>> {
        let rows = self.rows("SELECT owner, path, size, {now} - kept_at FROM {p}spares WHERE part = 0", row![])?;
        let kept = |row: &crate::data::Row| {
            let age = Duration::from_micros(row.get::<i64>(3)?.max(0) as u64);
            Ok(Kept { owner: row.get(0)?, path: row.get(1)?, size: row.get(2)?, age })
        };
        rows.iter().map(kept).collect()
    }

    pub fn read_spare(&self, kept: &Kept) -> Result<Vec<u8>> {
        let sql = "SELECT bytes FROM {p}spares WHERE owner = $1 AND path = $2 ORDER BY part";
        let parts = self.backend.slow_query(sql, &row![&kept.owner, &kept.path].0)?;
        let bytes = parts.into_iter().map(|mut part| part.take(0)).collect::<Result<Vec<Vec<u8>>>>()?.concat();
        if bytes.len() as u64 != kept.size {
            bail!(Corrupt, "the spare copy of {} is incomplete", kept.path);
        }
        Ok(bytes)
    }

    pub fn forget_spares(&self, owner: &str) -> Result<()> {
        self.backend.slow_query("DELETE FROM {p}spares WHERE owner = $1", &row![owner].0).map(drop)
    }
}
