//! One table on all three sides, read as the same columns, and only from the files that differ.

use super::columns::{Aligned, align, one_sided, settle};
use super::sides::{BASE, Judge, OURS, Side, THEIRS, Trio};
use crate::data::Type;
use crate::error::Result;
use crate::host::Connection;
use crate::ids::ColumnId;
use crate::repo::frozen::{DataFile, FrozenTable, PrivateLake};
use crate::repo::pairing::are_related;
use crate::sql;
use std::collections::HashMap;

pub struct Alignment<'a> {
    pub connection: &'a Connection,
    pub lakes: [&'a PrivateLake<'a>; 3],
    pub tables: Trio<'a, FrozenTable>,
    pub columns: Vec<Aligned<'a>>,
    /// Whether to read the files that all sides have, too.
    pub reads_all: bool,
}

impl<'a> Alignment<'a> {
    pub fn new(
        connection: &'a Connection,
        judge: &mut Judge,
        lakes: [&'a PrivateLake<'a>; 3],
        tables: Trio<'a, FrozenTable>,
    ) -> Result<Self> {
        let by_name =
            tables.map(|table| table.zip(tables[BASE]).is_some_and(|(table, base)| !are_related(base, table)));
        let lists = one_sided(tables.map(|table| table.map_or(&[][..], |table| &table.columns)));
        let columns = align(connection, judge, (lists, by_name), "")?;
        let mut alignment = Self { connection, lakes, tables, columns, reads_all: false };
        alignment.reads_all = !alignment.shares_files();
        let edited = super::dropped::edited(&alignment)?;
        alignment.columns = settle(judge, std::mem::take(&mut alignment.columns), &edited, "")?;
        alignment.reads_all = !alignment.shares_files();
        Ok(alignment)
    }

    /// The table before and after, as the base and as theirs.
    pub fn of_two(
        connection: &'a Connection,
        [old_lake, new_lake]: [&'a PrivateLake<'a>; 2],
        [old, new]: [Option<&'a FrozenTable>; 2],
    ) -> Result<Self> {
        Self::new(connection, &mut Judge::new(THEIRS), [old_lake, old_lake, new_lake], [old, old, new])
    }

    /// Whether a file that all sides have gives the same rows on each. It does not if one side has dropped a column
    /// that the file has, and that column is wanted back.
    fn shares_files(&self) -> bool {
        let is_dropped = |birth: &String| self.tables.iter().flatten().any(|table| table.dropped.contains(birth));
        let reads_alike = |aligned: &Aligned| {
            let is_restored =
                aligned.keeper().is_none() && aligned.sides.iter().flatten().any(|own| is_dropped(&own.birth));
            aligned.reads_alike() && !is_restored
        };
        self.columns.iter().flat_map(Aligned::tree).all(reads_alike)
    }

    /// Whether a side has other files than the base.
    pub fn has_other_files(&self, side: Side) -> bool {
        let [base, own] = [BASE, side].map(|side| self.tables[side].map_or(&[][..], |table| &table.files));
        base != own
    }

    /// The positions of the columns by which rows are matched. Empty if no side has a key that all can be read by.
    pub fn key(&self) -> Vec<usize> {
        let of = |side: Side| -> Option<Vec<usize>> {
            let position = |id: &ColumnId| {
                let is_it = |aligned: &Aligned| aligned.sides[side].is_some_and(|column| column.id == *id);
                self.columns.iter().position(is_it).filter(|position| self.is_common(*position))
            };
            self.tables[side]?.key.columns.iter().map(position).collect()
        };
        let order = if of(OURS) == of(THEIRS) { [OURS, BASE, THEIRS] } else { [BASE, OURS, THEIRS] };
        order.into_iter().filter_map(of).find(|key| !key.is_empty()).unwrap_or_default()
    }

    /// The key, or without one the columns that all sides have.
    pub fn group(&self) -> Vec<usize> {
        let common = || (0..self.columns.len()).filter(|position| self.is_common(*position)).collect();
        Some(self.key()).filter(|key| !key.is_empty()).unwrap_or_else(common)
    }

    /// Whether each side that has the table has the column.
    fn is_common(&self, position: usize) -> bool {
        self.tables.iter().zip(self.columns[position].sides).all(|(table, column)| table.is_none() || column.is_some())
    }

    /// The positions of the columns that these sides all have.
    pub fn columns_of(&self, sides: &[Side]) -> Vec<usize> {
        (0..self.columns.len()).filter(|at| sides.iter().all(|side| self.columns[*at].sides[*side].is_some())).collect()
    }

    /// The ids of a side's data files that are to be read.
    pub fn files(&self, side: Side) -> Vec<i64> {
        let files = self.tables.map(|table| table.map_or(&[][..], |table| &table.files));
        let by_id = files.map(|files| files.iter().map(|file| (file.id, file)).collect::<HashMap<_, _>>());
        let differs = |file: &&DataFile| self.reads_all || by_id.iter().any(|files| files.get(&file.id) != Some(file));
        files[side].iter().filter(differs).map(|file| file.id).collect()
    }

    /// Runs `work`, in which [`Alignment::rows`] leaves out the files that all sides have.
    pub fn reading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.reading_side(BASE, || self.reading_side(OURS, || self.reading_side(THEIRS, work)))
    }

    fn reading_side<T>(&self, side: Side, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.tables[side] {
            Some(table) => self.lakes[side].with_only(table.id, &self.files(side), work),
            None => work(),
        }
    }

    /// A side's rows in SQL. `r` has the cells `c0, c1, ...`, and `g` is the identity of those at `group`.
    pub fn rows(&self, side: Side, group: &[usize]) -> String {
        let from = self.tables[side].map_or("range(0)".into(), |table| {
            let names = sql::list(table.columns.iter().map(|column| format!("x{}", column.id)));
            format!("{} AS stored({names})", self.lakes[side].path(table))
        });
        let cell = |(position, aligned): (usize, &Aligned)| {
            // `TRY` hides DuckLake's statistics, which may be wrong.
            let stored = format!("TRY(x{})", aligned.sides[side].map(|column| column.id).unwrap_or_default());
            match self.tables[side] {
                Some(_) => format!("c{position} := {}", aligned.read(side, &stored)),
                None => format!("c{position} := CAST(NULL AS {})", aligned.wide_type()),
            }
        };
        let cells = sql::list(self.columns.iter().enumerate().map(cell));
        format!("(SELECT {} AS g, r FROM (SELECT struct_pack({cells}) AS r FROM {from}))", self.identity("r", group))
    }

    /// The `g` of each row that `side` has more or less often than `other`, going by the cells at `positions`.
    pub fn changed(&self, [other, side]: [Side; 2], group: &[usize], positions: &[usize]) -> String {
        let (old, new) = (self.rows(other, group), self.rows(side, group));
        format!(
            "(SELECT g FROM (SELECT g, r, -1 AS n FROM {old} UNION ALL SELECT g, r, 1 FROM {new})
              GROUP BY g, {} HAVING sum(n) <> 0)",
            self.identity("r", positions)
        )
    }

    /// Whether two sides have different rows.
    pub fn differ(&self, sides: [Side; 2]) -> Result<bool> {
        let changed = self.changed(sides, &[], &self.columns_of(&sides[1..]));
        self.reading(|| self.connection.value(&format!("SELECT EXISTS {changed}")))
    }

    /// SQL for bytes that stand for some cells of the struct `row`.
    pub fn identity(&self, row: &str, positions: &[usize]) -> String {
        identity(positions.iter().map(|position| (format!("{row}.c{position}"), self.columns[*position].wide_type())))
    }
}

/// SQL for bytes that are equal just if these values are the same. DuckDB's own `=` takes 0.0 for -0.0, and a month for
/// 30 days.
pub fn identity(values: impl Iterator<Item = (String, Type)>) -> String {
    let exact = |(value, ty): (String, Type)| match ty {
        Type::Opaque(_) => {
            format!("encode(variant_typeof(CAST({value} AS VARIANT)) || CAST(CAST({value} AS JSON) AS VARCHAR))")
        }
        Type::Boolean
        | Type::Date
        | Type::Timestamp
        | Type::TimestampTz
        | Type::Uuid
        | Type::Blob
        | Type::Decimal(..) => value,
        ty if ty.is_integer() => value,
        _ => format!("encode(CAST({value} AS VARCHAR))"),
    };
    let parts = sql::list(values.map(|value| format!("{}, 'ASC NULLS FIRST'", exact(value))));
    if parts.is_empty() { "''::BLOB".into() } else { format!("create_sort_key({parts})") }
}
