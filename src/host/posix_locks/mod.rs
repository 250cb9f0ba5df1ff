//! Keeps the locks of SQLite and DuckDB from being lost.
//!
//! Both take POSIX locks, and a process loses all of those on a file when it closes any descriptor of that file, as a
//! backup or a `read_blob` does. Another process then takes itself for the only user, and commits vanish. Linux also has
//! locks that belong to one open file ("OFD" locks). They conflict with POSIX locks, so other programs still see them.

use super::fork::check_can_lock_files;
use crate::error::Result;
use std::path::Path;

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod duckdb;
#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
mod elsewhere;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod sqlite;

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
use elsewhere::{duckdb, sqlite};

/// From now on, neither our SQLite nor that of DuckDB's extension, if it is loaded, loses its locks on this database.
pub fn keep_sqlite_locks(file: &Path) -> Result<()> {
    check_can_lock_files()?;
    sqlite::protect(file);
    Ok(())
}

/// If DuckDB has this file attached, other writers stay out for as long as it does.
pub fn keep_duckdb_lock(file: &Path, read_only: bool) -> Result<()> {
    check_can_lock_files()?;
    duckdb::protect(file, read_only)
}

/// The state of this module, held still for a fork.
#[cfg(unix)]
pub(super) struct Frozen(sqlite::Frozen, duckdb::Frozen);

#[cfg(unix)]
pub(super) fn freeze() -> Frozen {
    Frozen(sqlite::freeze(), duckdb::freeze())
}

/// For a forked child, which would otherwise hold its parent's locks until it ends.
#[cfg(unix)]
pub(super) fn forget_inherited(Frozen(sqlite, duckdb): Frozen, give_up: fn(libc::c_int)) {
    sqlite::forget_inherited(sqlite);
    duckdb::forget_inherited(duckdb, give_up);
}
