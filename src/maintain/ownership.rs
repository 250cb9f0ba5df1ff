//! Whether a lake has its data path to itself.
//!
//! Lakes with catalogs of their own cannot see each other, so each leaves a marker file in its data path.

use super::Run;
use crate::ducklake::{Lake, Namespace, Schema};
use crate::error::Result;
use crate::host::Connection;
use crate::pg::Session;
use crate::storage::data_path::{self, Depth};
use crate::store::Store;
use crate::{disk, sql};
use xxhash_rust::xxh3::xxh3_64;

const MARKER: &str = ".lakefront-lake-";
const MARKER_TEXT: &str =
    "lakefront marker 1: a lake keeps its files in this folder. Remove this file once that lake is gone.";

/// The name of a lake's marker: a hash of its id, which a copy of its catalog has too, and one of where that catalog is.
pub(super) fn marker_of(lake: &Lake, schema: &Schema, postgres: Option<&Session>) -> Result<String> {
    let place = match postgres {
        Some(postgres) => Namespace { postgres, name: lake.metadata_schema.clone() }.identity()?,
        None => lake.catalog.file().map(|file| file.display().to_string()).unwrap_or_default(),
    };
    let [id, place] = [schema.lake_id.as_deref().unwrap_or_default(), &place].map(|text| xxh3_64(text.as_bytes()));
    Ok(format!("{MARKER}{id:016x}-{place:016x}"))
}

pub(super) fn marker(store: &Store, connection: &Connection) -> Result<String> {
    marker_of(store.lake(), &*store.schema(connection)?, store.postgres())
}

/// Leaves the lake's marker in its data path, unless that is remote and DuckDB has no keys to it yet.
pub fn claim(store: &Store, connection: &Connection) -> Result<()> {
    if store.is_read_only() || store.lake().is_working_catalog() {
        return Ok(());
    }
    let path = format!("{}{}", store.lake().data_path, marker(store, connection)?);
    match disk::local_path(&path) {
        Some(file) if !file.exists() => {
            file.parent().map_or(Ok(()), disk::create_folder)?;
            std::fs::write(file, MARKER_TEXT)?;
            file.parent().map_or(Ok(()), disk::sync_path)
        }
        None if crate::s3::has_secret(connection, &path)? => {
            let (text, path) = (sql::literal(MARKER_TEXT), sql::literal(&path));
            connection.execute(&format!("COPY (SELECT {text}) TO {path} (FORMAT csv, HEADER false)"))
        }
        _ => Ok(()),
    }
}

/// Why even the files that the catalog names may not be this lake's alone. `marker` is its own.
pub(super) fn copy_of(connection: &Connection, lake: &Lake, marker: &str) -> Result<Option<String>> {
    let shared = marker.trim_end_matches(|letter| letter != '-');
    let found = data_path::find(connection, &lake.data_path, shared, Depth::Folder)?;
    let found = found.into_iter().filter(|file| !file.ends_with(marker)).min();
    Ok(found.map(|file| {
        format!(
            "a copy of this catalog names the same files: if that is gone, or was moved or restored here, remove {file}"
        )
    }))
}

/// Why the data path may not be this lake's alone.
pub(super) fn doubt(run: &Run) -> Result<Option<String>> {
    let Run { store, connection, .. } = *run;
    let lake = store.lake();
    let home = canonical(&lake.data_path)?;
    let overlaps = |path: &str| canonical(path).map(|path| path.starts_with(&home) || home.starts_with(&path));
    for (namespace, is_readable) in store.postgres().map_or(Ok(Vec::new()), Namespace::all)? {
        if namespace.name != lake.metadata_schema
            && is_readable
            && let Some(path) = namespace.data_path()?
            && overlaps(&path)?
        {
            return Ok(Some(format!("another lake shares the data path: namespace {} uses {path}", namespace.name)));
        }
    }
    for other in Lake::all(connection)? {
        if !other.is_same(lake) && overlaps(&other.data_path)? {
            return Ok(Some(format!("another lake shares the data path: {} uses {}", other.name, other.data_path)));
        }
    }
    if !run.options.dry_run {
        claim(store, connection)?;
    }
    foreign_marker(run, &home)
}

fn foreign_marker(run: &Run, home: &str) -> Result<Option<String>> {
    let own = format!("{home}{}", marker(run.store, run.connection)?);
    let root = data_path::account(home).len();
    let above = home.match_indices('/').map(|(end, _)| &home[..=end]).filter(|folder| folder.len() > root);
    for folder in above {
        let prefix = format!("{folder}{MARKER}");
        if disk::local_path(folder).is_none() {
            // The lake's own secret ends at its data path.
            let s3 = run.s3.filter(|_| folder != run.store.lake().data_path);
            s3.map_or(Ok(()), |s3| s3.create_secret(run.connection, &prefix))?;
            if !crate::s3::has_secret(run.connection, &prefix)? {
                return Ok(Some(format!("no secret covers {folder}, so another lake there cannot be ruled out")));
            }
        }
        let depth = if folder == home { Depth::Subfolders } else { Depth::Folder };
        let markers = data_path::find(run.connection, folder, MARKER, depth);
        match markers.map(|markers| markers.into_iter().filter(|file| *file != own).min()) {
            Ok(None) => {}
            Ok(Some(file)) => {
                return Ok(Some(format!("another lake shares the data path: if that lake is gone, remove {file}")));
            }
            Err(cause) if folder == home => return Err(cause),
            Err(_) => return Ok(Some(format!("{folder} cannot be listed, so another lake there cannot be ruled out"))),
        }
    }
    Ok(None)
}

/// One spelling for each folder, ending in `/`.
fn canonical(path: &str) -> Result<String> {
    let path = match disk::local_path(path) {
        Some(folder) => disk::resolve(folder)?.display().to_string(),
        None => ["s3a://", "s3n://"].iter().fold(path.to_owned(), |path, alias| path.replacen(alias, "s3://", 1)),
    };
    Ok(format!("{}/", path.trim_end_matches('/')))
}
