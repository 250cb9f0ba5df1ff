//! DuckDB keeps what it has read of each file until it reaches `memory_limit`, even once the file is replaced or gone.
//! Flushes and merges replace files all the time. The cache can only be emptied whole, so that is done once half of it is
//! of no more use.

use super::Database;
use crate::error::Result;
use crate::host::Connection;
use crate::storage::data_path::file_name;
use std::ffi::CStr;
use std::time::{Duration, Instant};

pub(super) const LOOK_EVERY: Duration = Duration::from_secs(5);
/// The files are looked over when the cache has grown by this much, and by a quarter.
const LEAST_GROWTH: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct FileCache {
    looked_at: Option<Instant>,
    /// Its size when the files were last looked over, or the least that it has had since.
    bytes: u64,
}

impl Database {
    /// Each open lake's watcher calls it, and one of them does the work.
    pub(super) fn watch_file_cache(&self) -> Result<()> {
        let is_due = |cache: &FileCache| cache.looked_at.is_none_or(|then| then.elapsed() >= LOOK_EVERY);
        let Some(mut cache) = self.file_cache.try_lock().filter(|cache| is_due(cache)) else { return Ok(()) };
        cache.looked_at = Some(Instant::now());
        let connection = &*self.pool.get()?;
        let bytes =
            connection.value("SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'EXTERNAL_FILE_CACHE'")?;
        cache.bytes = cache.bytes.min(bytes);
        if bytes < cache.bytes + LEAST_GROWTH.max(cache.bytes / 4) || !may_empty(connection) {
            return Ok(());
        }
        cache.bytes = bytes;
        // A range takes whole pages.
        let cached = connection.rows(
            "SELECT path, sum(nr_bytes + 4096)::BIGINT FROM duckdb_external_file_cache() WHERE loaded GROUP BY path",
        )?;
        let mut cached =
            cached.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<Vec<(String, u64)>>>()?;
        let total = |files: &[(String, u64)]| files.iter().map(|(_, bytes)| bytes).sum::<u64>();
        let before = total(&cached);
        let lakes: Vec<_> = self.lakes.read().values().map(|open| open.store.lake().clone()).collect();
        for lake in lakes {
            if cached.iter().any(|(path, _)| path.starts_with(&lake.data_path)) {
                let current = lake.current_file_names(connection)?;
                cached.retain(|(path, _)| !path.starts_with(&lake.data_path) || current.contains(file_name(path)));
            }
        }
        if 2 * total(&cached) <= before && may_empty(connection) {
            connection.execute(&format!("SET GLOBAL {0} = false; SET GLOBAL {0} = true", SETTING.to_string_lossy()))?;
        }
        Ok(())
    }
}

const SETTING: &CStr = c"enable_external_file_cache";

fn may_empty(connection: &Connection) -> bool {
    connection.setting(SETTING).as_deref() == Some("true") && !connection.is_configuration_locked()
}
