//! Committing to a lake so that it survives power loss, and telling a conflict from an unknown outcome.

use super::books;
use crate::error::{Context, Error, Kind, Result, error};
use crate::host::{self, Connection};
use crate::time::{Backoff, WAIT_LIMIT};
use crate::{disk, fault};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What DuckLake and its catalogs say when they have rolled back because of a rival.
const CONFLICTS: [&str; 5] = [
    "Transaction conflict",
    "database is locked",
    "Exceeded the maximum retry",
    "could not serialize",
    "deadlock detected",
];

pub struct Transaction<'a> {
    /// The name of the lake or of its twin.
    pub attachment: &'a str,
    /// The snapshot's commit message. Its first word also names the fail points.
    pub message: &'a str,
    /// Where it may write files.
    pub folders: Vec<&'a str>,
}

impl Transaction<'_> {
    /// Runs `work`, syncs the files that it wrote, asks `may_commit`, and commits. DuckLake syncs only its catalog.
    pub fn run<T>(
        &self,
        connection: &Connection,
        work: impl FnOnce() -> Result<T>,
        may_commit: impl FnOnce() -> Result<()>,
    ) -> Result<T> {
        let point = |step| fault::point(&format!("{}.{step}", self.message.split(' ').next().unwrap_or_default()));
        let old_files = self.files()?;
        connection.execute("BEGIN")?;
        let prepared = host::guard(|| {
            books::sign(connection, self.attachment, self.message)?;
            let value = work()?;
            point("before_sync")?;
            sync(self.files()?.difference(&old_files))?;
            may_commit()?;
            point("before_commit")?;
            Ok(value)
        });
        let outcome = prepared.map_err(classify).and_then(|value| {
            let committed = connection.execute("COMMIT").and_then(|()| point("after_commit"));
            committed.map(|()| value).map_err(|cause| match is_conflict(&cause) {
                true => classify(cause),
                false => {
                    error!(Unavailable, "the outcome of the commit is unknown: check before you repeat it ({cause})")
                }
            })
        });
        outcome.inspect_err(|_| connection.roll_back())
    }

    fn files(&self) -> Result<HashSet<PathBuf>> {
        let folders =
            self.folders.iter().filter_map(|folder| disk::local_path(folder)).filter(|folder| folder.is_dir());
        let mut files = HashSet::new();
        for file in folders.flat_map(|folder| walkdir::WalkDir::new(folder).follow_links(true)) {
            match file.map_err(std::io::Error::from) {
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
                file => drop(files.insert(file.context(|| "cannot list the data folder")?.into_path())),
            }
        }
        Ok(files)
    }
}

/// A new file's folder may be new too, and may have been made by a process that died before it synced.
fn sync<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let mut folders: HashSet<&Path> = HashSet::new();
    for file in files {
        // Another writer's file may be gone again.
        disk::sync_path(file).or_else(|cause| if file.exists() { Err(cause) } else { Ok(()) })?;
        let partitions = file.ancestors().skip(1).take_while(|folder| folder.to_string_lossy().contains('=')).count();
        folders.extend(file.ancestors().skip(1).take(partitions + 3).filter(|folder| folder.is_dir()));
    }
    folders.into_iter().try_for_each(disk::sync_path)
}

fn is_conflict(cause: &Error) -> bool {
    CONFLICTS.iter().any(|phrase| cause.message.contains(phrase))
}

fn classify(cause: Error) -> Error {
    if cause.kind != Kind::Invalid && is_conflict(&cause) { Error { kind: Kind::Conflict, ..cause } } else { cause }
}

/// Repeats `attempt` while it meets conflicts, up to the usual limit.
pub fn retry_conflicts<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::new(WAIT_LIMIT, Duration::from_millis(100));
    loop {
        match attempt().map_err(classify) {
            Err(cause) if cause.kind == Kind::Conflict && backoff.pause() => {}
            outcome => return outcome,
        }
    }
}
