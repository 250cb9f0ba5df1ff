//! The records of the backups of files that a commit to the lake is about to name, in the table `spares`.
//!
//! A record has the `part` -1. Where a backup cannot lie beside the data files, its bytes follow in parts from 0 on.

use crate::data::{Row, row};
use crate::error::Result;
use crate::log::Database;
use lakefront_core::ports::{Backup, Backups, NewFile};

/// Appends to a SQLite log wait while a part is written.
const PART_BYTES: usize = 1 << 20;
const INSERT: &str = "INSERT INTO {p}spares VALUES ($1, $2, $3, $4, {now}, $5) ON CONFLICT DO NOTHING";

#[derive(Clone)]
pub struct BackupTable(pub Database);

impl BackupTable {
    pub fn keep_bytes(&self, owner: &str, path: &str, bytes: &[u8]) -> Result<()> {
        let keep = |(number, part)| self.0.slow_rows(INSERT, row![owner, path, number, bytes.len(), part]).map(drop);
        bytes.chunks(PART_BYTES).enumerate().try_for_each(keep)
    }

    /// `None` unless all of the backup's bytes are in the table.
    pub fn bytes_of(&self, owner: &str, file: &NewFile) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM {p}spares WHERE owner = $1 AND path = $2 AND part >= 0 ORDER BY part";
        let parts = self.0.slow_rows(sql, row![owner, &file.path])?;
        let bytes = parts.into_iter().map(|mut part| part.take(0)).collect::<Result<Vec<Vec<u8>>>>()?.concat();
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty() && bytes.len() as u64 == file.size))
    }
}

impl Backups for BackupTable {
    fn add(&self, owner: &str, files: &[NewFile]) -> Result<()> {
        files
            .iter()
            .try_for_each(|file| self.0.slow_rows(INSERT, row![owner, &file.path, -1i64, file.size, &[][..]]).map(drop))
    }

    fn all(&self) -> Result<Vec<Backup>> {
        let backup = |row: &Row| {
            Ok(Backup {
                owner: row.get(0)?,
                file: NewFile { path: row.get(1)?, size: row.get(2)? },
                age: row.micros(3)?,
            })
        };
        let sql = "SELECT owner, path, size, {now} - kept_at FROM {p}spares WHERE part <= 0";
        self.0.rows(sql, row![])?.iter().map(backup).collect()
    }

    fn forget(&self, owner: &str) -> Result<()> {
        self.0.slow_rows("DELETE FROM {p}spares WHERE owner = $1", row![owner]).map(drop)
    }
}
