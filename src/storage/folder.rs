//! A folder on this machine. `object_store`'s own has neither fsync nor conditional writes.

use super::{Backend, Condition, Entry, Tag};
use crate::disk::{FileLock, create_folder, resolve, sync_path};
use crate::error::{Result, bail};
use crate::time::{WAIT_LIMIT, micros, poll};
use lakefront_core::ports::Mode;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use xxhash_rust::xxh3::Xxh3;

/// Held during a conditional write. Like the files being written, it is left out of listings.
const LOCK: &str = ".lakefront-lock";
const OWN_PREFIX: &str = ".lakefront-";

struct Folder(PathBuf);

pub(super) fn open(location: &str) -> Result<(String, Box<dyn Backend>)> {
    if location.is_empty() {
        bail!(Invalid, "the location is empty: give a folder, an s3:// prefix or a URL");
    }
    let root = resolve(Path::new(location))?;
    Ok((root.to_string_lossy().into_owned(), Box::new(Folder(root))))
}

impl Backend for Folder {
    fn read(&self, key: &str, range: Option<Range<u64>>, out: &mut dyn Write) -> Result<Option<Tag>> {
        let Some(mut file) = present(File::open(self.0.join(key)))? else { return Ok(None) };
        if file.metadata()?.is_dir() {
            return Ok(None);
        }
        let range = range.unwrap_or(0..u64::MAX);
        file.seek(SeekFrom::Start(range.start))?;
        let mut hashed = Hashed(out, Xxh3::new());
        io::copy(&mut file.take(range.end.saturating_sub(range.start)), &mut hashed)?;
        Ok(Some(Tag(Some(hashed.1.digest128().to_string()))))
    }

    fn heads(&self, keys: &[&str]) -> Result<Vec<Option<Entry>>> {
        let head = |key: &&str| {
            let metadata = present(fs::metadata(self.0.join(key)))?.filter(Metadata::is_file);
            metadata.map(|metadata| entry((*key).to_owned(), &metadata)).transpose()
        };
        keys.iter().map(head).collect()
    }

    fn put(&self, key: &str, bytes: Vec<u8>, condition: &Condition) -> Result<bool> {
        self.write(key, &mut bytes.as_slice(), condition)
    }

    fn upload(&self, key: &str, mut file: File) -> Result<()> {
        self.write(key, &mut file, &Condition::Always).map(drop)
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for found in walkdir::WalkDir::new(self.0.join(folder)).min_depth(1) {
            // A file may go while the folder is being read.
            let Some(found) = present(found.map_err(io::Error::from))? else { continue };
            if !found.file_type().is_file() || found.file_name().to_string_lossy().starts_with(OWN_PREFIX) {
                continue;
            }
            let Some(metadata) = present(found.metadata().map_err(io::Error::from))? else { continue };
            let parts = found.path().components().skip(self.0.components().count());
            let parts: Vec<_> = parts.map(|part| part.as_os_str().to_string_lossy()).collect();
            entries.push(entry(parts.join("/"), &metadata)?);
        }
        Ok(entries)
    }

    fn delete(&self, keys: &[&str]) -> Result<()> {
        let mut folders = std::collections::BTreeSet::new();
        for path in keys.iter().map(|key| self.0.join(key)) {
            if present(fs::remove_file(&path))?.is_some() {
                folders.extend(path.parent().map(Path::to_owned));
            }
        }
        folders.iter().try_for_each(|folder| sync_path(folder))
    }
}

impl Folder {
    fn write(&self, key: &str, content: &mut dyn Read, condition: &Condition) -> Result<bool> {
        let path = self.0.join(key);
        let folder = path.parent().unwrap_or(&self.0);
        create_folder(folder)?;
        let draft = folder.join(format!("{OWN_PREFIX}{}", uuid::Uuid::new_v4()));
        let outcome = (|| {
            let mut file = File::create_new(&draft)?;
            io::copy(content, &mut file)?;
            file.sync_all()?;
            let _lock = (*condition != Condition::Always).then(|| self.lock()).transpose()?;
            let holds = match condition {
                Condition::Always => true,
                Condition::Absent => !path.is_file(),
                Condition::Unchanged(tag) => self.read(key, None, &mut io::sink())?.as_ref() == Some(tag),
            };
            if holds {
                // An empty folder, left by deleted files, would be in the way. One with files stays, and fails the rename.
                let _ = fs::remove_dir(&path);
                fs::rename(&draft, &path)?;
                sync_path(folder)?;
            }
            Ok(holds)
        })();
        if !matches!(outcome, Ok(true)) {
            let _ = fs::remove_file(&draft);
        }
        outcome
    }

    fn lock(&self) -> Result<FileLock> {
        let path = self.0.join(LOCK);
        let Some(lock) = poll(WAIT_LIMIT, || FileLock::try_new(&path, Mode::Exclusive))? else {
            bail!(Unavailable, "another process has held {} for too long: try again once it has ended", path.display());
        };
        Ok(lock)
    }
}

fn present<T>(outcome: io::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

fn entry(key: String, metadata: &Metadata) -> Result<Entry> {
    let modified = micros(metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default());
    Ok(Entry { key, size: metadata.len(), modified })
}

struct Hashed<'a>(&'a mut dyn Write, Xxh3);

impl Write for Hashed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
