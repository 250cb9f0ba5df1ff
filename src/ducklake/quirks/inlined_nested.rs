//! On Postgres, DuckLake can inline a struct as SQL, and a list of JSON as text, that it cannot read back. Trying to read
//! it invalidates the user's database, so verify and maintenance look first.

use crate::data::{Field, Table, Type};
use crate::ducklake::{Catalog, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::sql;

impl Lake {
    /// Whether the table has such a row.
    pub fn has_unreadable_inlined(&self, connection: &Connection, table: &Table) -> Result<bool> {
        if !matches!(self.catalog, Catalog::Postgres(_)) || !table.fields.iter().any(|field| field.ty.is_nested()) {
            return Ok(false);
        }
        for store in self.inlined_stores(connection, &format!("table_id = {}", table.id))? {
            let rows =
                format!("SELECT 1 FROM {{{store}}} AS stored WHERE CAST(stored AS TEXT) LIKE '%'': CAST(''% AS %'");
            if self.catalog_value(connection, &format!("SELECT EXISTS ({rows})"))? {
                return Ok(true);
            }
            for field in table.fields.iter().filter(|field| has_json_list(field)) {
                if self.fails_to_cast(connection, table, field, &store)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The store has the column under any of the names that it has had.
    fn fails_to_cast(&self, connection: &Connection, table: &Table, field: &Field, store: &str) -> Result<bool> {
        let names = format!(
            "SELECT DISTINCT column_name FROM {{ducklake_column}} WHERE table_id = {} AND column_id = {}",
            table.id, field.id
        );
        let stored = self.columns_of(connection, store)?;
        for name in self.catalog_rows(connection, &names)? {
            let Some(position) = name.get::<String>(0).map(|name| stored.iter().position(|one| *one == name))? else {
                continue;
            };
            let cells = sql::list((0..=position).map(|at| format!("c{at}")));
            let texts = self.catalog_table(&format!("SELECT c{position} AS cell FROM {{{store}}} AS stored({cells})"));
            let unreadable = format!("cell IS NOT NULL AND TRY(CAST(cell AS {})) IS NULL", field.ty);
            if connection.value(&format!("SELECT EXISTS (FROM {texts} WHERE {unreadable})"))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn has_json_list(field: &Field) -> bool {
    matches!(&field.ty, Type::List(element) if **element == Type::Json) || field.children.iter().any(has_json_list)
}
