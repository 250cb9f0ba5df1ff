//! Files in a folder, under an `s3://` prefix or behind a URL, reached without DuckDB. Only [`data_path`] and
//! [`listing`] go through it.
//!
//! Every call blocks, and every request has a time limit. A key is a `/`-separated path below the root.

pub mod data_path;
mod folder;
mod http;
pub mod listing;
mod remote;
mod s3;

use crate::error::{Context, Result, bail};
use crate::s3::S3Options;
use crate::sql;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

/// The most that [`Storage::get`] holds in memory.
const MAX_GET_BYTES: usize = 1 << 30;

/// What a call was given to reach storage with. Without `s3`, the `AWS_*` variables are read.
#[derive(Clone, Default)]
pub struct Access {
    pub s3: Option<S3Options>,
    pub token: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Folder,
    S3,
    Http,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub size: u64,
    /// Microseconds since 1970, by the storage's clock.
    pub modified: i64,
}

/// Names one state of a file, for [`Condition::Unchanged`]. Not every server gives one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tag(Option<String>);

pub struct Object {
    pub bytes: Vec<u8>,
    pub tag: Tag,
}

/// When a write takes effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    Absent,
    Unchanged(Tag),
}

impl Condition {
    /// That a file is still as it was read, or still missing.
    pub fn still(object: Option<&Object>) -> Self {
        object.map_or(Self::Absent, |object| Self::Unchanged(object.tag.clone()))
    }
}

/// The methods are those of [`Storage`], with keys that are known to stay below the root.
trait Backend: Send + Sync {
    fn read(&self, key: &str, range: Option<Range<u64>>, out: &mut dyn Write) -> Result<Option<Tag>>;
    fn heads(&self, keys: &[&str]) -> Result<Vec<Option<Entry>>>;
    fn put(&self, key: &str, bytes: Vec<u8>, condition: &Condition) -> Result<bool>;
    fn upload(&self, key: &str, file: File) -> Result<()>;
    fn list(&self, folder: &str) -> Result<Vec<Entry>>;
    fn delete(&self, keys: &[&str]) -> Result<()>;
}

pub struct Storage {
    root: String,
    medium: Medium,
    backend: Box<dyn Backend>,
}

impl Storage {
    /// Reaches nothing yet, and creates nothing.
    pub fn open(location: &str, access: &Access) -> Result<Self> {
        let (medium, (root, backend)): (_, (_, Box<dyn Backend>)) = match location.split_once("://") {
            None => (Medium::Folder, folder::open(location)?),
            Some(("s3", rest)) => (Medium::S3, s3::open(rest, access.s3.clone())?),
            Some(("http" | "https", _)) => (Medium::Http, http::open(location, access.token.as_deref())?),
            Some((scheme, _)) => {
                bail!(Invalid, "lakefront cannot reach {scheme}:// by itself: use a folder, s3:// or https://")
            }
        };
        Ok(Self { root: format!("{}/", root.trim_end_matches('/')), medium, backend })
    }

    /// Absolute, as DuckDB takes it, and ending in `/`.
    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn medium(&self) -> Medium {
        self.medium
    }

    /// A whole file, or `None` if it is missing.
    pub fn get(&self, key: &str) -> Result<Option<Object>> {
        let mut buffer = Bounded(Vec::new());
        let tag = self.on("read", key, || self.backend.read(key, None, &mut buffer))?;
        Ok(tag.map(|tag| Object { bytes: buffer.0, tag }))
    }

    /// A part of a file, cut short at its end, or `None` if it is missing.
    pub fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let mut buffer = Bounded(Vec::new());
        let tag = self.on("read", key, || self.backend.read(key, Some(range), &mut buffer))?;
        Ok(tag.map(|_| buffer.0))
    }

    /// Streams a file of any size into `out`. False if it is missing.
    pub fn download(&self, key: &str, out: &mut dyn Write) -> Result<bool> {
        Ok(self.on("read", key, || self.backend.read(key, None, out))?.is_some())
    }

    pub fn head(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.heads(&[key])?.pop().flatten())
    }

    /// [`Storage::head`] for many files, in order, with few round trips.
    pub fn heads(&self, keys: &[&str]) -> Result<Vec<Option<Entry>>> {
        keys.iter().try_for_each(|key| check_key(key))?;
        self.backend.heads(keys).context(|| format!("cannot look up files in {}", self.root))
    }

    /// Writes a whole file, atomically and durably. False if `condition` did not hold. After an error the write
    /// may have happened, and so it may after `false` if a lost answer made the request go twice: read it back.
    pub fn put(&self, key: &str, bytes: Vec<u8>, condition: &Condition) -> Result<bool> {
        self.on("write", key, || self.backend.put(key, bytes, condition))
    }

    /// Copies a local file of any size, with little of it in memory. After an error a part of it may have been written.
    pub fn upload(&self, key: &str, path: &Path) -> Result<()> {
        let file = File::open(path).context(|| format!("cannot read {}", path.display()))?;
        self.on("write", key, || self.backend.upload(key, file))
    }

    /// Whether conditional writes can be relied on, found by writing `object`, the content of `key`, back to it under
    /// conditions that do not hold.
    pub fn honours_conditions(&self, key: &str, object: &Object) -> Result<bool> {
        let refuses = |condition| self.put(key, object.bytes.clone(), &condition).map(|written| !written);
        let never_given = Tag(Some("\"00000000000000000000000000000000\"".into()));
        Ok(self.medium == Medium::Folder
            || object.tag.0.is_some() && refuses(Condition::Absent)? && refuses(Condition::Unchanged(never_given))?)
    }

    /// Every file below `folder`, which may be empty for the root, in the order of their keys.
    pub fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let folder = folder.trim_end_matches('/');
        if !folder.is_empty() {
            check_key(folder)?;
        }
        let mut entries = self.backend.list(folder).context(|| format!("cannot list {}{folder}", self.root))?;
        entries.sort_unstable_by(|left, right| left.key.cmp(&right.key));
        Ok(entries)
    }

    /// Files that are already gone are no error.
    pub fn delete(&self, keys: &[&str]) -> Result<()> {
        keys.iter().try_for_each(|key| check_key(key))?;
        self.backend.delete(keys).context(|| format!("cannot delete files in {}", self.root))
    }

    /// The folder on this machine that holds the files, if there is one.
    pub fn folder(&self) -> Option<&Path> {
        (self.medium == Medium::Folder).then(|| Path::new(&self.root))
    }

    fn on<T>(&self, verb: &str, key: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        check_key(key)?;
        work().context(|| format!("cannot {verb} {}{key}", self.root))
    }
}

/// Refuses a key that could name something outside the root, on any system.
pub fn check_key(key: &str) -> Result<()> {
    let leaves = key.split(['/', '\\']).any(|part| matches!(part, "" | "." | ".."));
    if leaves || key.chars().any(char::is_control) {
        bail!(Invalid, "the path {} is not a plain relative path", sql::literal(key));
    }
    Ok(())
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_GET_BYTES {
            return Err(std::io::Error::other("the file is over 1 GiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
