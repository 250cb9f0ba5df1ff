//! The files that an open transaction has written. DuckLake does not name them, never syncs them, and deletes them
//! after any error from `COMMIT`, even if the catalog has committed. So they are found by listing, and copied.

use crate::data::{Batch, Type, row};
use crate::ducklake::Lake;
use crate::error::{Context, Result, error};
use crate::host::Connection;
use crate::storage::data_path::{self, Depth};
use crate::time::now_micros;
use crate::{disk, sql};
use lakefront_core::ports::{DataFiles, FileCopy};
use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Finds the files that were begun after it started. Some may be another writer's, which does no harm.
pub(in crate::ducklake) struct Watch<'a> {
    folders: Vec<&'a Path>,
    old_files: HashSet<PathBuf>,
    /// The folders that only DuckDB can reach.
    remote: Vec<(&'a str, Depth)>,
    data_path: &'a str,
    started: (Instant, i64),
}

impl<'a> Watch<'a> {
    pub fn start(connection: &Connection, lake: &'a Lake, folders: &[&'a str]) -> Result<Self> {
        let remote: Vec<_> = folders.iter().filter(|folder| disk::local_path(folder).is_none()).collect();
        let tables = if remote.is_empty() { Vec::new() } else { table_folders(connection, lake)? };
        let with_depth = |folder: &&'a str| {
            let mut owners = tables.iter().filter(|(path, _)| folder.ends_with(path)).peekable();
            let is_flat = owners.peek().is_some() && owners.all(|(_, is_partitioned)| !is_partitioned);
            (*folder, if is_flat { Depth::Folder } else { Depth::Subfolders })
        };
        let remote = remote.into_iter().map(with_depth).collect();
        let folders: Vec<_> = folders.iter().filter_map(|folder| disk::local_path(folder)).collect();
        let (old_files, started) = (list(&folders)?, (Instant::now(), now_micros()));
        Ok(Self { old_files, folders, remote, data_path: &lake.data_path, started })
    }

    /// Makes the new files survive power loss, and returns the local ones.
    pub fn sync(&self) -> Result<Vec<PathBuf>> {
        let files: Vec<_> = list(&self.folders)?.difference(&self.old_files).cloned().collect();
        let mut folders: HashSet<&Path> = HashSet::new();
        for file in &files {
            // Another writer's file may be gone again.
            disk::sync_path(file).or_else(|cause| if file.exists() { Err(cause) } else { Ok(()) })?;
            // The folders may be new too, and may have been made by a process that died before it synced.
            let root = self.folders.iter().find(|root| file.starts_with(root));
            let depth = root.and_then(|root| file.strip_prefix(root).ok()).map_or(1, |rest| rest.components().count());
            folders.extend(file.ancestors().skip(1).take(depth + 2).filter(|folder| folder.is_dir()));
        }
        folders.into_iter().try_for_each(disk::sync_path)?;
        Ok(files)
    }

    /// Reads `local`, and the new files that are remote.
    pub fn copies(&self, connection: &Connection, local: &[PathBuf]) -> Result<Vec<FileCopy>> {
        let mut copies = Vec::new();
        for file in local.iter().filter(|file| file.is_file()) {
            match std::fs::read(file) {
                Err(cause) if cause.kind() == NotFound => {}
                bytes => {
                    copies.push(FileCopy { path: file.display().to_string(), bytes: bytes.context(|| file.display())? })
                }
            }
        }
        for path in self.remote_files(connection)? {
            copies.extend(data_path::read(connection, &path)?.map(|bytes| FileCopy { path, bytes }));
        }
        Ok(copies)
    }

    /// A name holds the time at which its file was begun. The span allows for a clock that was set meanwhile.
    fn remote_files(&self, connection: &Connection) -> Result<BTreeSet<String>> {
        let (now, elapsed) = (now_micros(), crate::time::micros(self.started.0.elapsed()));
        let first = name_at(self.started.1.min(now - elapsed));
        let last = name_at(now.max(self.started.1 + elapsed) + 1000);
        let shared: String = first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
        let mut paths = BTreeSet::new();
        for (folder, depth) in &self.remote {
            paths.extend(data_path::find_below(connection, self.data_path, folder, &shared, *depth)?);
        }
        paths.retain(|path| (first.as_str()..last.as_str()).contains(&file_name(path)));
        Ok(paths)
    }
}

/// How the name of a file that DuckLake begins at this time starts: with the milliseconds of a UUIDv7.
fn name_at(micros: i64) -> String {
    format!("ducklake-{:08x}-{:04x}", (micros / 1000) >> 16, (micros / 1000) & 0xffff)
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// The last part of each table's folder, and whether the table has ever been partitioned.
fn table_folders(connection: &Connection, lake: &Lake) -> Result<Vec<(String, bool)>> {
    let rows = connection.rows(&format!(
        "SELECT path, table_id IN (SELECT table_id FROM {}) FROM {} WHERE end_snapshot IS NULL AND path <> ''",
        lake.metadata("ducklake_partition_info"),
        lake.metadata("ducklake_table"),
    ))?;
    rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
}

fn list(folders: &[&Path]) -> Result<HashSet<PathBuf>> {
    let mut files = HashSet::new();
    let folders = folders.iter().filter(|folder| folder.is_dir());
    for file in folders.flat_map(|folder| walkdir::WalkDir::new(folder).follow_links(true).min_depth(1)) {
        match file.map_err(std::io::Error::from) {
            Err(cause) if cause.kind() == NotFound => {}
            file => drop(files.insert(file.context(|| "cannot list the data folder")?.into_path())),
        }
    }
    Ok(files)
}

/// A lake's data files, as one connection reaches them.
pub struct LakeFiles<'a>(pub &'a Lake, pub &'a Connection);

impl DataFiles for LakeFiles<'_> {
    fn is_missing(&self, path: &str) -> Result<bool> {
        match disk::local_path(path) {
            Some(file) => Ok(!file.try_exists()?),
            None => Ok(!data_path::exists(self.1, path)?),
        }
    }

    fn is_named(&self, path: &str, size: u64) -> Result<bool> {
        let names = |table| {
            let (table, name) = (self.0.metadata(table), sql::literal(file_name(path)));
            format!("EXISTS (FROM {table} WHERE file_size_bytes = {size} AND ends_with(path, {name}))")
        };
        self.1.value(&format!("SELECT {} OR {}", names("ducklake_data_file"), names("ducklake_delete_file")))
    }

    fn put_back(&self, FileCopy { path, bytes }: &FileCopy) -> Result<()> {
        let Some(file) = disk::local_path(path) else {
            let staged = self.1.stage(Batch::from_rows(&[("content", Type::Blob)], vec![row![&bytes[..]]])?);
            return self.1.execute(&format!("COPY (FROM {staged}) TO {} (FORMAT blob)", sql::literal(path)));
        };
        let folder = file.parent().ok_or_else(|| error!(Corrupt, "a backup has the path {path}"))?;
        let draft = disk::beside(file, &format!(".{}.tmp", uuid::Uuid::new_v4()));
        let write = || {
            std::fs::write(&draft, bytes)?;
            disk::sync_path(&draft)?;
            std::fs::rename(&draft, file)?;
            disk::sync_path(folder)
        };
        write().inspect_err(|_| drop(std::fs::remove_file(&draft))).context(|| format!("cannot put back {path}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_begins_with_its_time() {
        let id = uuid::Uuid::new_v7(uuid::Timestamp::from_unix(uuid::NoContext, 1_800_000_000, 7_000_000));
        assert!(format!("ducklake-{id}.parquet").starts_with(&name_at(1_800_000_000_007_000)));
    }
}
