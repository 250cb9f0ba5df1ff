//! Merges what a table has besides columns and rows: its name, key, partitioning, sort order, comment and options.

use super::alignment::Alignment;
use super::columns::Aligned;
use super::sides::{BASE, Judge, OURS, Side, THEIRS};
use crate::ids::ColumnId;
use crate::repo::diff::{key_text, partitioning_text, sorting_text};
use crate::repo::frozen::{FrozenColumn, FrozenTable, SortKey};
use crate::sql;
use std::collections::BTreeSet;

/// What a side's column has become, unless it is dropped.
fn successor<'a>(
    alignment: &'a Alignment,
    side: Side,
    is_it: impl Fn(&FrozenColumn) -> bool,
) -> Option<&'a FrozenColumn> {
    let mut all = alignment.columns.iter().flat_map(Aligned::tree);
    all.find(|aligned| aligned.sides[side].is_some_and(&is_it)).map(|aligned| &aligned.column)
}

/// A side's key and its `order_by`, by the merged columns' ids. `None` if it has lost one of its columns.
pub fn key(alignment: &Alignment, side: Side) -> Option<(Vec<ColumnId>, Option<ColumnId>)> {
    let (key, id) =
        (&alignment.tables[side]?.key, |id: &ColumnId| Some(successor(alignment, side, |own| own.id == *id)?.id));
    Some((key.columns.iter().map(id).collect::<Option<_>>()?, key.order_by.as_ref().and_then(id)))
}

fn partitioning(alignment: &Alignment, side: Side) -> Option<Vec<(ColumnId, String)>> {
    let part = |(id, transform): &(ColumnId, String)| {
        Some((successor(alignment, side, |own| own.id == *id)?.id, transform.clone()))
    };
    alignment.tables[side]?.partitioning.iter().map(part).collect()
}

/// As in DuckLake, only a bare column follows its renaming.
fn sorting(alignment: &Alignment, side: Side) -> Option<Vec<SortKey>> {
    let table = alignment.tables[side]?;
    let follow = |key: &SortKey| {
        let is_named = |own: &&FrozenColumn| own.name == key.expression || sql::identifier(&own.name) == key.expression;
        let Some(own) = table.columns.iter().find(is_named) else { return Some(key.clone()) };
        let name = &successor(alignment, side, |other| other.id == own.id)?.name;
        Some(SortKey { expression: sql::identifier(name), ..key.clone() })
    };
    table.sorting.iter().map(follow).collect()
}

/// Fills in all but the columns.
pub fn settings(judge: &mut Judge, alignment: &Alignment, mut table: FrozenTable) -> FrozenTable {
    /// A setting that names a dropped column gives way.
    fn choose<T: Clone + Default + PartialEq>(
        judge: &mut Judge,
        (alignment, what): (&Alignment, &str),
        of: fn(&Alignment, Side) -> Option<T>,
        text: fn(&FrozenTable) -> Option<String>,
    ) -> (Side, T) {
        let values = [BASE, OURS, THEIRS].map(|side| alignment.tables[side].map(|_| of(alignment, side)));
        let shown = |side: Side| alignment.tables[side].and_then(text);
        let side = judge.choose((what, None), values.clone(), shown);
        let value = values[side].clone().flatten();
        if value.is_none() && values[OURS] != values[THEIRS] {
            judge.conflict(what, None, [BASE, OURS, THEIRS].map(shown));
        }
        (side, value.unwrap_or_default())
    }
    let tables = alignment.tables;
    let name = |alignment: &Alignment, side: Side| Some(alignment.tables[side]?.name.clone());
    let comment = |alignment: &Alignment, side: Side| Some(alignment.tables[side]?.comment.clone());
    table.name = choose(judge, (alignment, "table_name"), name, |table| Some(table.name.clone())).1;
    table.comment = choose(judge, (alignment, "comment"), comment, |table| table.comment.clone()).1;
    (table.key.columns, table.key.order_by) = choose(judge, (alignment, "key"), key, key_text).1;
    table.partitioning = choose(judge, (alignment, "partitioning"), partitioning, partitioning_text).1;
    let (side, mut order) = choose(judge, (alignment, "sort_order"), sorting, sorting_text);
    // The text stays as it was wherever it still names the column.
    for (key, own) in order.iter_mut().zip(tables[side].into_iter().flat_map(|table| &table.sorting)) {
        if key.expression == sql::identifier(&own.expression) {
            key.expression = own.expression.clone();
        }
    }
    table.sorting = order;
    let names: BTreeSet<_> = tables.iter().flatten().flat_map(|table| table.options.keys()).collect();
    let option = |name: &String| {
        let value = |side: Side| tables[side]?.options.get(name).cloned();
        let side = judge.choose(("option", Some(name)), [BASE, OURS, THEIRS].map(|side| Some(value(side))), value);
        Some((name.clone(), value(side)?))
    };
    FrozenTable { options: names.into_iter().filter_map(option).collect(), ..table }
}
