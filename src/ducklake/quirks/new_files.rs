//! DuckLake does not name the files that an open transaction has written, and never syncs them. So they are found by
//! listing: a file's name holds the time at which it was begun.

use crate::data::Table;
use crate::ducklake::compaction::renamed;
use crate::ducklake::{Lake, Schema};
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::ids::TableId;
use crate::storage::data_path::{self, Depth, file_name};
use crate::time::now_micros;
use crate::{disk, sql};
use lakefront_core::ports::NewFile;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind::NotFound;
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

/// A larger file in an object store is copied only once it is known not to be another writer's.
const SMALL_BYTES: u64 = 8 << 20;

/// By table id, the folders of the partitions that a transaction has written rows to, as [`Schema::partitions_of`] gives
/// them. A table that is missing may have been written anywhere.
pub type Partitions = HashMap<TableId, BTreeSet<String>>;

/// Finds the files that were begun after it started. Some may be another writer's, which does no harm.
pub(in crate::ducklake) struct Watch<'a> {
    lake: &'a Lake,
    connection: &'a Connection,
    schema: &'a Schema,
    started: (Instant, i64),
}

impl<'a> Watch<'a> {
    pub fn start(connection: &'a Connection, lake: &'a Lake, schema: &'a Schema) -> Self {
        Self { lake, connection, schema, started: (Instant::now(), now_micros()) }
    }

    /// Makes the new files of those of `tables` that are in a folder survive power loss, and returns them.
    pub fn sync(&self, tables: &[&Table], partitions: &Partitions) -> Result<Vec<NewFile>> {
        let (mut files, mut folders) = (Vec::new(), HashSet::new());
        for (root, table) in self.roots(tables) {
            let Some(local_root) = disk::local_path(root) else { continue };
            for path in self.find(root, table, partitions)? {
                let file = Path::new(&path);
                // Another writer's file may be gone again.
                disk::sync_path(file).or_else(|cause| if file.exists() { Err(cause) } else { Ok(()) })?;
                // The folders may be new too, and may have been made by a process that died before it synced.
                let depth = file.strip_prefix(local_root).map_or(1, |rest| rest.components().count());
                folders.extend(file.ancestors().skip(1).take(depth + 2).filter(|up| up.is_dir()).map(Path::to_owned));
                files.extend(data_path::size(self.connection, &path)?.map(|size| NewFile { path, size }));
            }
        }
        folders.iter().try_for_each(|folder| disk::sync_path(folder)).map(|()| files)
    }

    /// The new files of those of `tables` that are in an object store. The transaction is on `attachment`.
    pub fn remote_files(&self, attachment: &str, tables: &[&Table], partitions: &Partitions) -> Result<Vec<NewFile>> {
        let mut files = Vec::new();
        for (root, table) in self.roots(tables).filter(|(root, _)| disk::local_path(root).is_none()) {
            let (mut large, found) = (Vec::new(), self.find(root, table, partitions)?);
            for path in found {
                let Some(size) = data_path::size(self.connection, &path)? else { continue };
                let is_large = table.is_some() && size > SMALL_BYTES && !holds_deletes(&path);
                if is_large { &mut large } else { &mut files }.push(NewFile { path, size });
            }
            if let Some(table) = table.filter(|_| !large.is_empty()) {
                let names = sql::list(large.iter().map(|file| sql::literal(file_name(&file.path))));
                let seen: Vec<String> = self.connection.value(&format!(
                    "SELECT coalesce(list(DISTINCT name), []) FROM (SELECT parse_filename(filename) AS name FROM {})
                     WHERE name IN ({names})",
                    renamed(attachment, table)
                ))?;
                files.extend(large.into_iter().filter(|file| seen.iter().any(|name| name == file_name(&file.path))));
            }
        }
        Ok(files)
    }

    /// The folder of each table, and the one that holds the system tables.
    fn roots<'b>(&'b self, tables: &'b [&'b Table]) -> impl Iterator<Item = (&'b str, Option<&'b Table>)> {
        let system = self.schema.system_tables.first().map(|table| (parent(self.schema.folder(table)), None));
        tables.iter().map(|table| (self.schema.folder(table), Some(*table))).chain(system)
    }

    fn find(&self, root: &str, table: Option<&Table>, partitions: &Partitions) -> Result<BTreeSet<String>> {
        let Some(table) = table else { return self.list(root, Depth::Subfolders) };
        let Some(folders) = partitions.get(&table.id) else {
            let is_flat = disk::local_path(root).is_none() && !self.was_ever_partitioned(table)?;
            return self.list(root, if is_flat { Depth::Folder } else { Depth::Subfolders });
        };
        // Delete files lie in the table's own folder.
        let is_flat = !self.schema.is_partitioned(table);
        let mut found = if is_flat || table.is_keyed() { self.list(root, Depth::Folder)? } else { BTreeSet::new() };
        for folder in folders {
            let folder = &format!("{root}{folder}");
            let files =
                if data_path::can_list(folder) { self.list(folder, Depth::Subfolders)? } else { BTreeSet::new() };
            // DuckLake may spell that folder otherwise, or make none.
            if files.is_empty() {
                return self.list(root, Depth::Subfolders);
            }
            found.extend(files);
        }
        Ok(found)
    }

    fn was_ever_partitioned(&self, table: &Table) -> Result<bool> {
        let schemes = self.lake.metadata("ducklake_partition_info");
        self.connection.value(&format!("SELECT EXISTS (FROM {schemes} WHERE table_id = {})", table.id))
    }

    fn list(&self, folder: &str, depth: Depth) -> Result<BTreeSet<String>> {
        let names = self.names();
        let paths = match disk::local_path(folder) {
            Some(folder) => list_folder(folder, depth)?,
            None => {
                let shared = names.start.chars().zip(names.end.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a);
                data_path::find_below(
                    self.connection,
                    &self.lake.data_path,
                    folder,
                    &shared.collect::<String>(),
                    depth,
                )?
            }
        };
        let is_new = |name: &str| (names.start.as_str()..names.end.as_str()).contains(&name) && !name.ends_with(".tmp");
        Ok(paths.into_iter().filter(|path| is_new(file_name(path))).collect())
    }

    /// The span allows for a clock that was set meanwhile.
    fn names(&self) -> Range<String> {
        let (now, elapsed) = (now_micros(), crate::time::micros(self.started.0.elapsed()));
        name_at(self.started.1.min(now - elapsed))..name_at(now.max(self.started.1 + elapsed) + 1000)
    }
}

/// Whether a file of DuckLake's says which rows of another are deleted.
pub fn holds_deletes(path: &str) -> bool {
    file_name(path).contains("-delete.")
}

/// How the name of a file that DuckLake begins at this time starts: with the milliseconds of a UUIDv7.
fn name_at(micros: i64) -> String {
    format!("ducklake-{:08x}-{:04x}", (micros / 1000) >> 16, (micros / 1000) & 0xffff)
}

fn parent(folder: &str) -> &str {
    let separators = ['/', '\\'];
    folder.trim_end_matches(separators).trim_end_matches(|letter| !separators.contains(&letter))
}

fn list_folder(folder: &Path, depth: Depth) -> Result<Vec<String>> {
    let (mut paths, most) = (Vec::new(), if depth == Depth::Folder { 1 } else { usize::MAX });
    for file in walkdir::WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(most) {
        match file.map_err(std::io::Error::from) {
            Err(cause) if cause.kind() == NotFound => {}
            Ok(file) if file.file_type().is_dir() => {}
            file => paths.push(file.context(|| "cannot list the data folder")?.path().display().to_string()),
        }
    }
    Ok(paths)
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
