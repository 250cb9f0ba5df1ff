//! Going through every file of a data path, in memory that does not follow their number.

use super::data_path::{DATA_LAKE, has_scheme, respell};
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::time::check_interrupt;
use crate::{disk, sql};
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::Path;

/// What DuckDB holds for each file of a listing until the query ends, outside its `memory_limit`.
const BYTES_A_FILE: u64 = 2_500;
const DIGITS: &str = "0123456789abcdef";
/// The name of a data file or delete file of DuckLake's has a random hex digit, followed by this many characters.
const AFTER_DIGIT: usize = "-delete.parquet".len();

pub struct Listed {
    pub path: String,
    pub size: u64,
    /// Microseconds since 1970.
    pub modified: i64,
}

/// Links and unreadable folders are left out. `root` ends with a separator.
///
/// An object store is listed in up to 16 parts, if `file_count` files would take more than `most_bytes`. Each part costs
/// a whole listing, and a name that is much shorter than DuckLake's is then in none.
pub fn each_file(
    connection: &Connection,
    root: &str,
    (file_count, most_bytes): (u64, u64),
    mut visit: impl FnMut(Listed),
) -> Result<()> {
    if let Some(folder) = disk::local_path(root) {
        return walk(root, &disk::resolve(folder)?, visit);
    }
    let parts = if has_scheme(root, &DATA_LAKE) { 1 } else { (file_count * BYTES_A_FILE).div_ceil(most_bytes.max(1)) };
    patterns(parts as usize).iter().try_for_each(|pattern| {
        let pattern = sql::literal(&(sql::glob(root) + pattern));
        connection.each_row(&format!("SELECT filename, size, last_modified FROM read_blob({pattern})"), |row| {
            visit(Listed { path: respell(root, row.get(0)?), size: row.get(1)?, modified: row.get(2)? });
            Ok(())
        })
    })
}

fn patterns(parts: usize) -> Vec<String> {
    if parts <= 1 {
        return vec!["**".into()];
    }
    let size = (DIGITS.len() / parts).max(1);
    let others = (size..DIGITS.len()).step_by(size).map(|at| DIGITS[at..DIGITS.len().min(at + size)].to_owned());
    let sets = others.chain([format!("!{}", &DIGITS[size..])]);
    // In a URL, a `?` would begin the query.
    sets.map(|set| format!("**/*[{set}]{}", "[!*]".repeat(AFTER_DIGIT))).collect()
}

fn walk(root: &str, folder: &Path, mut visit: impl FnMut(Listed)) -> Result<()> {
    for entry in walkdir::WalkDir::new(folder) {
        check_interrupt()?;
        let (facts, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Err(cause) if cause.io_error().is_some_and(|cause| matches!(cause.kind(), NotFound | PermissionDenied)) => {
                continue;
            }
            found => found.map_err(std::io::Error::from).context(|| format!("cannot list {root}"))?,
        };
        if let Some(rest) = entry.path().strip_prefix(folder).ok().and_then(Path::to_str).filter(|_| facts.is_file()) {
            let modified = chrono::DateTime::<chrono::Utc>::from(facts.modified()?).timestamp_micros();
            visit(Listed { path: format!("{root}{rest}"), size: facts.len(), modified });
        }
    }
    Ok(())
}
