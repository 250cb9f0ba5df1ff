//! Locks as locked files in a folder. The system releases them when their process ends.

use crate::disk::FileLock;
use crate::error::Result;
use crate::ids::SnapshotId;
use lakefront_core::ports::{Guard, Lock, LockHolder, LockStore, Mode};
use std::path::PathBuf;

pub(super) struct LockFiles(pub PathBuf);

struct Locked {
    _lock: FileLock,
    /// The file, if it is to be removed with the lock.
    own_file: Option<PathBuf>,
}

impl LockStore for LockFiles {
    fn try_lock(&self, lock: Lock, mode: Mode) -> Result<Option<Guard>> {
        // The locks on files cannot be listed. So each holder of a base has a file of its own, named after the snapshot.
        let own_file = match lock {
            Lock::Base(snapshot) => Some(self.0.join(format!("base-{snapshot}.{}", uuid::Uuid::new_v4()))),
            _ => None,
        };
        let path = own_file.clone().unwrap_or_else(|| self.0.join(lock.name()));
        // Until it was locked, `oldest_base` could take the file for a dead process's, and remove it.
        let lock = FileLock::try_new(&path, mode)?.filter(|_| own_file.is_none() || path.exists());
        Ok(lock.map(|_lock| Box::new(Locked { _lock, own_file }) as Guard))
    }

    fn oldest_base(&self) -> Result<Option<SnapshotId>> {
        let mut held = Vec::new();
        for file in std::fs::read_dir(&self.0)? {
            let path = file?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let Some(snapshot) = name.strip_prefix("base-").and_then(|rest| rest.split('.').next()) else { continue };
            match FileLock::try_new(&path, Mode::Exclusive)? {
                // Its process has died.
                Some(_lock) => drop(Locked { _lock, own_file: Some(path.clone()) }),
                None => held.extend(snapshot.parse().map(SnapshotId)),
            }
        }
        Ok(held.into_iter().min())
    }
}

impl LockHolder for Locked {
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // A file that is left behind is removed by the next `oldest_base`.
        let _ = self.own_file.as_ref().map(std::fs::remove_file);
    }
}
