//! Reads an [`Outline`] from a catalog's tables. Keys are in a Parquet file, and are left to the caller.

use super::contents::file;
use super::outline::DataFile;
use super::{
    Attached, Definition, FOLDERS, Frozen, FrozenColumn, FrozenSchema, FrozenTable, Item, ItemName, LOCAL_KEYS,
    ORIGINS_TAG, Outline, SortKey,
};
use crate::data::Row;
use crate::error::Result;
use crate::ids::{ColumnId, TableId};
use crate::repo::format::from_json;
use crate::sql;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use xxhash_rust::xxh3::xxh3_64;

type Tables = BTreeMap<TableId, FrozenTable>;
/// By the id of the table or view, and by key.
type Tags = HashMap<(i64, String), String>;

impl Frozen<'_> {
    /// Only for a catalog that was frozen here: it reads tables that `open` has not checked.
    pub fn outline(&self) -> Result<Outline> {
        load(&self.0, "")
    }
}

/// A file below `data_path` gets its relative path, however the catalog names it.
pub(super) fn load(catalog: &Attached, data_path: &str) -> Result<Outline> {
    let mut outline = Outline::default();
    for row in
        catalog.rows("SELECT schema_id, schema_name, path FROM {db}.ducklake_schema WHERE end_snapshot IS NULL")?
    {
        let schema = FrozenSchema { id: row.get(0)?, name: row.get(1)?, path: row.get(2)? };
        outline.schemas.insert(schema.name.to_ascii_lowercase(), schema);
    }
    let mut tags = Tags::new();
    for row in catalog.rows("SELECT object_id, key, value FROM {db}.ducklake_tag WHERE end_snapshot IS NULL")? {
        let key = (row.get(0)?, row.get(1)?);
        tags.extend(row.get::<Option<String>>(2)?.map(|value| (key, value)));
    }
    let mut tables = Tables::new();
    for row in catalog.rows(
        "SELECT table_id, table_uuid::VARCHAR, schema_name, table_name, t.path
         FROM {db}.ducklake_table t JOIN {db}.ducklake_schema s USING (schema_id)
         WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL",
    )? {
        let (id, uuid, schema, name, path) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
        let comment = tags.get(&(row.get(0)?, "comment".into())).cloned();
        tables.insert(id, FrozenTable { id, uuid, schema, name, path, comment, ..FrozenTable::default() });
    }
    load_columns(catalog, &tags, &mut tables)?;
    load_settings(catalog, &mut tables)?;
    load_files(catalog, data_path, &mut tables)?;
    Ok(Outline { tables: tables.into_values().collect(), items: items(catalog, &tags)?, ..outline })
}

fn load_columns(catalog: &Attached, tags: &Tags, tables: &mut Tables) -> Result<()> {
    let mut by_parent = HashMap::<(TableId, Option<ColumnId>), Vec<_>>::new();
    for row in catalog.rows(
        "SELECT table_id, column_id, parent_column, c.end_snapshot IS NULL, first(c.begin_snapshot || ' ' || column_name) OVER life,
             count(DISTINCT column_name) OVER life > 1, column_name, column_type, nulls_allowed, initial_default, tag.value,
             if(default_value <> 'NULL', [default_value, coalesce(default_value_type, ''), coalesce(default_value_dialect, '')], NULL)
         FROM {db}.ducklake_column c
         LEFT JOIN (FROM {db}.ducklake_column_tag WHERE end_snapshot IS NULL) tag USING (table_id, column_id)
         WINDOW life AS (PARTITION BY table_id, column_id ORDER BY c.begin_snapshot ASC, c.end_snapshot ASC
                         ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
         QUALIFY c.end_snapshot IS NOT DISTINCT FROM last(c.end_snapshot) OVER life ORDER BY column_order ASC",
    )? {
        let Some(table) = tables.get_mut(&row.get(0)?) else { continue };
        let (id, parent): (ColumnId, Option<ColumnId>) = (row.get(1)?, row.get(2)?);
        let birth = format!("{:016x}", xxh3_64(format!("{} {id} {}", table.uuid, row.get::<String>(4)?).as_bytes()));
        table.last_column_id = table.last_column_id.max(id);
        if !row.get(3)? {
            table.dropped.insert(birth);
            continue;
        }
        by_parent.entry((table.id, parent)).or_default().push(FrozenColumn {
            id,
            name: row.get(6)?,
            ty: row.get(7)?,
            parts: Vec::new(),
            // DuckLake records an added field as not nullable, and enforces that only for whole columns.
            nullable: parent.is_some() || row.get(8)?,
            initial: row.get(9)?,
            default: row.get::<Option<Vec<String>>>(11)?.and_then(|parts| parts.try_into().ok()),
            comment: row.get(10)?,
            was_renamed: row.get(5)?,
            origins: BTreeSet::from([birth.clone()]),
            birth,
        });
    }
    for table in tables.values_mut() {
        let stored = tags.get(&(table.id.0, ORIGINS_TAG.into())).map(|json| from_json(json.as_bytes()));
        let mut origins: HashMap<ColumnId, Vec<String>> = stored.transpose()?.unwrap_or_default();
        table.columns = nested(None, &mut |parent| {
            let mut columns = by_parent.remove(&(table.id, parent)).unwrap_or_default();
            columns.iter_mut().for_each(|column| column.origins.extend(origins.remove(&column.id).unwrap_or_default()));
            columns
        });
    }
    Ok(())
}

/// `take` gives each list only once, so a damaged catalog cannot make this endless.
fn nested(parent: Option<ColumnId>, take: &mut dyn FnMut(Option<ColumnId>) -> Vec<FrozenColumn>) -> Vec<FrozenColumn> {
    take(parent).into_iter().map(|column| FrozenColumn { parts: nested(Some(column.id), take), ..column }).collect()
}

fn load_settings(catalog: &Attached, tables: &mut Tables) -> Result<()> {
    let mut each = |query: &str, add: fn(&mut FrozenTable, &Row) -> Result<()>| {
        let rows = catalog.rows(query)?;
        rows.iter().try_for_each(|row| tables.get_mut(&row.get(0)?).map_or(Ok(()), |table| add(table, row)))
    };
    each(
        "SELECT table_id, column_id, transform FROM {db}.ducklake_partition_info
         JOIN {db}.ducklake_partition_column USING (partition_id, table_id)
         WHERE end_snapshot IS NULL ORDER BY partition_key_index ASC",
        |table, row| {
            table.partitioning.push((row.get(1)?, row.get(2)?));
            Ok(())
        },
    )?;
    each(
        "SELECT table_id, expression, dialect, sort_direction, null_order FROM {db}.ducklake_sort_info
         JOIN {db}.ducklake_sort_expression USING (sort_id, table_id) WHERE end_snapshot IS NULL ORDER BY sort_key_index ASC",
        |table, row| {
            table.sorting.push(SortKey { expression: row.get(1)?, manner: [row.get(2)?, row.get(3)?, row.get(4)?] });
            Ok(())
        },
    )?;
    each("SELECT scope_id, key, value FROM {db}.ducklake_metadata WHERE scope = 'table'", |table, row| {
        table.options.insert(row.get(1)?, row.get(2)?);
        Ok(())
    })
}

fn load_files(catalog: &Attached, data_path: &str, tables: &mut Tables) -> Result<()> {
    let data_path = sql::literal(data_path);
    let path = |file: &str| {
        format!(
            "CASE WHEN {file}.path_is_relative THEN folder || {file}.path
                  WHEN starts_with({file}.path, {data_path}) THEN substr({file}.path, length({data_path}) + 1)
                  ELSE {file}.path END"
        )
    };
    let from = catalog.sql(&format!(
        "{{db}}.ducklake_data_file f JOIN {FOLDERS} USING (table_id)
         LEFT JOIN (FROM {{db}}.ducklake_delete_file WHERE end_snapshot IS NULL) d USING (data_file_id)"
    ));
    for row in catalog.connection.rows(&format!(
        "SELECT f.table_id, {}, record_count, f.file_size_bytes, {}, delete_count, d.file_size_bytes, data_file_id
         FROM {from} WHERE f.end_snapshot IS NULL ORDER BY data_file_id ASC",
        path("f"),
        path("d")
    ))? {
        let Some(table) = tables.get_mut(&row.get(0)?) else { continue };
        let deletes = row.get::<Option<String>>(4)?.map(|_| file(&row, 4)).transpose()?;
        table.files.push(DataFile { id: row.get(7)?, file: file(&row, 1)?, deletes });
    }
    Ok(())
}

fn items(catalog: &Attached, tags: &Tags) -> Result<BTreeMap<ItemName, Item>> {
    let mut items = BTreeMap::new();
    // The row begins with the schema's name, the item's name and its id.
    let mut add = |kind, row: &Row, definition| -> Result<()> {
        let (schema, name): (Option<String>, String) = (row.get(0)?, row.get(1)?);
        let known =
            ItemName { kind, schema: schema.map(|name| name.to_ascii_lowercase()), name: name.to_ascii_lowercase() };
        items.insert(known, Item { id: row.get(2)?, name, definition });
        Ok(())
    };
    let schemas = "(SELECT schema_id, schema_name FROM {db}.ducklake_schema WHERE end_snapshot IS NULL)";
    for row in catalog.rows(&format!(
        "SELECT schema_name, view_name, view_id, dialect, sql, coalesce(column_aliases, '')
         FROM {{db}}.ducklake_view JOIN {schemas} USING (schema_id) WHERE end_snapshot IS NULL"
    ))? {
        let comment = tags.get(&(row.get(2)?, "comment".into())).cloned();
        add("view", &row, Definition::View { dialect: row.get(3)?, sql: row.get(4)?, aliases: row.get(5)?, comment })?;
    }
    for row in catalog.rows(&format!(
        "SELECT schema_name, macro_name, macro_id FROM {{db}}.ducklake_macro JOIN {schemas} USING (schema_id)
         WHERE end_snapshot IS NULL"
    ))? {
        let id: i64 = row.get(2)?;
        let parts = |table: &str| {
            catalog
                .rows(&format!("SELECT * EXCLUDE macro_id FROM {{db}}.{table} WHERE macro_id = {id} ORDER BY ALL ASC"))
        };
        let (bodies, parameters) = (parts("ducklake_macro_impl")?, parts("ducklake_macro_parameters")?);
        let is_table = bodies.iter().any(|body| body.0.last() == Some(&"table".into()));
        add(if is_table { "table_macro" } else { "macro" }, &row, Definition::Macro { bodies, parameters })?;
    }
    for row in catalog.rows(&format!(
        "SELECT schema_name, key, 0, value FROM {{db}}.ducklake_metadata LEFT JOIN {schemas} ON schema_id = scope_id
         WHERE (scope IS NULL OR scope = 'schema' AND schema_name IS NOT NULL)
           AND key NOT IN ({LOCAL_KEYS}, 'version', 'created_by', 'encrypted')"
    ))? {
        add("option", &row, Definition::Option(row.get(3)?))?;
    }
    Ok(items)
}
