//! Holds the files that a catalog names against their sizes and footers.

use crate::ducklake::StoredFile;
use crate::error::{Result, error};
use crate::host::Connection;
use crate::s3::{self, S3Options};
use crate::storage::{Access, Storage, data_path};
use crate::{disk, sql};
use parquet::file::metadata::ParquetMetaDataReader;
use std::collections::{BTreeMap, HashMap};

/// Most footers fit, so that a file costs one request.
const TAIL_BYTES: u64 = 64 << 10;

/// How many files DuckDB is asked about at once.
const BATCH: usize = 256;

/// A file, the kind of its problem, and the detail.
type Fault<'a> = (&'a StoredFile, &'static str, String);

/// The kind of a problem, and the detail.
type Finding = Option<(&'static str, String)>;

pub(super) fn check<'a>(
    connection: &Connection,
    data_path: &str,
    files: &'a [StoredFile],
    access: &Access,
) -> Result<Vec<Fault<'a>>> {
    let mut by_root: BTreeMap<&str, Vec<&StoredFile>> = BTreeMap::new();
    for file in files {
        let folder = || file.path.trim_end_matches(|letter| letter != '/' && letter != '\\');
        by_root.entry(if file.path.starts_with(data_path) { data_path } else { folder() }).or_default().push(file);
    }
    let mut faults = Vec::new();
    for (root, files) in by_root {
        let findings = if is_reached_directly(connection, root, access)? {
            check_directly(root, &files, access)?
        } else {
            let batches = files.chunks(BATCH).map(|files| check_through_duckdb(connection, files));
            batches.collect::<Result<Vec<_>>>()?.concat()
        };
        let fault = |(file, finding): (_, Finding)| finding.map(|(kind, detail)| (file, kind, detail));
        faults.extend(files.into_iter().zip(findings).filter_map(fault));
    }
    Ok(faults)
}

/// A folder needs no keys, and those of the call or of the `AWS_*` variables are not DuckDB's.
fn is_reached_directly(connection: &Connection, root: &str, access: &Access) -> Result<bool> {
    Ok(match root.split_once("://") {
        None | Some(("file" | "http" | "https", _)) => true,
        Some(("s3", _)) => access.s3.is_some() || S3Options::from_env().is_some() && !s3::has_secret(connection, root)?,
        Some(_) => false,
    })
}

fn check_directly(root: &str, files: &[&StoredFile], access: &Access) -> Result<Vec<Finding>> {
    let location = disk::local_path(root).and_then(|folder| folder.to_str()).unwrap_or(root);
    let storage = Storage::open(if location.is_empty() { "." } else { location }, access)?;
    let keys: Vec<_> = files.iter().map(|file| &file.path[root.len()..]).collect();
    let check = |((file, key), size): ((&&StoredFile, &&str), Option<u64>)| match check_size(file, size) {
        None if file.is_plain => check_footer(&storage, key, file),
        finding => Ok(finding),
    };
    let sizes = storage.heads(&keys)?.into_iter().map(|head| head.map(|head| head.size));
    files.iter().zip(&keys).zip(sizes).map(check).collect()
}

/// DuckDB's errors do not tell a damaged file from a request that failed. So they only lead to the suspects, each of which
/// is then fetched and judged here.
fn check_through_duckdb(connection: &Connection, files: &[&StoredFile]) -> Result<Vec<Finding>> {
    match files {
        _ if look_sound(connection, files).unwrap_or(false) => Ok(vec![None; files.len()]),
        [file] => {
            let bytes = data_path::read(connection, &file.path)?;
            let finding = check_size(file, bytes.as_ref().map(|bytes| bytes.len() as u64));
            Ok(vec![finding.or_else(|| check_tail(&bytes.filter(|_| file.is_plain)?, file))])
        }
        _ => {
            let (first, second) = files.split_at(files.len() / 2);
            Ok([check_through_duckdb(connection, first)?, check_through_duckdb(connection, second)?].concat())
        }
    }
}

fn look_sound(connection: &Connection, files: &[&StoredFile]) -> Result<bool> {
    let mut found = HashMap::<String, (u64, Option<u64>)>::new();
    for (is_plain, query) in [
        (true, "SELECT file_name, file_size_bytes::BIGINT, num_rows FROM parquet_file_metadata"),
        (false, "SELECT filename, size, NULL::BIGINT FROM read_blob"),
    ] {
        let paths = files.iter().filter(|file| file.is_plain == is_plain);
        let paths = sql::list(paths.map(|file| sql::literal(&sql::glob(&file.path))));
        if !paths.is_empty() {
            for row in connection.rows(&format!("{query}([{paths}])"))? {
                found.insert(row.get(0)?, (row.get(1)?, row.get(2)?));
            }
        }
    }
    Ok(files.iter().all(|file| found.get(&file.path) == Some(&(file.size, file.is_plain.then_some(file.row_count)))))
}

fn check_size(file: &StoredFile, size: Option<u64>) -> Finding {
    let Some(size) = size else { return Some(("missing_file", "the file is gone".to_owned())) };
    let kind = if size < file.size { "truncated_file" } else { "damaged_file" };
    (size != file.size).then(|| (kind, format!("the file has {size} bytes, and the catalog says {}", file.size)))
}

fn check_footer(storage: &Storage, key: &str, file: &StoredFile) -> Result<Finding> {
    let last = |bytes: u64| storage.get_range(key, file.size.saturating_sub(bytes)..file.size);
    let mut tail = last(TAIL_BYTES)?.unwrap_or_default();
    if let Some(size) = footer_size(&tail).filter(|size| (TAIL_BYTES..=file.size).contains(size)) {
        tail = last(size)?.unwrap_or_default();
    }
    Ok(check_tail(&tail, file))
}

fn check_tail(tail: &[u8], file: &StoredFile) -> Finding {
    match row_count(tail) {
        Err(cause) => Some(("damaged_file", cause.message)),
        Ok(count) if count == file.row_count as i64 => None,
        Ok(count) => {
            Some(("wrong_row_count", format!("the file has {count} rows, and the catalog says {}", file.row_count)))
        }
    }
}

/// With the eight bytes that end the file.
fn footer_size(tail: &[u8]) -> Option<u64> {
    Some(u64::from(u32::from_le_bytes(*tail.strip_suffix(b"PAR1")?.last_chunk()?)) + 8)
}

fn row_count(tail: &[u8]) -> Result<i64> {
    let start = footer_size(tail).and_then(|size| tail.len().checked_sub(size as usize));
    let start = start.ok_or_else(|| error!(Corrupt, "the file does not end in a Parquet footer"))?;
    crate::error::guard(|| {
        let footer = ParquetMetaDataReader::decode_metadata(&tail[start..tail.len() - 8]);
        Ok(footer.map_err(|cause| error!(Corrupt, "its footer is damaged: {cause}"))?.file_metadata().num_rows())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn noise_is_no_footer(mut bytes in proptest::collection::vec(0..=255u8, 0..12), size in 0..20u32) {
            bytes.extend(size.to_le_bytes());
            bytes.extend(b"PAR1");
            assert!(row_count(&bytes).is_err());
        }
    }
}
