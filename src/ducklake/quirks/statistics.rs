//! A table's least and greatest values, by which DuckDB drops filters, packs values and answers `min` and `max`.
//!
//! DuckLake forgets a column's bounds when a file comes without any, as one that is all NULL does in a table's first
//! commit, and when it meets bounds of another type. It later takes the gap for a column of NULLs, and adopts the bounds
//! of the next file: earlier rows are then lost to filters, and garbled by sorts. The cure is the widest bounds of the
//! type. They are true of every snapshot, and cost no pruning, which goes by each file's own bounds.

use crate::data::{Field, Table, Type};
use crate::ducklake::snapshot::next_file_sql;
use crate::ducklake::{Lake, Schema};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, SnapshotId, TableId};
use crate::sql;

/// The commit message of a snapshot that changed only statistics.
pub(in crate::ducklake) const MEND: &str = "mend statistics";

/// SQL for whether the file of the statistics `part` may have values. See [`may_have_skipped`] for why the count is not enough.
const HAS_VALUES: &str = "(coalesce(part.value_count, 1) > 0 OR part.min_value IS NOT NULL)";

/// A column that is not nested, or an innermost part of one. Only these have statistics.
#[derive(Clone, Copy)]
pub(in crate::ducklake) struct Leaf<'a> {
    /// Of the column that it is, or is part of.
    pub position: usize,
    pub field: &'a Field,
}

/// Those whose bounds DuckLake goes by.
pub(in crate::ducklake) fn leaves(table: &Table) -> Vec<Leaf<'_>> {
    fn add<'a>(leaves: &mut Vec<Leaf<'a>>, position: usize, field: &'a Field) {
        leaves.extend(widest(&field.ty).map(|_| Leaf { position, field }));
        field.children.iter().for_each(|child| add(leaves, position, child));
    }
    let mut leaves = Vec::new();
    table.fields.iter().enumerate().for_each(|(position, field)| add(&mut leaves, position, field));
    leaves
}

/// Bounds that hold for any value of a type. Text has no greatest, and may go without: a number may not.
pub(in crate::ducklake) fn widest(ty: &Type) -> Option<(String, Option<String>)> {
    fn pair(least: impl ToString, greatest: impl ToString) -> Option<(String, Option<String>)> {
        Some((least.to_string(), Some(greatest.to_string())))
    }
    match ty {
        Type::Boolean => pair(0, 1),
        Type::TinyInt => pair(i8::MIN, i8::MAX),
        Type::SmallInt => pair(i16::MIN, i16::MAX),
        Type::Integer => pair(i32::MIN, i32::MAX),
        Type::BigInt => pair(i64::MIN, i64::MAX),
        Type::HugeInt => pair(i128::MIN, i128::MAX),
        Type::UTinyInt => pair(0, u8::MAX),
        Type::USmallInt => pair(0, u16::MAX),
        Type::UInteger => pair(0, u32::MAX),
        Type::UBigInt => pair(0, u64::MAX),
        Type::UHugeInt => pair(0, u128::MAX),
        Type::Float | Type::Double => pair("-inf", "inf"),
        Type::Decimal(width, scale) => {
            let nines = |count: u8| "9".repeat(count.into());
            let greatest = format!("0{}.{}", nines(width.saturating_sub(*scale)), nines(*scale));
            pair(format!("-{greatest}"), greatest)
        }
        Type::Date | Type::Timestamp | Type::TimestampS | Type::TimestampMs | Type::TimestampNs | Type::TimestampTz => {
            pair("-infinity", "infinity")
        }
        Type::Time => pair("00:00:00", "24:00:00"),
        Type::Uuid => pair(uuid::Uuid::nil(), uuid::Uuid::max()),
        Type::Varchar | Type::Json => Some((String::new(), None)),
        _ => None,
    }
}

/// DuckDB's SQL for whether the value spelled `left` is less than that spelled `right`, in a row with a `column_id`.
pub(in crate::ducklake) fn is_less(leaves: &[Leaf], left: &str, right: &str) -> String {
    let case = |leaf: &Leaf| match &leaf.field.ty {
        Type::Varchar | Type::Json => format!("WHEN {} THEN encode({left}) < encode({right}) ", leaf.field.id),
        ty => format!("WHEN {} THEN TRY_CAST({left} AS {ty}) < TRY_CAST({right} AS {ty}) ", leaf.field.id),
    };
    format!("coalesce(CASE column_id {}END, false)", leaves.iter().map(case).collect::<String>())
}

pub(in crate::ducklake) fn ids(leaves: &[Leaf]) -> String {
    sql::list(leaves.iter().map(|leaf| leaf.field.id.to_string()))
}

/// SQL on the catalog for whether DuckLake has forgotten the bounds of one of `leaves`, although it has values.
pub(in crate::ducklake) fn has_forgotten(table_id: TableId, leaves: &[Leaf]) -> String {
    format!(
        "EXISTS (SELECT 1 FROM {{ducklake_table_column_stats}} AS whole
                 WHERE table_id = {table_id} AND column_id IN ({}) AND min_value IS NULL AND max_value IS NULL AND EXISTS (
                     SELECT 1 FROM {{ducklake_file_column_stats}} AS part
                     WHERE part.table_id = {table_id} AND part.column_id = whole.column_id AND {HAS_VALUES}))",
        ids(leaves)
    )
}

/// SQL on the catalog for whether DuckLake may have left a file from above the snapshot `after` out of the table's bounds.
/// Inside a list, Parquet's writer counts some NULLs twice, and a file can then seem to have no values.
pub(in crate::ducklake) fn may_have_skipped(table_id: TableId, after: SnapshotId) -> String {
    format!(
        "EXISTS (SELECT 1 FROM {{ducklake_file_column_stats}}
                 WHERE table_id = {table_id} AND coalesce(value_count, 0) = 0 AND min_value IS NOT NULL
                   AND data_file_id >= {})",
        next_file_sql(after)
    )
}

impl Lake {
    /// The leaves that have bounds for the whole table, other than the widest.
    pub(in crate::ducklake) fn bounded<'a>(&self, connection: &Connection, table: &'a Table) -> Result<Vec<Leaf<'a>>> {
        let query = format!(
            "SELECT column_id, min_value, max_value FROM {{ducklake_table_column_stats}} WHERE table_id = {}",
            table.id
        );
        let (leaves, mut bounded) = (leaves(table), Vec::new());
        for row in self.catalog_rows(connection, &query)? {
            let (id, least, greatest): (ColumnId, Option<String>, _) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let bounds = least.map(|least| (least, greatest));
            bounded.extend(leaves.iter().find(|leaf| leaf.field.id == id && widest(&leaf.field.ty) != bounds));
        }
        Ok(bounded)
    }

    /// The ids of those of `leaves` whose bounds are forgotten, or are not known to hold for each file from `snapshot` on.
    pub(in crate::ducklake) fn unproven_bounds(
        &self,
        connection: &Connection,
        table_id: TableId,
        leaves: &[Leaf],
        snapshot: SnapshotId,
    ) -> Result<Vec<ColumnId>> {
        if leaves.is_empty() {
            return Ok(Vec::new());
        }
        let pairs = self.catalog_table(&format!(
            "SELECT whole.column_id, whole.min_value, whole.max_value, part.min_value AS lo, part.max_value AS hi
             FROM {{ducklake_table_column_stats}} AS whole
             JOIN {{ducklake_file_column_stats}} AS part ON part.table_id = {table_id} AND part.column_id = whole.column_id
             JOIN {{ducklake_data_file}} AS data ON data.data_file_id = part.data_file_id
             WHERE whole.table_id = {table_id} AND whole.column_id IN ({}) AND {HAS_VALUES}
               AND coalesce(data.end_snapshot > {snapshot}, true)",
            ids(leaves)
        ));
        let rows = connection.rows(&format!(
            "SELECT DISTINCT column_id FROM {pairs}
             WHERE min_value IS NULL OR lo IS NULL OR hi IS NULL AND max_value IS NOT NULL OR {} OR {}",
            is_less(leaves, "lo", "min_value"),
            is_less(leaves, "max_value", "hi")
        ))?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// The ids of those of `leaves` whose bounds may leave out inlined rows, which have no statistics to prove them by.
    /// They can if the rows' commit also wrote a file without bounds. A merge of that file leaves only its date.
    pub(in crate::ducklake) fn unproven_by_inlined(
        &self,
        connection: &Connection,
        table_id: TableId,
        leaves: &[Leaf],
    ) -> Result<Vec<ColumnId>> {
        let mut unproven = Vec::new();
        if leaves.is_empty() {
            return Ok(unproven);
        }
        for store in self.inlined_stores(connection, &format!("table_id = {table_id}"))? {
            let query = format!(
                "SELECT DISTINCT part.column_id FROM {{ducklake_data_file}} AS data
                 JOIN {{ducklake_file_column_stats}} AS part ON part.data_file_id = data.data_file_id
                 WHERE data.table_id = {table_id} AND part.table_id = {table_id} AND part.column_id IN ({})
                   AND (part.min_value IS NULL OR data.partial_max IS NOT NULL)
                   AND data.begin_snapshot IN (SELECT inlined.{} FROM {{{store}}} AS inlined)",
                ids(leaves),
                self.own_columns(connection, &store)?.begin
            );
            for row in self.catalog_rows(connection, &query)? {
                unproven.push(row.get(0)?);
            }
        }
        Ok(unproven)
    }

    /// Gives these leaves the widest bounds, after the catalog statements `first`. A leaf that has changed since
    /// `schema` is left alone.
    ///
    /// Each attachment caches statistics by the snapshot's next file id, and writes its copy back when it commits. So this
    /// is a snapshot, which uses up a file id. It also counts a row too many: DuckLake answers `min` and `max` from the
    /// bounds for as long as its count of rows ever inserted equals that of the live ones.
    pub(in crate::ducklake) fn widen_bounds(
        &self,
        connection: &Connection,
        (schema, table): (&Schema, &Table),
        leaf_ids: &[ColumnId],
        first: &str,
    ) -> Result<()> {
        let (id, newest) = (table.id, "FROM {ducklake_snapshot} ORDER BY snapshot_id DESC LIMIT 1");
        let inexact = self.inexact_sql(connection)?;
        let widen = |leaf: &Leaf| {
            let (least, greatest) = widest(&leaf.field.ty).filter(|_| leaf_ids.contains(&leaf.field.id))?;
            Some(format!(
                "UPDATE {{ducklake_table_column_stats}} SET min_value = '{least}', max_value = {}{inexact}
                 WHERE table_id = {id} AND column_id = {column} AND NOT EXISTS (
                     SELECT 1 FROM {{ducklake_column}} WHERE table_id = {id} AND column_id = {column} AND begin_snapshot > {});",
                greatest.map_or("NULL".into(), |greatest| sql::literal(&greatest)),
                schema.snapshot_id,
                column = leaf.field.id,
            ))
        };
        let widened: String = leaves(table).iter().filter_map(widen).collect();
        let statements = format!(
            "INSERT INTO {{ducklake_snapshot}} (snapshot_id, snapshot_time, schema_version, next_catalog_id, next_file_id)
             SELECT snapshot_id + 1, now(), schema_version, next_catalog_id, next_file_id + 1 {newest};
             INSERT INTO {{ducklake_snapshot_changes}} (snapshot_id, author, commit_message)
             SELECT snapshot_id, 'lakefront', '{MEND}' {newest};
             {first} {widened}
             UPDATE {{ducklake_table_stats}} SET record_count = record_count + 1 WHERE table_id = {id}"
        );
        self.change_catalog(connection, &statements)
    }
}
