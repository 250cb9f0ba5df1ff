//! A table's sort order is SQL, which DuckLake binds in the connection that writes. So it does not find the lake's own
//! macros, and an expression that fails on one value fails the whole write.

use crate::data::Table;
use crate::ducklake::{InternalAttachment, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::sql;

/// Runs `work` so that the lake's macros are found, as they are after `USE`. DuckDB's own functions keep their meaning.
pub fn with_macros<T>(
    connection: &Connection,
    attachment: &str,
    schemas: &[String],
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if schemas.is_empty() {
        return work();
    }
    let path: Vec<_> = schemas.iter().map(|schema| sql::path(&[attachment, schema])).collect();
    connection.with_setting("search_path", &sql::literal(&format!("system.main,{}", path.join(","))), work)
}

impl InternalAttachment {
    /// Runs `work`, which inserts into `tables` without sorting. The order only makes reads faster.
    pub(in crate::ducklake) fn without_sorting<T>(
        &self,
        connection: &Connection,
        lake: &Lake,
        tables: &[&Table],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let outcome =
            tables.iter().try_for_each(|table| self.sort_on_insert(connection, table, false)).and_then(|()| work());
        for table in tables {
            // The outcome stands. If this fails, the table's later files are unsorted too.
            let _ = lake
                .table_option(connection, table.id, "sort_on_insert")
                .and_then(|stored| self.sort_on_insert(connection, table, stored.is_none_or(|is_on| is_on == "true")));
        }
        outcome
    }

    /// `set_option` in a transaction that is rolled back changes this attachment alone.
    fn sort_on_insert(&self, connection: &Connection, table: &Table, is_on: bool) -> Result<()> {
        let [lake, schema, name] = [&self.name, &table.schema, &table.name].map(|name| sql::literal(name));
        let outcome = connection.execute(&format!(
            "BEGIN; CALL ducklake_set_option({lake}, 'sort_on_insert', {is_on}, schema => {schema}, table_name => {name})"
        ));
        connection.roll_back();
        outcome
    }
}
