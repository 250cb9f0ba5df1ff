//! How a working catalog is known: by the file `<catalog>.fdl.json` beside it.

use super::Catalog;
use crate::disk::beside;
use crate::error::{Context, Result, error};
use std::path::PathBuf;

fn marker(catalog: &Catalog) -> Option<PathBuf> {
    let Catalog::Sqlite(file) = catalog else { return None };
    Some(beside(file, ".fdl.json")).filter(|marker| marker.exists())
}

pub fn is_working_catalog(catalog: &Catalog) -> bool {
    marker(catalog).is_some()
}

/// Where a working catalog's files go. `None` for any other catalog.
pub fn data_path(catalog: &Catalog) -> Result<Option<String>> {
    #[derive(serde::Deserialize)]
    struct Marker {
        data_path: String,
    }
    let Some(file) = marker(catalog) else { return Ok(None) };
    let bytes = std::fs::read(&file).context(|| file.display())?;
    let marker: Marker = serde_json::from_slice(&bytes).map_err(|cause| error!(Corrupt, "{file:?}: {cause}"))?;
    Ok(Some(marker.data_path))
}
