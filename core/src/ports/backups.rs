//! The lake's data files, and copies of the new ones that outlive their committer.

use crate::error::Result;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileCopy {
    pub path: String,
    pub bytes: Vec<u8>,
}

/// A stored [`FileCopy`].
#[derive(Clone, Debug)]
pub struct Backup {
    /// Names one attempt to commit.
    pub owner: String,
    pub path: String,
    pub size: u64,
    pub age: Duration,
}

pub trait Backups: Send + Sync {
    fn keep(&self, owner: &str, copy: &FileCopy) -> Result<()>;

    fn all(&self) -> Result<Vec<Backup>>;

    /// `None` if its owner died before all of it was stored, or has removed it.
    fn read(&self, backup: &Backup) -> Result<Option<FileCopy>>;

    fn forget(&self, owner: &str) -> Result<()>;
}

pub trait DataFiles {
    fn is_missing(&self, path: &str) -> Result<bool>;

    /// Whether any snapshot names this file, at this size.
    fn is_named(&self, path: &str, size: u64) -> Result<bool>;

    /// The file appears whole or not at all.
    fn put_back(&self, copy: &FileCopy) -> Result<()>;
}
