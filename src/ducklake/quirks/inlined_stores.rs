//! DuckLake's flush of inlined rows harms the catalog's tables that hold them, its "stores", in two ways.
//!
//! It drops every superseded store that is empty, which breaks each other process that has the lake attached. A row that
//! no snapshot sees keeps a store from looking empty.
//!
//! It also overlooks a delete file that a rewrite has ended, and adds a second, so old snapshots show rows twice. The end
//! of the data file says as much as the end of its delete file, so that one is taken away.

use crate::ducklake::Lake;
use crate::ducklake::format::OwnColumns;
use crate::ducklake::inlined::NEVER;
use crate::error::{Kind, Result, bail};
use crate::host::Connection;
use crate::ids::TableId;
use crate::sql;

impl Lake {
    /// Makes DuckLake's flush safe for one table. Call [`Lake::retire_empty_stores`] afterwards.
    pub fn prepare_inlined_flush(&self, connection: &Connection, table_id: TableId) -> Result<()> {
        let sorts =
            format!("SELECT count(*) FROM {{ducklake_sort_info}} WHERE table_id = {table_id} AND end_snapshot IS NULL");
        if connection.global_collation()?.is_some() && self.catalog_value::<u64>(connection, &sorts)? > 0 {
            bail!(
                Invalid,
                "its rows stay inlined while default_collation is set: DuckLake would sort them by their bytes, find the \
                 deleted ones by the collation, and so delete others"
            );
        }
        let keep = |store: &String| {
            let OwnColumns { row_id, begin, end } = self.own_columns(connection, store)?;
            Ok(format!(
                "INSERT INTO {{{store}}} ({row_id}, {begin}, {end}) SELECT 0, {NEVER}, {NEVER}
                 WHERE NOT EXISTS (SELECT 1 FROM {{{store}}} WHERE {begin} = {NEVER});"
            ))
        };
        let mut statements = self.superseded_stores(connection)?.iter().map(keep).collect::<Result<String>>()?;
        if let Some(store) = self.delete_store(connection, table_id)? {
            statements += &format!(
                "UPDATE {{ducklake_delete_file}} AS deletes SET end_snapshot = NULL FROM {{ducklake_data_file}} AS data
                 WHERE data.data_file_id = deletes.data_file_id AND data.end_snapshot = deletes.end_snapshot
                   AND data.data_file_id IN (SELECT file_id FROM {{{store}}});"
            );
        }
        if statements.is_empty() { Ok(()) } else { self.change_catalog(connection, &statements) }
    }

    /// Takes the superseded stores that are empty off the catalog's list, so that scans stop reading them. They stay in
    /// place for whoever still has the old list.
    pub fn retire_empty_stores(&self, connection: &Connection) -> Result<()> {
        self.superseded_stores(connection)?.iter().try_for_each(|store| {
            // A table of an unknown layout stays listed, and the purge reports it.
            let begin = match self.own_columns(connection, store) {
                Err(cause) if cause.kind == Kind::Invalid => return Ok(()),
                own => own?.begin,
            };
            let is_empty = format!("NOT EXISTS (SELECT 1 FROM {{{store}}} WHERE {begin} < {NEVER})");
            if !self.catalog_value::<bool>(connection, &format!("SELECT {is_empty} AS is_empty"))? {
                return Ok(());
            }
            let name = sql::literal(store);
            let retire = format!(
                "DELETE FROM {{ducklake_inlined_data_tables}} WHERE table_name = {name}; DELETE FROM {{{store}}}"
            );
            self.change_catalog(connection, &retire)
        })
    }

    fn superseded_stores(&self, connection: &Connection) -> Result<Vec<String>> {
        let newest = "SELECT max(schema_version) FROM {ducklake_inlined_data_tables} WHERE table_id = store.table_id";
        self.inlined_stores(connection, &format!("schema_version < ({newest})"))
    }
}
