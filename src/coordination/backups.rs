//! Copies of the files that a commit to the lake is about to name, in the table `spares`.

use crate::data::{Row, row};
use crate::error::Result;
use crate::log::Database;
use lakefront_core::ports::{Backup, Backups, FileCopy};

/// A file is stored in parts, since appends to a SQLite log wait while one is written.
const PART_BYTES: usize = 1 << 20;

pub struct BackupTable(pub Database);

impl Backups for BackupTable {
    fn keep(&self, owner: &str, FileCopy { path, bytes }: &FileCopy) -> Result<()> {
        let sql = "INSERT INTO {p}spares VALUES ($1, $2, $3, $4, {now}, $5) ON CONFLICT DO NOTHING";
        let keep = |(number, part)| self.0.slow_rows(sql, row![owner, path, number, bytes.len(), part]).map(drop);
        bytes.chunks(PART_BYTES).enumerate().try_for_each(keep)
    }

    fn all(&self) -> Result<Vec<Backup>> {
        let backup =
            |row: &Row| Ok(Backup { owner: row.get(0)?, path: row.get(1)?, size: row.get(2)?, age: row.micros(3)? });
        let sql = "SELECT owner, path, size, {now} - kept_at FROM {p}spares WHERE part = 0";
        self.0.rows(sql, row![])?.iter().map(backup).collect()
    }

    fn read(&self, backup: &Backup) -> Result<Option<FileCopy>> {
        let sql = "SELECT bytes FROM {p}spares WHERE owner = $1 AND path = $2 ORDER BY part";
        let parts = self.0.slow_rows(sql, row![&backup.owner, &backup.path])?;
        let bytes = parts.into_iter().map(|mut part| part.take(0)).collect::<Result<Vec<Vec<u8>>>>()?.concat();
        Ok((bytes.len() as u64 == backup.size).then(|| FileCopy { path: backup.path.clone(), bytes }))
    }

    fn forget(&self, owner: &str) -> Result<()> {
        self.0.slow_rows("DELETE FROM {p}spares WHERE owner = $1", row![owner]).map(drop)
    }
}
