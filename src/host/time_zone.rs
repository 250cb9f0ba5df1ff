//! Queries in a caller's time zone, on which casts depend.
//!
//! Under `lock_configuration` our connections cannot take another zone. Such a query then runs in an empty database of
//! our own, which sees the staged rows and nothing else: no table, no secret and no file.

use super::handle::{Owned, c_string, owned_text};
use super::stage::Stage;
use super::{Connection, Shared, table_function};
use crate::data::Batch;
use crate::error::{Context, Result, bail};
use crate::sql;
use libduckdb_sys as ffi;

/// Where, and whether, the user lets DuckDB find the extension that knows the zones, if it is not built in.
const INHERITED: [&std::ffi::CStr; 3] = [c"extension_directory", c"home_directory", c"allow_unsigned_extensions"];

impl Connection {
    /// As [`Connection::batch`], for a query that reads nothing but staged rows.
    pub fn batch_in_time_zone(&self, zone: Option<&str>, query: &str) -> Result<Batch> {
        let Some(zone) = zone.filter(|zone| self.setting(c"TimeZone").as_deref() != Some(zone)) else {
            return self.batch(query);
        };
        self.try_setting("TimeZone", &sql::literal(zone), |is_set| {
            if is_set {
                return self.batch(query);
            }
            let mut slot = self.shared.empty_database.lock();
            let empty = slot.take().map_or_else(|| self.open_empty_database(), Ok);
            let empty = slot.insert(empty.context(|| format!("cannot cast in the time zone {zone}"))?);
            empty.batch_in_time_zone(Some(zone), query)
        })
    }

    /// The connection keeps the database open.
    fn open_empty_database(&self) -> Result<Connection> {
        let inherited = INHERITED.iter().filter_map(|name| Some((*name, self.setting(name)?)));
        let own = [(c"threads", "1"), (c"autoinstall_known_extensions", "false"), (c"temp_directory", "")];
        // SAFETY: the configuration, the database and the message are ours. The setter copies its arguments.
        let empty = unsafe {
            let mut config = Owned::new(std::ptr::null_mut(), ffi::duckdb_destroy_config);
            ffi::duckdb_create_config(config.as_mut_ptr());
            for (name, value) in inherited.chain(own.map(|(name, value)| (name, value.to_owned()))) {
                ffi::duckdb_set_config(config.raw(), name.as_ptr(), c_string(&value)?.as_ptr());
            }
            let (mut database, mut message) =
                (Owned::new(std::ptr::null_mut(), ffi::duckdb_close), std::ptr::null_mut());
            if ffi::duckdb_open_ext(std::ptr::null(), database.as_mut_ptr(), config.raw(), &raw mut message)
                != ffi::DuckDBSuccess
            {
                bail!(Unavailable, "{}", owned_text(message));
            }
            Connection::open(database.raw(), Shared::new(self.shared.stage.clone()))?
        };
        table_function::register(&empty, self.shared.stage.clone(), Stage::function())?;
        empty.load_extension("icu")?;
        // Only casts from and to JSON need it, and they then say so.
        let _ = empty.load_extension("json");
        empty.execute("SET enable_external_access = false")?;
        empty.pin_settings(false)?;
        Ok(empty)
    }
}
