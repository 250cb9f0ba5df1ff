//! Putting back the files that the lake deleted after a commit which went through, but whose reply was lost.

use crate::error::Result;
use crate::node::{Node, Session};
use crate::ports::{Backup, DataFiles, Lake};
use std::time::Duration;

/// How long backups outlast a committer that did not learn its outcome. It may be frozen, with its files yet to delete.
pub const BACKUPS_KEPT: Duration = Duration::from_secs(3600);

/// Whether a snapshot names this file, at this size, and the file is gone.
pub(crate) fn has_lost(files: &dyn DataFiles, path: &str, size: u64) -> Result<bool> {
    Ok(files.is_missing(path)? && files.is_named(path, size)?)
}

impl<Schema, Step> Node<Schema, Step> {
    pub fn backups(&self) -> Result<Vec<Backup>> {
        self.shared.backups.all()
    }
}

impl<L: Lake> Session<'_, L> {
    /// Returns their paths. Any process may, at any time.
    pub fn put_back_lost_files(&self) -> Result<Vec<String>> {
        let (store, mut paths) = (&self.node.shared.backups, Vec::new());
        let backups = store.all()?;
        for backup in &backups {
            // One that is incomplete is of a rival's file, and the rival has a backup of its own.
            if has_lost(&self.lake, &backup.path, backup.size)?
                && let Some(copy) = store.read(backup)?
            {
                self.lake.put_back(&copy)?;
                paths.push(copy.path);
            }
        }
        backups.iter().filter(|backup| backup.age > BACKUPS_KEPT).try_for_each(|old| store.forget(&old.owner))?;
        Ok(paths)
    }
}
