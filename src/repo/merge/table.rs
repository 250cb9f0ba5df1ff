//! What becomes of one table.

use super::alignment::Alignment;
use super::columns::{Aligned, fit_our_files, number, renumber};
use super::rows::RowMerge;
use super::rules::Rule;
use super::settings::{key, settings};
use super::sides::{BASE, Judge, OURS, Side, THEIRS, Trio};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::ColumnId;
use crate::repo::diff::{DATA_CHANGED, compare_tables};
use crate::repo::frozen::{FrozenTable, PrivateLake};
use crate::sql;

pub struct Plan {
    /// As it is to be. Without a uuid it is made anew, in place of ours if we have one.
    pub table: FrozenTable,
    pub rows: Rows,
    /// A query for the conflicts among its rows.
    pub conflicts: Option<String>,
}

pub enum Rows {
    /// It is ours, as it is.
    Untouched,
    /// Only its definition may change.
    Kept,
    /// A query for all of them.
    All(String),
    /// In these of our files, the rows of some groups are replaced. See [`RowMerge`].
    Replaced { result: String, group: Vec<usize>, files: Vec<i64> },
}

pub struct TableMerge<'a> {
    pub connection: &'a Connection,
    pub lakes: [&'a PrivateLake<'a>; 3],
    pub tables: Trio<'a, FrozenTable>,
}

impl TableMerge<'_> {
    /// `None` if the table is not to be there.
    pub fn plan(&self, judge: &mut Judge) -> Result<Option<Plan>> {
        let shown = self.tables.map(|table| table.map(|table| format!("{} rows", table.row_count())));
        let side = match self.tables {
            [_, None, None] | [None, _, None] => OURS,
            [None, None, _] => THEIRS,
            [_, _, None] if self.is_unchanged(OURS)? => THEIRS,
            [_, None, _] if self.is_unchanged(THEIRS)? => OURS,
            [_, None, _] | [_, _, None] => judge.conflict("table_dropped", None, shown),
            [Some(base), _, Some(theirs)] if is_identical(base, theirs) => OURS,
            [base, Some(ours), Some(theirs)] => {
                let is_alike =
                    || compare_tables(Some(ours), Some(theirs)).iter().all(|found| found.change == DATA_CHANGED);
                if base.is_some() || is_alike() && !ours.key.columns.is_empty() {
                    return self.combine(judge, true).map(Some);
                }
                if is_alike() && !self.of_two(OURS, THEIRS)?.differ([BASE, THEIRS])? {
                    return self.combine(judge, false).map(Some);
                }
                judge.conflict("table_added", None, shown)
            }
        };
        Ok(self.tables[side].map(|table| self.take(side, table)))
    }

    fn of_two(&self, old: Side, new: Side) -> Result<Alignment<'_>> {
        Alignment::of_two(self.connection, [self.lakes[old], self.lakes[new]], [self.tables[old], self.tables[new]])
    }

    /// Compaction is no change.
    fn is_unchanged(&self, side: Side) -> Result<bool> {
        let differences = compare_tables(self.tables[BASE], self.tables[side]);
        Ok(differences.iter().all(|found| found.change == DATA_CHANGED)
            && (differences.is_empty() || !self.of_two(BASE, side)?.differ([BASE, THEIRS])?))
    }

    /// One side's table, whole.
    fn take(&self, side: Side, table: &FrozenTable) -> Plan {
        if side == OURS {
            return Plan { table: table.clone(), rows: Rows::Untouched, conflicts: None };
        }
        let (mut copy, mut last) = (FrozenTable { uuid: String::new(), ..table.clone() }, ColumnId(0));
        copy.columns.iter_mut().for_each(|column| renumber(column, &mut last));
        let ids: Vec<_> =
            table.all_columns().iter().zip(copy.all_columns()).map(|(old, new)| (old.id, new.id)).collect();
        let references = copy.key.columns.iter_mut().chain(&mut copy.key.order_by);
        for id in references.chain(copy.partitioning.iter_mut().map(|(id, _)| id)) {
            *id = ids.iter().find(|(old, _)| old == id).map_or(*id, |(_, new)| *new);
        }
        let cells = table
            .columns
            .iter()
            .enumerate()
            .map(|(at, column)| format!("c{at} := TRY({})", sql::identifier(&column.name)));
        let rows = format!("(SELECT struct_pack({}) AS r FROM {})", sql::list(cells), self.lakes[side].path(table));
        Plan { table: copy, rows: Rows::All(rows), conflicts: None }
    }

    /// Both sides have the table.
    fn combine(&self, judge: &mut Judge, merges_rows: bool) -> Result<Plan> {
        let mut alignment = Alignment::new(self.connection, judge, self.lakes, self.tables)?;
        let is_new = !fit_our_files(&alignment.columns);
        if let [Some(base), Some(ours), Some(theirs)] = self.tables
            && is_new
            && is_identical(base, ours)
        {
            return Ok(self.take(THEIRS, theirs));
        }
        let ours = self.tables[OURS].cloned().unwrap_or_default();
        number(&mut alignment.columns, &mut if is_new { ColumnId(0) } else { ours.last_column_id }, is_new);
        let mut table = settings(
            judge,
            &alignment,
            FrozenTable { uuid: if is_new { String::new() } else { ours.uuid.clone() }, ..ours },
        );
        let keys = [OURS, THEIRS].map(|side| key(&alignment, side).map(|(columns, _)| columns));
        // Only a key by which the rows are matched, exactly, is sure to stay unique.
        let matched = alignment.key().into_iter().map(|at| &alignment.columns[at]).filter(|aligned| !aligned.rounds);
        let is_matched = matched.map(|aligned| &aligned.column.id).eq(&table.key.columns);
        let has_new_key = !table.key.columns.is_empty() && (keys[0] != keys[1] || !is_matched);
        alignment.reads_all |= is_new || has_new_key;
        let rules = Rule::in_doubt(&alignment, has_new_key.then_some(&table.key));
        let (mut rows, mut conflicts) = (Rows::Kept, None);
        if merges_rows && (alignment.reads_all || alignment.has_other_files(THEIRS) || !rules.is_empty()) {
            let mut broken = Vec::new();
            alignment.reading(|| {
                let merge = RowMerge::run(&alignment, judge, is_new)?;
                for rule in rules {
                    broken.extend(rule.example(&alignment, &merge.outcome())?.map(|example| (rule, example)));
                }
                conflicts = Some(merge.conflicts(&table.full_name()));
                rows = match is_new {
                    true => Rows::All(format!("(SELECT r FROM {} WHERE is_kept ORDER BY g ASC)", merge.result)),
                    false => Rows::Replaced { result: merge.result, group: merge.group, files: alignment.files(OURS) },
                };
                Ok(())
            })?;
            broken.into_iter().for_each(|(rule, example)| rule.give_way(judge, &mut alignment, &mut table, example));
        }
        table.columns = alignment.columns.iter().map(Aligned::merged).collect();
        Ok(Plan { table, rows, conflicts })
    }
}

fn is_identical(left: &FrozenTable, right: &FrozenTable) -> bool {
    let origins =
        |table: &FrozenTable| table.all_columns().iter().map(|column| column.origins.clone()).collect::<Vec<_>>();
    compare_tables(Some(left), Some(right)).is_empty() && origins(left) == origins(right)
}
