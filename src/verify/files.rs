//! Holds the files that a catalog names against their sizes and footers.

use crate::error::{Result, error};
use crate::lake::StoredFile;
use crate::storage::{Access, Storage};
use crate::{disk, host};
use parquet::file::metadata::ParquetMetaDataReader;
use std::collections::BTreeMap;

/// Most footers fit, so that a file costs one request.
const TAIL_BYTES: u64 = 64 << 10;

/// A file, the kind of its problem, and the detail.
type Fault<'a> = (&'a StoredFile, &'static str, String);

pub(super) fn check<'a>(data_path: &str, files: &'a [StoredFile], access: &Access) -> Result<Vec<Fault<'a>>> {
    let mut by_root: BTreeMap<&str, Vec<&StoredFile>> = BTreeMap::new();
    for file in files {
        let folder = || file.path.trim_end_matches(|letter| letter != '/' && letter != '\\');
        by_root.entry(if file.path.starts_with(data_path) { data_path } else { folder() }).or_default().push(file);
    }
    let mut faults = Vec::new();
    for (root, files) in by_root {
        let location = disk::local_path(root).and_then(|folder| folder.to_str()).unwrap_or(root);
        let storage = Storage::open(if location.is_empty() { "." } else { location }, access)?;
        let keys: Vec<_> = files.iter().map(|file| &file.path[root.len()..]).collect();
        for ((file, key), head) in files.into_iter().zip(&keys).zip(storage.heads(&keys)?) {
            let fault = match head.map(|head| head.size) {
                None => Some(("missing_file", "the file is gone".to_owned())),
                Some(size) if size != file.size => {
                    let kind = if size < file.size { "truncated_file" } else { "damaged_file" };
                    Some((kind, format!("the file has {size} bytes, and the catalog says {}", file.size)))
                }
                Some(_) if file.is_plain => check_footer(&storage, key, file)?,
                Some(_) => None,
            };
            faults.extend(fault.map(|(kind, detail)| (file, kind, detail)));
        }
    }
    Ok(faults)
}

fn check_footer(storage: &Storage, key: &str, file: &StoredFile) -> Result<Option<(&'static str, String)>> {
    let last = |bytes: u64| storage.get_range(key, file.size.saturating_sub(bytes)..file.size);
    let mut tail = last(TAIL_BYTES)?.unwrap_or_default();
    if let Some(size) = footer_size(&tail).filter(|size| (TAIL_BYTES..=file.size).contains(size)) {
        tail = last(size)?.unwrap_or_default();
    }
    Ok(match row_count(&tail) {
        Err(cause) => Some(("damaged_file", cause.message)),
        Ok(count) if count == file.row_count as i64 => None,
        Ok(count) => {
            Some(("wrong_row_count", format!("the file has {count} rows, and the catalog says {}", file.row_count)))
        }
    })
}

/// With the eight bytes that end the file.
fn footer_size(tail: &[u8]) -> Option<u64> {
    Some(u64::from(u32::from_le_bytes(*tail.strip_suffix(b"PAR1")?.last_chunk()?)) + 8)
}

fn row_count(tail: &[u8]) -> Result<i64> {
    let start = footer_size(tail).and_then(|size| tail.len().checked_sub(size as usize));
    let start = start.ok_or_else(|| error!(Corrupt, "the file does not end in a Parquet footer"))?;
    host::guard(|| {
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
