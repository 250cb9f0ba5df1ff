//! On Postgres, DuckLake can inline a struct as SQL that it cannot read back. Trying to read it invalidates the user's
//! database, so verify and maintenance look first.

use crate::data::Table;
use crate::ducklake::{Catalog, Lake};
use crate::error::Result;
use crate::host::Connection;

impl Lake {
    /// Whether the table has such a row.
    pub fn has_unreadable_structs(&self, connection: &Connection, table: &Table) -> Result<bool> {
        if !matches!(self.catalog, Catalog::Postgres(_)) || !table.fields.iter().any(|field| field.ty.is_nested()) {
            return Ok(false);
        }
        for store in self.inlined_stores(connection, &format!("table_id = {}", table.id))? {
            let rows =
                format!("SELECT 1 FROM {{{store}}} AS stored WHERE CAST(stored AS TEXT) LIKE '%'': CAST(''% AS %'");
            if self.catalog_value(connection, &format!("SELECT EXISTS ({rows})"))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
