//! Putting back the files that the lake deleted after a commit which went through, but whose reply was lost.

use crate::clock::{Clock, micros};
use crate::error::Result;
use crate::node::{Node, Session};
use crate::ports::{Backup, DataFiles, Lake, NewFile};
use std::collections::BTreeSet;
use std::time::Duration;

/// How long backups outlast a committer that did not learn its outcome. It may be frozen, with its files yet to delete.
pub const BACKUPS_KEPT: Duration = Duration::from_secs(3600);

/// Names one attempt to commit, and begins with its time.
pub fn new_owner(clock: &dyn Clock) -> String {
    format!("{:x}-{:016x}", clock.now(), clock.random())
}

/// Whether a snapshot names this file, at this size, and the file is gone.
pub(crate) fn has_lost(lake: &dyn DataFiles, file: &NewFile) -> Result<bool> {
    Ok(lake.is_missing(&file.path)? && lake.is_named(file)?)
}

impl<Schema, Step> Node<Schema, Step> {
    pub fn backups(&self) -> Result<Vec<Backup>> {
        self.shared.backups.all()
    }
}

impl<L: Lake> Session<'_, L> {
    /// Returns their paths. Any process may, at any time.
    pub fn put_back_lost_files(&self) -> Result<Vec<String>> {
        let (backups, mut paths) = (self.node.backups()?, Vec::new());
        for Backup { owner, file, .. } in &backups {
            // One that is incomplete is of a rival's file, and the rival has a backup of its own.
            if has_lost(&self.lake, file)? && self.lake.put_back(owner, file)? {
                paths.push(file.path.clone());
            }
        }
        let old: BTreeSet<_> = backups.iter().filter(|one| one.age > BACKUPS_KEPT).map(|one| &one.owner).collect();
        old.into_iter().try_for_each(|owner| self.discard_backups(owner))?;
        Ok(paths)
    }

    /// Bytes that cannot be removed now are left to [`Session::discard_unrecorded_backups`].
    pub(crate) fn discard_backups(&self, owner: &str) -> Result<()> {
        let _ = self.lake.discard_backups(owner);
        self.node.shared.backups.forget(owner)
    }

    /// `owners` have bytes beside the data files. Those without a record are left by a failover, or a failure to remove them.
    pub fn discard_unrecorded_backups(&self, mut owners: BTreeSet<String>) -> Result<()> {
        self.node.backups()?.iter().for_each(|backup| _ = owners.remove(&backup.owner));
        let made_at = |owner: &str| i64::from_str_radix(owner.split_once('-')?.0, 16).ok();
        let is_old =
            |owner: &&String| made_at(owner).is_some_and(|at| at < self.node.clock.now() - micros(BACKUPS_KEPT));
        owners.iter().filter(is_old).try_for_each(|owner| self.lake.discard_backups(owner))
    }
}
