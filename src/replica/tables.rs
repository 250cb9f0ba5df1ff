//! The SQL that copies a table into a replica, and that carries the lake's changes over to it.

use super::state::State;
use crate::data::{Table, Type};
use crate::error::{Kind, Result, bail};
use crate::feed::ChangeFeed;
use crate::host::Connection;
use crate::ids::SnapshotId;
use crate::sql;

/// It lasts no longer than the sync's transaction.
const DELTA: &str = "temp.main.__lakefront_delta";

pub fn remove(connection: &Connection, database: &str, table: &Table) -> Result<()> {
    connection.execute(&format!("DROP TABLE IF EXISTS {}", table.path(database)))
}

/// `source` is the lake's table. The index is not unique, since plain SQL may repeat a key. Returns the number of rows.
pub fn copy(connection: &Connection, database: &str, table: &Table, source: &str) -> Result<u64> {
    let (schema, path) = (sql::path(&[database, &table.schema]), table.path(database));
    // To fetch one text from a compressed block, DuckDB unpacks the block's dictionary.
    let storage = |ty: &Type| match ty {
        Type::Varchar | Type::Json | Type::Blob if table.is_keyed() => "USING COMPRESSION uncompressed",
        _ => "",
    };
    let columns = table
        .fields
        .iter()
        .map(|field| format!("{} {} {}", sql::identifier(&field.name), field.ty, storage(&field.ty)));
    let columns = sql::list(columns);
    connection.execute(&format!("CREATE SCHEMA IF NOT EXISTS {schema}; CREATE OR REPLACE TABLE {path} ({columns})"))?;
    // DuckDB searches only an index of one column. For a longer key, the order lets it skip most of the table.
    let order = if table.key.len() > 1 { format!("ORDER BY {}", key_sql(table)) } else { String::new() };
    let row_count = connection.value(&format!("INSERT INTO {path} FROM {source} {order}"))?;
    if table.is_keyed() {
        connection.execute(&index_sql(database, table))?;
    }
    Ok(row_count)
}

fn index_sql(database: &str, table: &Table) -> String {
    format!("CREATE INDEX key_{} ON {} ({})", table.id, table.path(database), key_sql(table))
}

fn key_sql(table: &Table) -> String {
    sql::list(table.key_fields().map(|field| sql::identifier(&field.name)))
}

/// No query reads the whole of an index, so damage in one would lie in wait.
pub fn renew_indexes(connection: &Connection, database: &str) -> Result<()> {
    let tables = State::load(connection, database)?.map(|state| state.tables).unwrap_or_default();
    for table in tables.values().filter(|table| table.is_keyed()) {
        let index = sql::path(&[database, &table.schema, &format!("key_{}", table.id)]);
        match connection.execute(&format!("DROP INDEX IF EXISTS {index}; {}", index_sql(database, table))) {
            // The first sync replaces a table that is missing.
            Err(cause) if cause.kind == Kind::Invalid => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// The rows that came into a table of the lake or left it, as `is_new, c0, c1, ...`.
pub struct Delta<'a> {
    connection: &'a Connection,
    table: &'a Table,
    /// Of the replica's table.
    path: String,
    row_count: u64,
}

impl<'a> Delta<'a> {
    /// Takes the feed's changes in the snapshots `wanted`.
    pub fn gather(
        connection: &'a Connection,
        database: &str,
        table: &'a Table,
        feed: &ChangeFeed,
        wanted: &[SnapshotId],
    ) -> Result<Self> {
        let columns = table.fields.iter().enumerate().map(|(position, field)| format!("c{position} {}", field.ty));
        connection.execute(&format!("CREATE TEMP TABLE {DELTA} (is_new BOOLEAN, {})", sql::list(columns)))?;
        let mut delta = Self { connection, table, path: table.path(database), row_count: 0 };
        let wanted = sql::list(wanted.iter().map(SnapshotId::to_string));
        for window in feed.windows(connection)? {
            feed.check(connection, &window)?;
            delta.row_count += connection.value::<u64>(&format!(
                "INSERT INTO {DELTA} SELECT change_type IN ('insert', 'update_postimage'), {}
                 FROM {} WHERE snapshot_id IN ({wanted})",
                delta.cells(),
                window.numbered(table)
            ))?;
        }
        Ok(delta)
    }

    /// Replaces the rows of every key that changed by those of `source`, the lake's table as `lake_row`.
    pub fn fetch_keys(self, source: &str) -> Result<u64> {
        let (path, same) = (&self.path, self.matching(&self.table.key, "true")?);
        if self.row_count > 0 {
            self.connection.execute(&format!(
                "DELETE FROM {path} AS lake_row USING {DELTA} AS delta WHERE {same};
                 INSERT INTO {path} SELECT lake_row.* FROM {source} SEMI JOIN {DELTA} AS delta ON {same}"
            ))?;
        }
        self.finish()
    }

    /// Adds the new rows and takes away the old ones. A replica's rows have no ids, so of equal rows any one goes.
    pub fn replay(self) -> Result<u64> {
        let (connection, path, cells) = (self.connection, &self.path, self.cells());
        if connection.value::<u64>(&format!("SELECT count(*) FROM {DELTA} WHERE NOT is_new"))? == 0 {
            connection.execute(&format!("INSERT INTO {path} SELECT {cells} FROM {DELTA}"))?;
            return self.finish();
        }
        let all: Vec<_> = (0..self.table.fields.len()).collect();
        let same = self.matching(if self.table.is_keyed() { &self.table.key } else { &all }, "NOT is_new")?;
        let old = format!("(FROM {DELTA} WHERE NOT is_new) AS delta");
        // The rows that may be meant are moved among the new ones, and those that are left over go back.
        connection.execute(&format!(
            "INSERT INTO {DELTA} SELECT true, lake_row.* FROM {path} AS lake_row SEMI JOIN {old} ON {same};
             DELETE FROM {path} AS lake_row USING {old} WHERE {same}"
        ))?;
        let value = sql::list(all.iter().map(|position| self.exact(*position, format!("c{position}"))));
        let expected: i64 = connection.value(&format!("SELECT count(*) - 2 * count_if(NOT is_new) FROM {DELTA}"))?;
        let restored: i64 = connection.value(&format!(
            "INSERT INTO {path} SELECT {cells} FROM {DELTA} QUALIFY is_new
                 AND row_number() OVER (PARTITION BY is_new, {value}) > count_if(NOT is_new) OVER (PARTITION BY {value})"
        ))?;
        if restored != expected {
            bail!(Corrupt, "the lake has deleted rows that the replica does not have");
        }
        self.finish()
    }

    fn finish(self) -> Result<u64> {
        self.connection.execute(&format!("DROP TABLE {DELTA}")).map(|()| self.row_count)
    }

    fn cells(&self) -> String {
        self.table.numbered_columns()
    }

    /// SQL that matches `lake_row` with the rows of `delta` that `filter` selects. Only `=` can use an index or skip
    /// blocks, so it is written wherever no NULL has to be found.
    fn matching(&self, positions: &[usize], filter: &str) -> Result<String> {
        let counts = sql::list(positions.iter().map(|position| format!("count(c{position}) = count(*)")));
        let are_filled: Vec<bool> = self.connection.value(&format!("SELECT [{counts}] FROM {DELTA} WHERE {filter}"))?;
        let compare = |(position, is_filled): (&usize, bool)| {
            let side = |cell| if self.table.key.contains(position) { cell } else { self.exact(*position, cell) };
            let stored = side(format!("lake_row.{}", sql::identifier(&self.table.fields[*position].name)));
            format!(
                "{stored} {} {}",
                if is_filled { "=" } else { "IS NOT DISTINCT FROM" },
                side(format!("delta.c{position}"))
            )
        };
        Ok(positions.iter().zip(are_filled).map(compare).collect::<Vec<_>>().join(" AND "))
    }

    /// Some values are equal and yet differ, as 0.0 and -0.0 do. Their text tells them apart.
    fn exact(&self, position: usize, cell: String) -> String {
        match &self.table.fields[position].ty {
            Type::Float | Type::Double | Type::Interval | Type::TimeTz | Type::Geometry | Type::Opaque(_) => {}
            ty if ty.is_nested() => {}
            _ => return cell,
        }
        format!("{cell}::VARCHAR")
    }
}
