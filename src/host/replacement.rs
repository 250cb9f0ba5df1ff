//! DuckDB's replacement scan: a last chance to answer for a table that a query names and DuckDB has not found.

use super::fork::Section;
use super::handle::{Owned, borrowed_text, boxed, c_string, drop_boxed};
use super::{Shared, guard};
use libduckdb_sys as ffi;
use std::sync::Arc;

/// Given the last part of the name, which is all that DuckDB tells, returns a query to stand in for the table.
pub(super) type Replace = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

type Registered = (Arc<Shared>, Replace);

/// # Safety
/// `database` must be alive.
pub(super) unsafe fn register(database: ffi::duckdb_database, shared: Arc<Shared>, replace: Replace) {
    let registered = boxed::<Registered>((shared, replace));
    // SAFETY: the contract above. The callback and the destructor are for what was boxed.
    unsafe { ffi::duckdb_add_replacement_scan(database, Some(on_missing), registered, Some(drop_boxed::<Registered>)) }
}

unsafe extern "C" fn on_missing(
    info: ffi::duckdb_replacement_scan_info,
    name: *const std::ffi::c_char,
    registered: *mut std::ffi::c_void,
) {
    // Whatever fails here, DuckDB's own error for the missing table is the one to give.
    // SAFETY: `info` and `name` are alive during the callback, and the setters copy their arguments.
    let _ = guard(|| unsafe {
        let (shared, replace) = &*registered.cast::<Registered>();
        shared.owner.check()?;
        // A query of ours means the table that it names, and its thread may hold locks that `replace` needs.
        if let Some(query) = (!Section::is_entered()).then(|| replace(&borrowed_text(name))).flatten() {
            let query = Owned::new(ffi::duckdb_create_varchar(c_string(&query)?.as_ptr()), ffi::duckdb_destroy_value);
            ffi::duckdb_replacement_scan_set_function_name(info, c"query".as_ptr());
            ffi::duckdb_replacement_scan_add_parameter(info, query.raw());
        }
        Ok(())
    });
}
