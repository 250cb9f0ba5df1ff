//! Counting what keeps a database open.
//!
//! Node, Go and C hold a database by a handle, and may have no connection to it for a while. The C API counts only
//! connections, so it cannot tell such a host from one that has closed the database. DuckDB's own reference count can.

use libduckdb_sys as ffi;
use std::sync::atomic::{AtomicI32, Ordering};

/// The engines whose layout is known.
const ENGINES: &str = "v1.5.";
/// libc++ counts from zero, and the other C++ libraries from one.
const UNCOUNTED: i32 = if cfg!(target_os = "macos") { 1 } else { 0 };

/// The reference count of a database: one for each connection, and one for each handle.
pub(super) struct Holders(*const AtomicI32);

// SAFETY: the count is atomic, and is only read.
unsafe impl Send for Holders {}

impl Holders {
    /// # Safety
    /// `database` must be the one that `engine` has passed on `LOAD`. The result must be dropped before the last
    /// connection to it.
    pub unsafe fn find(engine: &str, database: ffi::duckdb_database) -> Option<Self> {
        // SAFETY: `duckdb_connect` takes the same two steps, to the `shared_ptr` of the database. The second word of that
        // points to its control block, in which the count follows one pointer.
        (engine.starts_with(ENGINES) && cfg!(target_endian = "little")).then(|| unsafe {
            let instance = *database.cast::<*const *const usize>();
            Self((*instance.add(1)).add(1).cast())
        })
    }

    pub fn count(&self) -> usize {
        // SAFETY: the contract of `find`.
        let count = unsafe { &*self.0 }.load(Ordering::SeqCst);
        (count + UNCOUNTED).try_into().unwrap_or(0)
    }
}
