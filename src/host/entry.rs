//! The entry point.
//!
//! It is written by hand, not by `duckdb_entrypoint_c_api`: the macro reads the whole function table before the
//! engine's version can be checked, has no panic guard, and hides the raw handles that the pool needs.

use super::handle::{Owned, borrowed_text, c_message};
use super::holders::Holders;
use super::logical_type::LogicalType;
use super::stage::Stage;
use super::{
    Connection, Pool, ScalarFunction, Shared, TableFunction, fork, guard, replacement, scalar_function, table_function,
};
use crate::data::Type;
use crate::error::{Result, bail, error};
use duckdb::ffi;
use std::ffi::CStr;
use std::sync::Arc;

/// The stable C API that the file is stamped with.
const API_VERSION: &CStr = c"v1.2.0";
/// The first engine whose function table has, in the same slots, the later functions that we use.
const OLDEST_ENGINE: [u32; 3] = [1, 5, 5];

/// What an extension can do while it loads.
pub struct Host {
    pub pool: Arc<Pool>,
    database: ffi::duckdb_database,
}

impl Host {
    pub fn add_table_function<S: Send + Sync>(&self, state: &Arc<S>, function: TableFunction<S>) -> Result<()> {
        table_function::register(&*self.pool.get_unchecked()?, state.clone(), function)
    }

    pub fn add_scalar_function<S: Send + Sync>(&self, state: &Arc<S>, function: ScalarFunction<S>) -> Result<()> {
        scalar_function::register(&*self.pool.get_unchecked()?, state.clone(), function)
    }

    /// `replace` is asked about each table that a user's query names and DuckDB does not find.
    pub fn add_replacement_scan(&self, replace: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Result<()> {
        let shared = self.pool.get_unchecked()?.shared.clone();
        // SAFETY: a host exists only while the extension loads, and the database is alive then.
        unsafe { replacement::register(self.database, shared, Box::new(replace)) };
        Ok(())
    }

    /// Adds a global setting that is false until the user sets it.
    pub fn add_flag(&self, name: &CStr, description: &CStr) -> Result<()> {
        self.pool.get_unchecked()?.declare_flag(name, description, false)
    }
}

impl Connection {
    /// Adds a global setting. If an extension declares the same one later, this default stays.
    pub fn declare_flag(&self, name: &CStr, description: &CStr, default: bool) -> Result<()> {
        // SAFETY: the setters copy their arguments.
        unsafe {
            let option = Owned::new(ffi::duckdb_create_config_option(), ffi::duckdb_destroy_config_option);
            let default = Owned::new(ffi::duckdb_create_bool(default), ffi::duckdb_destroy_value);
            let raw = option.raw();
            ffi::duckdb_config_option_set_name(raw, name.as_ptr());
            ffi::duckdb_config_option_set_description(raw, description.as_ptr());
            ffi::duckdb_config_option_set_type(raw, LogicalType::new(&Type::Boolean)?.raw());
            ffi::duckdb_config_option_set_default_value(raw, default.raw());
            ffi::duckdb_config_option_set_default_scope(
                raw,
                ffi::duckdb_config_option_scope_DUCKDB_CONFIG_OPTION_SCOPE_GLOBAL,
            );
            if ffi::duckdb_register_config_option(self.raw(), raw) != ffi::DuckDBSuccess {
                bail!(Internal, "DuckDB refused to register the setting {name:?}");
            }
        }
        Ok(())
    }
}

/// Exports the function that DuckDB calls on `LOAD`, which sets the host up and hands it to `$start`.
macro_rules! entry_point {
    ($start:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn lakefront_init_c_api(
            info: libduckdb_sys::duckdb_extension_info,
            access: *const libduckdb_sys::duckdb_extension_access,
        ) -> bool {
            // SAFETY: only DuckDB calls this.
            unsafe { $crate::host::enter(info, access, $start) }
        }
    };
}

pub(crate) use entry_point;

type Start = fn(&Host) -> Result<()>;

/// # Safety
/// The arguments must be those that DuckDB has passed on `LOAD`.
pub unsafe fn enter(
    info: ffi::duckdb_extension_info,
    access: *const ffi::duckdb_extension_access,
    start: Start,
) -> bool {
    // SAFETY: DuckDB keeps `info` and `access` alive during the call.
    unsafe {
        guard(|| load(info, &*access, start)).unwrap_or_else(|error| {
            if let Some(set_error) = (*access).set_error {
                set_error(info, c_message(&error).as_ptr());
            }
            false
        })
    }
}

/// Returns false if DuckDB refused something, and so has an error of its own.
unsafe fn load(info: ffi::duckdb_extension_info, access: &ffi::duckdb_extension_access, start: Start) -> Result<bool> {
    let (Some(get_api), Some(get_database)) = (access.get_api, access.get_database) else {
        bail!(Internal, "this DuckDB offers no C API");
    };
    // SAFETY: only `duckdb_library_version`, which has the same slot in every engine, is read before the check.
    let host = unsafe {
        let api = get_api(info, API_VERSION.as_ptr()).cast::<ffi::duckdb_ext_api_v1>();
        if api.is_null() {
            return Ok(false);
        }
        let engine = (*api).duckdb_library_version.map(|version| borrowed_text(version())).unwrap_or_default();
        check_engine(&engine)?;
        let version = API_VERSION.to_string_lossy();
        let has_api =
            ffi::duckdb_rs_extension_api_init(info, access, &version).map_err(|cause| error!(Internal, "{cause}"))?;
        let database = get_database(info);
        if !has_api || database.is_null() {
            return Ok(false);
        }
        fork::watch();
        let shared = Shared::new(Arc::default());
        let connections =
            (0..Pool::SIZE).map(|_| Connection::open(*database, shared.clone())).collect::<Result<Vec<_>>>()?;
        table_function::register(&connections[0], shared.stage.clone(), Stage::function())?;
        Host { pool: Pool::new(shared, connections, Holders::find(&engine, *database))?, database: *database }
    };
    start(&host).inspect_err(|_| host.pool.close(std::time::Duration::ZERO))?;
    Ok(true)
}

fn check_engine(version: &str) -> Result<()> {
    let numbers = version.trim_start_matches('v').split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    if numbers.lt(OLDEST_ENGINE) {
        let [major, minor, patch] = OLDEST_ENGINE;
        bail!(
            Invalid,
            "lakefront needs DuckDB {major}.{minor}.{patch} or later, and this is {version}: upgrade DuckDB"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_engine;

    #[test]
    fn only_engines_with_our_function_table_pass() {
        for version in ["v1.5.5", "v1.5.10", "v1.6.0-dev12", "v2.0.1"] {
            assert!(check_engine(version).is_ok(), "{version}");
        }
        for version in ["v1.5.4", "v1.4.9", "v0.0.1", "", "unknown"] {
            assert!(check_engine(version).is_err(), "{version}");
        }
    }
}
