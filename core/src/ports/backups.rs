//! The lake's data files, and backups of the new ones that outlive their committer.

use crate::error::Result;
use std::time::Duration;

/// A file that an open transaction may have written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NewFile {
    pub path: String,
    pub size: u64,
}

/// The record of a backup. Its bytes are beside the data files.
#[derive(Clone, Debug)]
pub struct Backup {
    /// Names one attempt to commit.
    pub owner: String,
    pub file: NewFile,
    pub age: Duration,
}

/// The list of backups, which is kept beside the log.
pub trait Backups: Send + Sync {
    fn add(&self, owner: &str, files: &[NewFile]) -> Result<()>;

    fn all(&self) -> Result<Vec<Backup>>;

    fn forget(&self, owner: &str) -> Result<()>;
}

pub trait DataFiles {
    fn is_missing(&self, path: &str) -> Result<bool>;

    /// Whether any snapshot names this file, at this size.
    fn is_named(&self, file: &NewFile) -> Result<bool>;

    /// Keeps the files' bytes where the lake does not delete them, and where they survive power loss.
    fn back_up(&self, owner: &str, files: &[NewFile]) -> Result<()>;

    /// The file appears whole or not at all. Returns false if the owner has no backup of it at that size.
    fn put_back(&self, owner: &str, file: &NewFile) -> Result<bool>;

    fn discard_backups(&self, owner: &str) -> Result<()>;
}
