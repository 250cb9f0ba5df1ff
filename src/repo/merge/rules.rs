//! Rules of one side that the other's rows may break. That is a conflict, in which the rule gives way and no row does.

use super::alignment::{Alignment, identity};
use super::sides::{Judge, OURS};
use crate::error::Result;
use crate::ids::ColumnId;
use crate::repo::diff::{key_text, type_text};
use crate::repo::frozen::FrozenTable;
use crate::system_tables::StoredKey;

/// The numbers are positions of columns.
pub enum Rule {
    Key(Vec<usize>),
    NotNull(usize),
    /// A type that is narrower than another side's.
    Type(usize),
}

impl Rule {
    pub fn in_doubt(alignment: &Alignment, new_key: Option<&StoredKey>) -> Vec<Self> {
        let position = |id: &ColumnId| alignment.columns.iter().position(|aligned| aligned.column.id == *id);
        let mut rules = Vec::from_iter(new_key.map(|key| Self::Key(key.columns.iter().filter_map(position).collect())));
        for (at, aligned) in alignment.columns.iter().enumerate() {
            let may_be_null = aligned.sides[OURS..].iter().any(|own| own.is_none_or(|own| own.nullable));
            rules.extend((!aligned.column.nullable && may_be_null).then_some(Self::NotNull(at)));
            rules.extend((aligned.merged().duckdb_type() != aligned.wide_type()).then_some(Self::Type(at)));
        }
        rules
    }

    /// Words for a value among `rows` that breaks the rule, if any does.
    pub fn example(&self, alignment: &Alignment, rows: &str) -> Result<Option<String>> {
        alignment.connection.value(&match self {
            Self::Key(positions) => {
                let cells: Vec<_> = positions.iter().map(|at| format!("r.c{at}")).collect();
                let (key, has_null) = (cells.join(", "), cells.join(" IS NULL OR "));
                format!(
                    "SELECT count(*) || ' rows have ' || row({key})::VARCHAR FROM {rows} GROUP BY {key}
                     HAVING count(*) > 1 OR {has_null} IS NULL LIMIT 1"
                )
            }
            Self::NotNull(at) => format!("SELECT 'a row has NULL' FROM {rows} WHERE r.c{at} IS NULL LIMIT 1"),
            Self::Type(at) => {
                let (narrow, wide) =
                    (alignment.columns[*at].merged().duckdb_type(), alignment.columns[*at].wide_type());
                let back = format!("TRY_CAST(TRY_CAST(r.c{at} AS {narrow}) AS {wide})");
                let values = [format!("r.c{at}"), alignment.columns[*at].trimmed(back)];
                let [before, after] = values.map(|value| identity([(value, wide.clone())].into_iter()));
                format!("SELECT 'a row has ' || r.c{at}::VARCHAR FROM {rows} WHERE {before} <> {after} LIMIT 1")
            }
        })
    }

    pub fn give_way(self, judge: &mut Judge, alignment: &mut Alignment, table: &mut FrozenTable, example: String) {
        let (what, at, texts) = match self {
            Self::Key(_) => ("key", None, alignment.tables.map(|table| table.and_then(key_text))),
            Self::NotNull(at) | Self::Type(at) => {
                let what = if matches!(self, Self::Type(_)) { "column_type" } else { "not_null" };
                (what, Some(at), alignment.columns[at].sides.map(|own| own.map(type_text)))
            }
        };
        judge.conflict(what, at.map(|at| alignment.columns[at].column.name.as_str()), texts);
        judge.explain(example);
        match self {
            Self::Key(_) => table.key = StoredKey::default(),
            Self::NotNull(at) => alignment.columns[at].column.nullable = true,
            Self::Type(at) => alignment.columns[at].widen(),
        }
    }
}
