//! A data path in an object store. It is reached through DuckDB, which has the user's secrets for it.

use crate::error::{Result, bail};
use crate::host::Connection;
use crate::symptom::Symptom;
use crate::{disk, sql};
use std::io::ErrorKind::NotFound;

const OBJECT_STORES: [&str; 8] = ["s3", "s3a", "s3n", "gs", "gcs", "r2", "az", "azure"];

/// Azure's Data Lake has real folders. DuckDB fails on one that is missing, and takes `**` only at a pattern's end.
pub(super) const DATA_LAKE: [&str; 2] = ["abfss", "abfs"];

pub(super) fn has_scheme(path: &str, schemes: &[&str]) -> bool {
    path.split_once("://").is_some_and(|(scheme, _)| schemes.contains(&scheme))
}

/// DuckDB cannot write to other schemes, or takes them for a local folder, whose files nothing would sync.
pub fn check_scheme(data_path: &str) -> Result<()> {
    if disk::local_path(data_path).is_none() && !has_scheme(data_path, &[&OBJECT_STORES[..], &DATA_LAKE].concat()) {
        bail!(
            Invalid,
            "lakefront cannot write to {}://: its data path must be a folder, or begin with s3://, gs://, r2://, az:// \
             or abfss://",
            data_path.split("://").next().unwrap_or_default()
        );
    }
    Ok(())
}

/// The start of a path that is above every folder: its scheme and, where that comes before the container, Azure's account.
pub fn account(path: &str) -> &str {
    let Some((scheme, rest)) = path.split_once("://") else { return "" };
    let host = rest.split_inclusive('/').next().unwrap_or_default();
    let is_account = matches!(scheme, "az" | "azure" | "abfss" | "abfs") && host.contains('.') && !host.contains('@');
    &path[..scheme.len() + 3 + if is_account { host.len() } else { 0 }]
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// The server then lists only the names that match, however many files the folder has.
    Folder,
    Subfolders,
}

/// The files whose names begin with `prefix`. `folder` ends with a separator, and may be local.
pub fn find(connection: &Connection, folder: &str, prefix: &str, depth: Depth) -> Result<Vec<String>> {
    match find_below(connection, folder, folder, prefix, depth) {
        Err(cause) if has_scheme(folder, &DATA_LAKE) && Symptom::FolderIsMissing.is_in(&cause) => Ok(Vec::new()),
        found => found,
    }
}

/// DuckDB fails on a folder of the Data Lake with a `%` in its name, though not on one above it.
pub fn can_list(folder: &str) -> bool {
    !has_scheme(folder, &DATA_LAKE) || !folder.contains('%')
}

/// As [`find`], within a transaction, which any error would abort. Only `root` must exist.
pub fn find_below(
    connection: &Connection,
    root: &str,
    folder: &str,
    prefix: &str,
    depth: Depth,
) -> Result<Vec<String>> {
    let is_data_lake = has_scheme(folder, &DATA_LAKE);
    // From the first wildcard on, DuckDB enters only the folders that it has seen.
    let place = match folder.strip_prefix(root).and_then(|rest| rest.split_at_checked(1)) {
        Some((first, rest)) if is_data_lake && first != "!" => {
            format!("{}[{first}]{}", sql::glob(root), sql::glob(rest))
        }
        _ => sql::glob(folder),
    };
    let name = match depth {
        Depth::Folder => format!("{}*", sql::glob(prefix)),
        Depth::Subfolders if is_data_lake => "**".into(),
        Depth::Subfolders => format!("**/{}*", sql::glob(prefix)),
    };
    let (pattern, prefix) = (sql::literal(&(place + &name)), sql::literal(prefix));
    let rows = connection.rows(&format!("FROM glob({pattern}) WHERE starts_with(parse_filename(file), {prefix})"))?;
    rows.iter().map(|row| Ok(respell(folder, row.get(0)?))).collect()
}

/// Azure's `container@account/` is listed as `account/container/`, which the user's secret may not cover.
pub(super) fn respell(folder: &str, file: String) -> String {
    let parts = folder.split_once("://").and_then(|(scheme, rest)| {
        let (authority, rest) = rest.split_once('/')?;
        let (container, account) = authority.split_once('@')?;
        file.strip_prefix(&format!("{scheme}://{account}/{container}/{rest}"))
    });
    parts.map(|name| format!("{folder}{name}")).unwrap_or(file)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// `None` if the file is gone. An error says that the store cannot be reached.
pub fn size(connection: &Connection, path: &str) -> Result<Option<u64>> {
    match disk::local_path(path).map(std::fs::metadata) {
        Some(Err(cause)) if cause.kind() == NotFound => Ok(None),
        Some(file) => Ok(Some(file?.len())),
        None => connection.value(&format!("SELECT size FROM {}", look_up(path))),
    }
}

/// The bytes pass through DuckDB. If the file is gone, its copy is empty.
pub fn copy(connection: &Connection, from: &str, to: &str) -> Result<()> {
    connection.execute(&format!("COPY (SELECT content FROM {}) TO {} (FORMAT blob)", look_up(from), sql::literal(to)))
}

/// With all that is in it, if it exists. In some object stores, such as Azure's, this does nothing.
pub fn remove_folder(connection: &Connection, folder: &str) -> Result<()> {
    match disk::local_path(folder).map(std::fs::remove_dir_all) {
        Some(Err(cause)) if cause.kind() != NotFound => Err(cause.into()),
        Some(_) => Ok(()),
        // DuckDB's SQL deletes files only to make room for new ones, of which there are none here.
        None => connection.execute(&format!(
            "COPY (SELECT range AS a, 0 AS b FROM range(0)) TO {} (FORMAT csv, PARTITION_BY a, OVERWRITE)",
            sql::literal(folder.trim_end_matches('/'))
        )),
    }
}

/// `None` if the file is gone.
pub fn read(connection: &Connection, path: &str) -> Result<Option<Vec<u8>>> {
    let mut rows = connection.rows(&format!("SELECT content FROM {}", look_up(path)))?;
    rows.pop().map(|mut row| row.take(0)).transpose()
}

/// A table with a row for the file, or none if it is gone. Elsewhere that takes a listing, and so a star. The Data Lake
/// looks a plain path up, and fails to list a folder with a `%` in its name, as partitions have.
fn look_up(path: &str) -> String {
    let pattern = sql::glob(path) + if has_scheme(path, &DATA_LAKE) { "" } else { "*" };
    format!("read_blob({}) WHERE suffix(filename, {})", sql::literal(&pattern), sql::literal(file_name(path)))
}
