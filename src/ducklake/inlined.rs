//! Rows and deletes that are kept in the catalog: counting them, moving them to Parquet, and purging the dead ones.

use super::format::OwnColumns;
use super::{Catalog, Lake};
use crate::data::{Batch, Table};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{Lsn, SnapshotId, TableId};
use crate::sql;
use crate::symptom::Symptom;

/// No snapshot has an id this high, so none sees a row that begins here.
pub(super) const NEVER: i64 = 1 << 62;

/// SQL for whether a scanned row is inlined.
pub const IS_INLINED: &str = "starts_with(filename, 'ducklake_inlined_data_')";

/// What one table has inlined.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inlined {
    pub live_rows: u64,
    /// The deleted ones too, which earlier snapshots still read.
    pub rows: u64,
    /// Of rows that are in Parquet. `None` if the table has never had one.
    pub deletes: Option<u64>,
}

impl Inlined {
    pub fn is_empty(&self) -> bool {
        self.rows == 0 && self.deletes.unwrap_or_default() == 0
    }
}

impl Lake {
    pub fn inlined(&self, connection: &Connection, table_id: TableId) -> Result<Inlined> {
        let mut inlined = Inlined::default();
        for store in self.inlined_stores(connection, &format!("table_id = {table_id}"))? {
            let OwnColumns { begin, end, .. } = self.own_columns(connection, &store)?;
            let query =
                format!("SELECT count(*) AS total, count({end}) AS dead FROM {{{store}}} WHERE {begin} < {NEVER}");
            for row in self.catalog_rows(connection, &query)? {
                inlined.rows += row.get::<u64>(0)?;
                inlined.live_rows += row.get::<u64>(0)? - row.get::<u64>(1)?;
            }
        }
        if let Some(store) = self.delete_store(connection, table_id)? {
            inlined.deletes = self.catalog_value(connection, &format!("SELECT count(*) FROM {{{store}}}"))?;
        }
        Ok(inlined)
    }

    /// The catalog's tables of inlined rows. A table gets a new one each time that it is altered.
    pub(super) fn inlined_stores(&self, connection: &Connection, filter: &str) -> Result<Vec<String>> {
        let query = format!("SELECT table_name FROM {{ducklake_inlined_data_tables}} AS store WHERE {filter}");
        self.catalog_rows(connection, &query)?.iter().map(|row| row.get(0)).collect()
    }

    /// The catalog's table of a table's inlined deletes. Nothing lists these.
    pub(super) fn delete_store(&self, connection: &Connection, table_id: TableId) -> Result<Option<String>> {
        let store = format!("ducklake_inlined_delete_{table_id}");
        let exists = if matches!(self.catalog, Catalog::Postgres(_)) {
            let name = sql::literal(&self.postgres_table(&store));
            self.catalog_value(connection, &format!("SELECT to_regclass({name}) IS NOT NULL"))?
        } else {
            let probe = format!("FROM {} LIMIT 0", self.metadata(&store));
            match connection.execute(&probe) {
                Err(cause) if Symptom::NoSuchTable.is_in(&cause) => false,
                outcome => outcome.map(|()| true)?,
            }
        };
        Ok(exists.then_some(store))
    }

    /// One column of a table's live inlined rows.
    pub fn inlined_column(&self, connection: &Connection, table: &Table, position: usize) -> Result<Batch> {
        let rows = super::compaction::renamed(&self.name, table);
        connection.query(&format!("SELECT c{position} FROM {rows} WHERE {IS_INLINED}"))
    }

    /// The ids of the tables, dropped ones too, that have a store.
    pub fn tables_with_stores(&self, connection: &Connection) -> Result<Vec<TableId>> {
        let query = "SELECT DISTINCT table_id FROM {ducklake_inlined_data_tables}";
        self.catalog_rows(connection, query)?.iter().map(|row| row.get(0)).collect()
    }

    /// Deletes the inlined rows that no snapshot from `oldest` on sees, of one table or of all, if a store has at least
    /// `at_least` of them. DuckLake never does. Returns their number.
    pub fn purge_inlined(&self, connection: &Connection, purge: Purge) -> Result<u64> {
        let Purge { table_id, oldest, below_lsn, at_least, dry_run } = purge;
        let also = below_lsn.map(|lsn| format!(" AND lsn < {lsn}")).unwrap_or_default();
        let filter = table_id.map_or("true".into(), |id| format!("table_id = {id}"));
        let mut total = 0;
        for store in self.inlined_stores(connection, &filter)? {
            let end = self.own_columns(connection, &store)?.end;
            let dead = format!("FROM {{{store}}} WHERE {end} <= {oldest}{also}");
            let count: u64 = self.catalog_value(connection, &format!("SELECT count(*) {dead}"))?;
            if count >= at_least.max(1) {
                total += count;
                if !dry_run {
                    self.change_catalog(connection, &format!("DELETE {dead}"))?;
                }
            }
        }
        Ok(total)
    }
}

/// What [`Lake::purge_inlined`] removes.
#[derive(Clone, Copy)]
pub struct Purge {
    pub table_id: Option<TableId>,
    pub oldest: SnapshotId,
    /// For the watermark: only the rows whose LSN is lower.
    pub below_lsn: Option<Lsn>,
    pub at_least: u64,
    pub dry_run: bool,
}

/// Writes a table's inlined rows and deletes to Parquet, in the open transaction. Returns the number of rows.
pub fn flush_inlined(connection: &Connection, attachment: &str, table: &Table) -> Result<u64> {
    let [lake, schema, name] = [attachment, &table.schema, &table.name].map(sql::literal);
    connection.value(&format!(
        "SELECT coalesce(sum(rows_flushed), 0)::BIGINT
         FROM ducklake_flush_inlined_data({lake}, schema_name => {schema}, table_name => {name})"
    ))
}
