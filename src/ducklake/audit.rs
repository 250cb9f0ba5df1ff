//! Holds what the catalog says of a table's values against the values themselves, read without pruning or statistics.

use super::files::full_path;
use super::quirks::buckets::Bucket;
use super::quirks::statistics::{Leaf, ids, is_less, leaves};
use super::{Lake, Schema};
use crate::data::{Field, Table, Type};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, SnapshotId};
use crate::sql;

/// What the rows of each file turned out to hold. It lasts no longer than the audit.
const FOUND: &str = "temp.main.__lakefront_found";

/// Statistics of one column, or of a part of one, that its values contradict.
#[derive(Clone)]
pub struct WrongStatistics {
    pub column: String,
    /// The id and the path of the file that they are of. `None` if they are of the whole table.
    pub file: Option<(i64, String)>,
    leaf_id: ColumnId,
    hides_null: bool,
}

#[derive(Default)]
pub struct Audit {
    pub statistics: Vec<WrongStatistics>,
    /// The path of each file that has rows of another bucket than its own, with the name of the bucket's column.
    pub misplaced: Vec<(String, String)>,
}

/// What an audit looks at. `rows` is SQL.
pub(super) struct Scope<'a> {
    pub leaves: Vec<Leaf<'a>>,
    pub buckets: Vec<Bucket>,
    pub rows: String,
}

impl Lake {
    /// Reads the whole table. `table` is of `schema`, and that is of `snapshot`.
    pub fn audit(
        &self,
        connection: &Connection,
        attachment: &str,
        (schema, table): (&Schema, &Table),
        snapshot: SnapshotId,
    ) -> Result<Audit> {
        let scope =
            Scope { leaves: leaves(table), buckets: self.buckets(connection, table, snapshot)?, rows: "true".into() };
        self.audit_within(connection, attachment, (schema, table), snapshot, scope)
    }

    pub(super) fn audit_within(
        &self,
        connection: &Connection,
        attachment: &str,
        (schema, table): (&Schema, &Table),
        snapshot: SnapshotId,
        Scope { leaves, buckets, rows }: Scope,
    ) -> Result<Audit> {
        let mut summaries = Vec::new();
        for (position, field) in table.fields.iter().enumerate() {
            summarize(&mut summaries, &leaves, field, &format!("TRY(c{position})"), &|value| value, 0);
        }
        let numbers = buckets.iter().map(|bucket| bucket.number_sql(&format!("TRY(c{})", bucket.position)));
        let numbers = numbers.enumerate().map(|(at, number)| format!("list(DISTINCT {number}) AS buckets{at}"));
        connection.execute(&format!(
            "CREATE OR REPLACE TEMP TABLE {FOUND} AS SELECT replace(filename, '\\', '/') AS found_path, {}
             FROM {} AS stored({}) AT (VERSION => {snapshot}) WHERE {rows} GROUP BY filename",
            sql::list([format!("[{}] AS leaves", sql::list(summaries))].into_iter().chain(numbers)),
            table.path(attachment),
            table.numbered_columns()
        ))?;
        let path = full_path("data", &sql::literal(schema.folder(table)));
        let compare = || {
            let mut audit = Audit::default();
            if !leaves.is_empty() {
                audit.statistics = self.wrong_statistics(connection, table, &leaves, &path)?;
            }
            for (at, bucket) in buckets.iter().enumerate() {
                let files = self.catalog_table(&format!(
                    "SELECT {path} AS full_path, partition_value FROM {{ducklake_data_file}} AS data
                     LEFT JOIN {{ducklake_file_partition_value}} AS place
                     ON place.data_file_id = data.data_file_id AND partition_key_index = {} WHERE data.table_id = {}",
                    bucket.index, table.id
                ));
                for row in connection.rows(&format!(
                    "SELECT DISTINCT full_path FROM (SELECT found_path, unnest(buckets{at}) AS number FROM {FOUND})
                     JOIN {files} ON found_path = replace(full_path, '\\', '/')
                     WHERE number IS NOT NULL AND number::VARCHAR IS DISTINCT FROM partition_value ORDER BY 1 ASC"
                ))? {
                    audit.misplaced.push((row.get(0)?, table.fields[bucket.position].name.clone()));
                }
            }
            Ok(audit)
        };
        let outcome = compare();
        connection.execute(&format!("DROP TABLE {FOUND}")).and(outcome)
    }

    /// `path` is SQL for the path of the file `data`.
    fn wrong_statistics(
        &self,
        connection: &Connection,
        table: &Table,
        leaves: &[Leaf],
        path: &str,
    ) -> Result<Vec<WrongStatistics>> {
        let (id, ids) = (table.id, ids(leaves));
        let of_table = format!(
            "SELECT CAST(NULL AS BIGINT) AS file_id, CAST(NULL AS VARCHAR) AS full_path, column_id, min_value, max_value,
                    CAST(contains_null AS BOOLEAN) AS may_have_null, true AS may_have_value,
                    CAST(contains_nan AS BOOLEAN) AS may_have_nan
             FROM {{ducklake_table_column_stats}} WHERE table_id = {id} AND column_id IN ({ids})"
        );
        // Parquet's writer counts a NULL struct twice among its fields' NULLs. DuckLake prunes by no such count.
        let columns = sql::list(table.fields.iter().map(|field| field.id.to_string()));
        let of_files = format!(
            "SELECT data_file_id AS file_id, {path} AS full_path, column_id, min_value, max_value,
                    null_count > 0 AS may_have_null, value_count > 0 OR column_id NOT IN ({columns}) AS may_have_value,
                    CAST(contains_nan AS BOOLEAN) AS may_have_nan
             FROM {{ducklake_file_column_stats}} JOIN {{ducklake_data_file}} AS data USING (data_file_id, table_id)
             WHERE table_id = {id} AND column_id IN ({ids})"
        );
        let mut wrong = Vec::new();
        for (stated, same_file) in [(of_table, "true"), (of_files, "found_path = replace(full_path, '\\', '/')")] {
            for row in connection.rows(&format!(
                "SELECT column_id, file_id, full_path, coalesce(bool_or(has_null AND NOT may_have_null), false)
                 FROM (SELECT found_path, unnest(leaves, recursive := true) FROM {FOUND})
                 JOIN {} ON leaf_id = column_id AND {same_file}
                 WHERE has_null AND NOT may_have_null OR has_nan AND NOT may_have_nan
                    OR (has_nan OR lo IS NOT NULL) AND NOT may_have_value OR {} OR {}
                 GROUP BY 1, 2, 3 ORDER BY 2 ASC, 1 ASC",
                self.catalog_table(&stated),
                is_less(leaves, "lo", "min_value"),
                is_less(leaves, "max_value", "hi")
            ))? {
                let (leaf_id, file) = (row.get(0)?, row.get::<Option<i64>>(1)?.zip(row.get(2)?));
                let Some(leaf) = leaves.iter().find(|leaf| leaf.field.id == leaf_id) else { continue };
                let column = table.fields[leaf.position].name.clone();
                wrong.push(WrongStatistics { column, file, leaf_id, hides_null: row.get(3)? });
            }
        }
        Ok(wrong)
    }

    /// Makes these statistics of one table say nothing, in one snapshot. Deleted rows, which old snapshots read, were not
    /// seen, so what was seen cannot take their place.
    pub fn void_statistics(
        &self,
        connection: &Connection,
        (schema, table): (&Schema, &Table),
        wrong: &[&WrongStatistics],
    ) -> Result<()> {
        let void = |wrong: &&WrongStatistics| {
            let leaf = format!("table_id = {} AND column_id = {}", table.id, wrong.leaf_id);
            let nulls = if wrong.hides_null { ", contains_null = true" } else { "" };
            let of_table =
                format!("UPDATE {{ducklake_table_column_stats}} SET contains_nan = NULL{nulls} WHERE {leaf};");
            let Some((file_id, _)) = wrong.file else { return of_table };
            format!(
                "{of_table} UPDATE {{ducklake_file_column_stats}}
                 SET min_value = NULL, max_value = NULL, value_count = NULL, null_count = NULL, contains_nan = NULL
                 WHERE {leaf} AND data_file_id = {file_id};"
            )
        };
        let leaf_ids: Vec<_> = wrong.iter().map(|wrong| wrong.leaf_id).collect();
        self.widen_bounds(connection, (schema, table), &leaf_ids, &wrong.iter().map(void).collect::<String>())
    }
}

/// Adds an aggregate for each of `leaves` in `field`. `value` is SQL for the field, inside `depth` lists, and `gather`
/// turns SQL for a list of values in there into SQL for those of the whole row.
fn summarize(
    summaries: &mut Vec<String>,
    leaves: &[Leaf],
    field: &Field,
    value: &str,
    gather: &dyn Fn(String) -> String,
    depth: usize,
) {
    for (at, child) in field.children.iter().enumerate() {
        let list = match field.ty {
            Type::List(_) => value.to_owned(),
            Type::Map(..) => format!("{}({value})", if at == 0 { "map_keys" } else { "map_values" }),
            _ => {
                let part = format!("struct_extract({value}, {})", sql::literal(&child.name));
                summarize(summaries, leaves, child, &part, gather, depth);
                continue;
            }
        };
        let gather = |values| gather(format!("flatten(list_transform({list}, lambda e{depth}: {values}))"));
        summarize(summaries, leaves, child, &format!("e{depth}"), &gather, depth + 1);
    }
    if !leaves.iter().any(|leaf| leaf.field.id == field.id) {
        return;
    }
    let over = |function: &str, cell: &str| match depth {
        0 => format!("{function}({cell})"),
        _ => format!("{function}(list_aggregate({}, '{function}'))", gather(format!("[{cell}]"))),
    };
    let (ordered, has_nan) = match field.ty {
        Type::Float | Type::Double => {
            (format!("CASE WHEN NOT isnan({value}) THEN {value} END"), over("bool_or", &format!("isnan({value})")))
        }
        Type::Varchar | Type::Json => (format!("encode({value})"), "false".into()),
        _ => (value.to_owned(), "false".into()),
    };
    let spelled = |function| match field.ty {
        Type::Varchar | Type::Json => format!("decode({})", over(function, &ordered)),
        _ => format!("{}::VARCHAR", over(function, &ordered)),
    };
    let has_null = if depth == 0 { format!("bool_or({value} IS NULL)") } else { "false".into() };
    let (id, lo, hi) = (field.id, spelled("min"), spelled("max"));
    summaries.push(format!("{{leaf_id: {id}, lo: {lo}, hi: {hi}, has_null: {has_null}, has_nan: {has_nan}}}"));
}
