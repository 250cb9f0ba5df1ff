//! Workarounds for stock DuckLake. Each file begins with the fault that it is for, and can go when that is mended.

pub mod backslashes;
pub mod backups;
pub mod buckets;
pub mod delete_files;
pub mod doubts;
pub mod early_deletes;
pub mod host_settings;
pub mod inlined_nested;
pub mod inlined_order;
pub mod inlined_stores;
pub mod merges;
pub mod nans;
pub mod new_files;
mod overlaps;
pub mod passwords;
pub mod publications;
pub mod reserved_columns;
pub mod retries;
pub mod schema_versions;
pub mod sorting;
pub mod sqlite_times;
pub mod sqlite_turns;
pub mod stale_options;
pub mod statistics;
pub mod text_bounds;
pub mod translated_errors;
pub mod widening;
