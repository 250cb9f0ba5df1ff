//! A data path in an object store. It is reached through DuckDB, which has the user's secrets for it.

use crate::error::{Result, bail};
use crate::host::Connection;
use crate::{disk, sql};

const OBJECT_STORES: [&str; 8] = ["s3", "s3a", "s3n", "gs", "gcs", "r2", "az", "azure"];

/// Azure's Data Lake has real folders. DuckDB fails on one that is missing, and takes `**` only at a pattern's end.
const DATA_LAKE: [&str; 2] = ["abfss", "abfs"];

fn has_scheme(path: &str, schemes: &[&str]) -> bool {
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
    let is_data_lake = has_scheme(folder, &DATA_LAKE);
    let pattern = match depth {
        Depth::Folder => format!("{}*", sql::glob(prefix)),
        Depth::Subfolders if is_data_lake => "**".into(),
        Depth::Subfolders => format!("**/{}*", sql::glob(prefix)),
    };
    let (pattern, prefix) = (sql::literal(&(sql::glob(folder) + &pattern)), sql::literal(prefix));
    match connection.rows(&format!("FROM glob({pattern}) WHERE starts_with(parse_filename(file), {prefix})")) {
        Err(cause) if is_data_lake && cause.message.contains("The specified path does not exist") => Ok(Vec::new()),
        rows => rows?.iter().map(|row| Ok(respell(folder, row.get(0)?))).collect(),
    }
}

/// Azure's `container@account/` is listed as `account/container/`, which the user's secret may not cover.
fn respell(folder: &str, file: String) -> String {
    let parts = folder.split_once("://").and_then(|(scheme, rest)| {
        let (authority, rest) = rest.split_once('/')?;
        let (container, account) = authority.split_once('@')?;
        file.strip_prefix(&format!("{scheme}://{account}/{container}/{rest}"))
    });
    parts.map(|name| format!("{folder}{name}")).unwrap_or(file)
}

/// An error says that the store cannot be reached, and never that the file is gone.
pub fn exists(connection: &Connection, path: &str) -> Result<bool> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    Ok(find(connection, folder, name, Depth::Folder)?.iter().any(|found| found.ends_with(name)))
}

/// `None` if the file is gone.
pub fn read(connection: &Connection, path: &str) -> Result<Option<Vec<u8>>> {
    match connection.rows(&format!("SELECT content FROM read_blob({})", sql::literal(&sql::glob(path)))) {
        Ok(mut rows) if !rows.is_empty() => rows[0].take(0).map(Some),
        _ if !exists(connection, path)? => Ok(None),
        Ok(_) => bail!(Unavailable, "{path} is listed, but cannot be read"),
        Err(cause) => Err(cause),
    }
}
