//! A data file: its row groups, its deleted rows, and the SQL that reads it as the table's present columns.

use super::block::Block;
use super::budget::Charge;
use super::filters::zeros;
use super::{Found, Lookup, Miss, numbers};
use crate::data::{Field, Type};
use crate::ducklake::ListedFile;
use crate::ids::{ColumnId, SnapshotId};
use crate::sql;
use arrow::array::BooleanBufferBuilder;
use arrow::datatypes::Int64Type;
use std::collections::HashMap;
use std::sync::Arc;

pub struct File {
    pub listed: ListedFile,
    pub blocks: Vec<Block>,
    /// For the blocks. `None` until the file has been opened.
    pub charge: Option<Charge>,
    pub deleted: Option<Arc<Deleted>>,
    /// Whether it has just the table's columns, none of them nested. Those are quicker to bind by position.
    pub is_current: bool,
}

pub struct Deleted {
    /// One for each row.
    bits: BooleanBufferBuilder,
    /// The snapshot of the last delete. An earlier one still has some of these rows.
    newest: SnapshotId,
    _charge: Charge,
}

impl Deleted {
    pub fn has(&self, row: u64) -> bool {
        (row as usize) < self.bits.len() && self.bits.get_bit(row as usize)
    }
}

impl File {
    pub fn new(listed: ListedFile) -> Self {
        Self { listed, blocks: Vec::new(), charge: None, deleted: None, is_current: false }
    }

    /// In bytes, without what has a charge of its own.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.listed.path.len() + self.listed.delete_path.as_ref().map_or(0, String::len)
    }

    /// Reads the footer, once.
    pub fn open(&mut self, lookup: &Lookup) -> Found<()> {
        if self.charge.is_some() {
            return Ok(());
        }
        lookup.check_time()?;
        let (path, integer) = (quote(&self.listed.path), lookup.integer().map(|at| lookup.table.fields[at].id));
        let (mut names, mut leaf_count, mut leaf) = (HashMap::new(), 0, None);
        let parts = "field_id, name, num_children IS NULL, duckdb_type, starts_with(name, '_ducklake_internal_')";
        let parts = lookup.connection.rows(&format!("SELECT {parts} FROM parquet_schema({path}) OFFSET 1"))?;
        self.is_current = parts.len() >= lookup.table.fields.len();
        for (place, row) in parts.iter().enumerate() {
            let id: Option<ColumnId> = row.get(0)?;
            names.extend(id.zip(row.get::<Option<String>>(1)?));
            leaf = if id.is_some() && id == integer { Some(leaf_count) } else { leaf };
            leaf_count += usize::from(row.get::<bool>(2)?);
            self.is_current &= match lookup.table.fields.get(place) {
                Some(field) => id == Some(field.id) && row.get::<Option<String>>(3)? == Some(field.ty.to_string()),
                None => row.get(4)?,
            };
        }
        if !lookup.table.fields.iter().all(|field| can_read(field, &names)) {
            return Err(Miss::Declined);
        }
        let (mut blocks, mut end) = (Vec::new(), 0);
        for row in lookup.connection.rows(&format!(
            "SELECT row_group_num_rows, TRY_CAST(stats_min_value AS BIGINT), TRY_CAST(stats_max_value AS BIGINT)
             FROM parquet_metadata({path}) WHERE column_id = {} AND row_group_num_rows > 0 ORDER BY row_group_id",
            leaf.unwrap_or_default()
        ))? {
            let bounds = row.get::<Option<i64>>(1)?.zip(row.get::<Option<i64>>(2)?).filter(|_| leaf.is_some());
            let (rows, bounds) = (end..end + row.get::<u64>(0)?, bounds.map(|(least, greatest)| least..=greatest));
            end = rows.end;
            blocks.push(Block { rows, bounds, filter: None });
        }
        if end != self.listed.rows {
            return Err(Miss::Declined);
        }
        blocks.shrink_to_fit();
        self.charge = Some(lookup.charge(blocks.len() * size_of::<Block>())?);
        self.blocks = blocks;
        Ok(())
    }

    /// `inlined` are the inlined deletes of the whole table.
    pub fn deleted(&mut self, lookup: &Lookup, inlined: &[(i64, u64)]) -> Found<Option<Arc<Deleted>>> {
        let inlined = &inlined[inlined.partition_point(|(id, _)| *id < self.listed.id)..];
        let inlined = &inlined[..inlined.partition_point(|(id, _)| *id == self.listed.id)];
        if self.deleted.is_none() && (self.listed.delete_path.is_some() || !inlined.is_empty()) {
            self.deleted = Some(Arc::new(self.read_deleted(lookup, inlined)?));
        }
        match &self.deleted {
            Some(deleted) if deleted.newest > lookup.position.snapshot.id => Err(Miss::Declined),
            deleted => Ok(deleted.clone()),
        }
    }

    fn read_deleted(&self, lookup: &Lookup, inlined: &[(i64, u64)]) -> Found<Deleted> {
        lookup.check_time()?;
        let row_count = self.listed.rows as usize;
        let _charge = lookup.charge(row_count / 8 + 64 + size_of::<Deleted>())?;
        let (mut bits, mut newest) = (zeros(row_count), 0);
        // DuckLake stops applying deletes at a row that is deleted twice, and a get must agree with other reads.
        let mut delete = |row: usize| match row < row_count && !bits.get_bit(row) {
            true => {
                bits.set_bit(row, true);
                Ok(())
            }
            false => Err(Miss::Declined),
        };
        inlined.iter().try_for_each(|(_, row)| delete(*row as usize))?;
        if let Some(path) = &self.listed.delete_path {
            let found = lookup.connection.query(&format!(
                "SELECT pos, COLUMNS('^_ducklake_internal_snapshot_id$|^pos$') FROM read_parquet({}, hive_partitioning = false)",
                quote(path)
            ))?;
            numbers::<Int64Type>(&found, 0)?.values().iter().try_for_each(|row| delete(*row as usize))?;
            newest = numbers::<Int64Type>(&found, 2).ok().and_then(arrow::compute::max).unwrap_or_default();
        }
        Ok(Deleted { bits, newest: SnapshotId(newest), _charge })
    }

    /// The file in SQL, with the columns `c0, c1, ...`. As in DuckLake, they are found by id, and cast or given their default.
    pub fn source(&self, lookup: &Lookup) -> String {
        let path = quote(&self.listed.path);
        if self.is_current {
            return format!(
                "read_parquet({path}, hive_partitioning = false) AS file({})",
                lookup.table.numbered_columns()
            );
        }
        let fields = lookup.table.fields.iter().enumerate().filter(|(_, field)| !matches!(field.ty, Type::Opaque(_)));
        let columns = sql::list(fields.map(|(at, field)| {
            let initial = field.initial.as_deref().filter(|_| field.children.is_empty());
            let (ty, initial) = (sql::literal(&field.ty.to_string()), initial.map_or("NULL".into(), sql::literal));
            format!("{}: {{name: 'c{at}', type: {ty}, default_value: {initial}}}", field.id)
        }));
        format!("read_parquet({path}, schema = MAP {{{columns}}})")
    }
}

/// Whether [`File::source`] reads a column as DuckLake does, from a file with these names for its fields' ids. It matches
/// the parts of a nested column by name, and casts a default in the host's time zone.
fn can_read(field: &Field, names: &HashMap<ColumnId, String>) -> bool {
    fn has_parts(field: &Field, names: &HashMap<ColumnId, String>) -> bool {
        field.children.iter().all(|part| names.get(&part.id) == Some(&part.name) && has_parts(part, names))
    }
    match names.contains_key(&field.id) {
        true => has_parts(field, names),
        false => field.initial.is_none() || !matches!(field.ty, Type::TimestampTz | Type::TimeTz),
    }
}

fn quote(path: &str) -> String {
    sql::literal(&sql::glob(path))
}
