//! The core's port `DataFiles`. Backups lie beside the data files, or in the log if they could not be removed from there.

use super::port::Port;
use crate::disk;
use crate::ducklake::LakeFiles;
use crate::error::Result;
use crate::storage::data_path;
use lakefront_core::ports::{DataFiles, NewFile};
use std::time::{Duration, Instant};

/// How long it is taken for granted that the keys to an object store may delete, or may not.
const TRUSTED_FOR: Duration = Duration::from_secs(600);

impl Port<'_> {
    fn files<T>(&self, work: impl FnOnce(LakeFiles) -> Result<T>) -> Result<T> {
        self.with(|connection| work(LakeFiles(&self.store.lake, connection)))
    }

    /// `None` if that cannot be found out now.
    fn can_discard(&self) -> Result<Option<bool>> {
        if disk::local_path(&self.store.lake.data_path).is_some() {
            return Ok(Some(true));
        }
        if let Some((_, can)) = self.store.can_discard.lock().filter(|(at, _)| at.elapsed() < TRUSTED_FOR) {
            return Ok(Some(can));
        }
        // An error on this connection would end its transaction.
        let Some(other) = self.second_connection()? else { return Ok(None) };
        let can = LakeFiles(&self.store.lake, &other).can_discard().unwrap_or(false);
        *self.store.can_discard.lock() = Some((Instant::now(), can));
        Ok(Some(can))
    }
}

impl DataFiles for Port<'_> {
    fn is_missing(&self, path: &str) -> Result<bool> {
        self.files(|files| files.is_missing(path))
    }

    fn is_named(&self, file: &NewFile) -> Result<bool> {
        self.files(|files| files.is_named(file))
    }

    fn back_up(&self, owner: &str, new: &[NewFile]) -> Result<()> {
        if self.can_discard()? == Some(true) {
            return self.files(|files| files.back_up(owner, new));
        }
        new.iter().try_for_each(|NewFile { path, .. }| {
            let bytes = self.with(|connection| data_path::read(connection, path))?;
            bytes.map_or(Ok(()), |bytes| self.store.backups.keep_bytes(owner, path, &bytes))
        })
    }

    fn put_back(&self, owner: &str, file: &NewFile) -> Result<bool> {
        match self.store.backups.bytes_of(owner, file)? {
            Some(bytes) => self.files(|files| files.write(&file.path, &bytes)).map(|()| true),
            None => self.files(|files| files.put_back(owner, file)),
        }
    }

    fn discard_backups(&self, owner: &str) -> Result<()> {
        if self.can_discard()? == Some(false) { Ok(()) } else { self.files(|files| files.discard_backups(owner)) }
    }
}
