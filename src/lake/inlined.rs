//! Rows and deletes that are kept in the catalog: counting them, moving them to Parquet, and purging the dead ones.

use super::format::OwnColumns;
use super::{Catalog, Lake};
use crate::data::{Batch, Table};
use crate::error::{Kind, Result, bail};
use crate::host::Connection;
use crate::sql;

/// No snapshot has an id this high, so none sees a row that begins here.
pub(super) const NEVER: i64 = 1 << 62;

/// SQL for whether a scanned row is inlined.
pub(super) const IS_INLINED: &str = "starts_with(filename, 'ducklake_inlined_data_')";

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
    pub fn inlined(&self, connection: &Connection, table_id: i64) -> Result<Inlined> {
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

    fn superseded_stores(&self, connection: &Connection) -> Result<Vec<String>> {
        let newest = "SELECT max(schema_version) FROM {ducklake_inlined_data_tables} WHERE table_id = store.table_id";
        self.inlined_stores(connection, &format!("schema_version < ({newest})"))
    }

    /// The catalog's table of a table's inlined deletes. Nothing lists these.
    pub(super) fn delete_store(&self, connection: &Connection, table_id: i64) -> Result<Option<String>> {
        let store = format!("ducklake_inlined_delete_{table_id}");
        let exists = if matches!(self.catalog, Catalog::Postgres(_)) {
            let name = sql::literal(&self.postgres_table(&store));
            self.catalog_value(connection, &format!("SELECT to_regclass({name}) IS NOT NULL"))?
        } else {
            let probe = format!("FROM {} LIMIT 0", self.metadata(&store));
            match connection.execute(&probe) {
                Err(cause) if cause.message.starts_with("Catalog Error") => false,
                outcome => outcome.map(|()| true)?,
            }
        };
        Ok(exists.then_some(store))
    }

    /// Whether DuckLake has inlined a struct as SQL that it cannot read back. On Postgres, trying invalidates the database.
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

    /// One column of a table's live inlined rows.
    pub fn inlined_column(&self, connection: &Connection, table: &Table, position: usize) -> Result<Batch> {
        let rows = super::compaction::renamed(&self.name, table);
        connection.query(&format!("SELECT c{position} FROM {rows} WHERE {IS_INLINED}"))
    }

    /// Makes DuckLake's flush safe for one table. Call [`Lake::retire_empty_stores`] afterwards.
    ///
    /// After any flush DuckLake drops every superseded store that is empty, which breaks each other process that has the
    /// lake attached. A row that no snapshot sees keeps a store from looking empty.
    ///
    /// It also overlooks a delete file that a rewrite has ended, and adds a second, so old snapshots show rows twice.
    /// The end of the data file says as much as the end of its delete file.
    pub fn prepare_inlined_flush(&self, connection: &Connection, table_id: i64) -> Result<()> {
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

    /// The ids of the tables, dropped ones too, that have a store.
    pub fn tables_with_stores(&self, connection: &Connection) -> Result<Vec<i64>> {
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
    pub table_id: Option<i64>,
    pub oldest: i64,
    /// For the watermark: only the rows whose LSN is lower.
    pub below_lsn: Option<u64>,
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
