//! What the C API shows of one connection, ours or a caller's: its settings, and what its transaction can see.

use super::handle::{Owned, c_string, owned_text};
use crate::error::Result;
use libduckdb_sys as ffi;
use std::ffi::CStr;

pub(super) struct ClientContext(Owned<ffi::duckdb_client_context>);

// SAFETY: DuckDB's own threads share a context while its query runs.
unsafe impl Sync for ClientContext {}

impl ClientContext {
    /// # Safety
    /// `get` must fill in a context, which must not be used once its connection is gone.
    pub unsafe fn new(get: impl FnOnce(*mut ffi::duckdb_client_context)) -> Self {
        // SAFETY: the contract above. The context that DuckDB gives is ours.
        let mut context = unsafe { Owned::new(std::ptr::null_mut(), ffi::duckdb_destroy_client_context) };
        get(context.as_mut_ptr());
        Self(context)
    }

    pub fn raw(&self) -> ffi::duckdb_client_context {
        self.0.raw()
    }

    /// `None` if it is NULL, or if its extension is not loaded.
    pub fn setting(&self, name: &CStr) -> Option<String> {
        // SAFETY: the value is ours, and is checked for NULL before it is read as text.
        unsafe {
            let value = ffi::duckdb_client_context_get_config_option(self.raw(), name.as_ptr(), std::ptr::null_mut());
            let value = Owned::new(value, ffi::duckdb_destroy_value);
            let is_set = !value.raw().is_null() && !ffi::duckdb_is_null_value(value.raw());
            is_set.then(|| owned_text(ffi::duckdb_get_varchar(value.raw())))
        }
    }

    /// Whether its transaction finds that table or view. `None` if it finds no such database.
    pub fn sees(&self, database: &str, schema: &str, name: &str) -> Result<Option<bool>> {
        let (database, schema, name) = (c_string(database)?, c_string(schema)?, c_string(name)?);
        let table = ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_TABLE;
        // SAFETY: the catalog and the entry are ours, and each is null if it was not found.
        unsafe {
            let catalog = ffi::duckdb_client_context_get_catalog(self.raw(), database.as_ptr());
            let catalog = Owned::new(catalog, ffi::duckdb_destroy_catalog);
            let entry = ffi::duckdb_catalog_get_entry(catalog.raw(), self.raw(), table, schema.as_ptr(), name.as_ptr());
            let entry = Owned::new(entry, ffi::duckdb_destroy_catalog_entry);
            Ok((!catalog.raw().is_null()).then_some(!entry.raw().is_null()))
        }
    }
}
