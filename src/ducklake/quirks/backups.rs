//! After any error from `COMMIT`, DuckLake deletes the transaction's files, even if the catalog has committed. So each
//! gets a second name first: a hard link in a folder, and a copy in an object store.

use crate::data::{Batch, Type, row};
use crate::ducklake::Lake;
use crate::error::{Context, Result, error};
use crate::host::Connection;
use crate::storage::data_path::{self, Depth, file_name};
use crate::{disk, sql};
use lakefront_core::ports::{DataFiles, NewFile};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::path::Path;

/// In the data path. It has a folder for each attempt to commit.
const FOLDER: &str = ".lakefront-backups/";

/// A lake's data files, as one connection reaches them.
pub struct LakeFiles<'a>(pub &'a Lake, pub &'a Connection);

impl LakeFiles<'_> {
    fn folder(&self, owner: &str) -> String {
        format!("{}{FOLDER}{owner}/", self.0.data_path)
    }

    /// Its name does not end in `.parquet`, or readers and DuckLake's search for orphans would take it for data.
    fn backup_path(&self, owner: &str, file: &NewFile) -> String {
        format!("{}{}.backup", self.folder(owner), file_name(&file.path))
    }

    /// Finds out by trying whether backups can be removed from the data path again.
    pub fn can_discard(&self) -> Result<bool> {
        let (owner, file) = ("probe", NewFile { path: "probe".into(), size: 1 });
        let path = self.backup_path(owner, &file);
        self.write(&path, b"1")?;
        self.discard_backups(owner)?;
        self.is_missing(&path)
    }

    /// Of the backups that exist.
    pub fn owners(&self) -> Result<BTreeSet<String>> {
        let paths = data_path::find(self.1, &format!("{}{FOLDER}", self.0.data_path), "", Depth::Subfolders)?;
        Ok(paths.iter().filter_map(|path| path.rsplit(['/', '\\']).nth(1)).map(String::from).collect())
    }

    /// The file appears whole or not at all.
    pub fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let Some(file) = disk::local_path(path) else {
            let staged = self.1.stage(Batch::from_rows(&[("content", Type::Blob)], vec![row![bytes]])?);
            return self.1.execute(&format!("COPY (FROM {staged}) TO {} (FORMAT blob)", sql::literal(path)));
        };
        place(file, |draft| std::fs::write(draft, bytes))
    }
}

impl DataFiles for LakeFiles<'_> {
    fn is_missing(&self, path: &str) -> Result<bool> {
        Ok(data_path::size(self.1, path)?.is_none())
    }

    fn is_named(&self, NewFile { path, size }: &NewFile) -> Result<bool> {
        let names = |table| {
            let (table, name) = (self.0.metadata(table), sql::literal(file_name(path)));
            format!("EXISTS (FROM {table} WHERE file_size_bytes = {size} AND ends_with(path, {name}))")
        };
        self.1.value(&format!("SELECT {} OR {}", names("ducklake_data_file"), names("ducklake_delete_file")))
    }

    fn back_up(&self, owner: &str, files: &[NewFile]) -> Result<()> {
        let folder = self.folder(owner);
        let local = disk::local_path(&folder).filter(|_| !files.is_empty());
        local.map_or(Ok(()), disk::create_folder)?;
        for file in files {
            let backup = self.backup_path(owner, file);
            match (disk::local_path(&file.path), disk::local_path(&backup)) {
                // Another writer's file may be gone again.
                (Some(from), Some(to)) => link(from, to)
                    .or_else(|cause| if cause.kind() == NotFound && !from.exists() { Ok(()) } else { Err(cause) })
                    .context(|| format!("cannot back up {} in {folder}", file.path))?,
                _ => data_path::copy(self.1, &file.path, &backup)?,
            }
        }
        local.map_or(Ok(()), disk::sync_path)
    }

    fn put_back(&self, owner: &str, file: &NewFile) -> Result<bool> {
        let backup = self.backup_path(owner, file);
        if data_path::size(self.1, &backup)? != Some(file.size) {
            return Ok(false);
        }
        if let (Some(from), Some(to)) = (disk::local_path(&backup), disk::local_path(&file.path)) {
            return place(to, |draft| link(from, draft)).map(|()| true);
        }
        let bytes = data_path::read(self.1, &backup)?;
        bytes.map_or(Ok(false), |bytes| self.write(&file.path, &bytes).map(|()| true))
    }

    fn discard_backups(&self, owner: &str) -> Result<()> {
        data_path::remove_folder(self.1, &self.folder(owner))
    }
}

/// Some file systems have no hard links, and none reaches into another. It never writes to a file that exists, which may be
/// `from` under another name.
fn link(from: &Path, to: &Path) -> std::io::Result<()> {
    let outcome = std::fs::hard_link(from, to).or_else(|_| {
        let (mut source, mut copy) = (File::open(from)?, File::create_new(to)?);
        std::io::copy(&mut source, &mut copy)?;
        copy.sync_all()
    });
    outcome.or_else(|cause| if cause.kind() == AlreadyExists { Ok(()) } else { Err(cause) })
}

/// Makes `file` under another name, and renames it.
fn place(file: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<()> {
    let folder = file.parent().ok_or_else(|| error!(Corrupt, "a backup has the path {}", file.display()))?;
    let draft = disk::beside(file, &format!(".{}.tmp", uuid::Uuid::new_v4()));
    let outcome = make(&draft).map_err(Into::into).and_then(|()| {
        disk::sync_path(&draft)?;
        std::fs::rename(&draft, file)?;
        disk::sync_path(folder)
    });
    // A rename leaves both names if another process has linked the same file already.
    let _ = std::fs::remove_file(&draft);
    outcome.context(|| format!("cannot put back {}", file.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn linking_twice_keeps_the_file() {
        let file = std::env::temp_dir().join(uuid::Uuid::new_v4().to_string());
        let backup = file.with_extension("backup");
        std::fs::write(&file, "rows").unwrap();
        (0..2).for_each(|_| super::link(&file, &backup).unwrap());
        for path in [file, backup] {
            assert_eq!(std::fs::read_to_string(&path).unwrap(), "rows");
            std::fs::remove_file(path).unwrap();
        }
    }
}
