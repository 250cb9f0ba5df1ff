//! Merges the rows of one table, in SQL.
//!
//! Rows are matched within groups. With a key, a group is a key's rows, of which there should be one. Without, it is the
//! rows that are equal in the columns that all sides have. Those are numbered so that each side's deletes and inserts count.

use super::alignment::Alignment;
use super::sides::{BASE, Judge, OURS, THEIRS};
use crate::error::Result;
use crate::sql;

/// The names of the matched rows' columns, by side.
const ROW: [&str; 3] = ["b", "o", "t"];

pub struct RowMerge<'a> {
    table: &'a Alignment<'a>,
    is_keyed: bool,
    /// The positions of the columns in which a difference from the base is a change of theirs.
    theirs: Vec<usize>,
    /// The positions of the columns that make a group.
    pub group: Vec<usize>,
    /// A table that has a row for each match: its group, each side's row, and what becomes of it.
    matches: String,
    /// A table that has all matches of each group that changes: `g`, `was_ours`, `is_kept`, and the merged row `r`.
    pub result: String,
}

impl<'a> RowMerge<'a> {
    /// It has to run within [`Alignment::reading`]. With `is_whole` the result has every group.
    pub fn run(table: &'a Alignment<'a>, judge: &Judge, is_whole: bool) -> Result<Self> {
        let (winner, lake) = (judge.winner, table.lakes[OURS]);
        let (matches, result) = (lake.scratch_table(), lake.scratch_table());
        let merge = Self {
            table,
            is_keyed: !table.key().is_empty(),
            theirs: table.columns_of(if judge.reverts { &[BASE, THEIRS] } else { &[THEIRS] }),
            group: table.group(),
            matches,
            result,
        };
        let cells = sql::list((0..table.columns.len()).map(|at| format!("c{at} := {}", merge.cell(at, ROW[winner]))));
        let is_changed = merge.differ(["o", "if(is_kept, r, NULL)"], &(0..table.columns.len()).collect::<Vec<_>>());
        table.connection.execute(&format!(
            "CREATE TABLE {matches} AS {};
             CREATE TABLE {result} AS SELECT g, o IS NOT NULL AS was_ours, is_kept, r
             FROM (SELECT g, o, kept IS NOT NULL AS is_kept, struct_pack({cells}) AS r FROM {matches})
             QUALIFY {is_whole} OR bool_or({is_changed}) OVER (PARTITION BY g)",
            merge.judged(&merge.matched(is_whole), ROW[winner]),
            matches = merge.matches,
            result = merge.result,
        ))?;
        Ok(merge)
    }

    /// The columns `g`, `n`, and one for each side, which is NULL if that has no such row.
    fn matched(&self, is_whole: bool) -> String {
        let Self { table, group, .. } = self;
        let all =
            [BASE, OURS, THEIRS].map(|side| format!("SELECT {side} AS side, g, r FROM {}", table.rows(side, group)));
        let theirs = table.changed([BASE, THEIRS], group, &table.columns_of(&[THEIRS]));
        let only = if is_whole { String::new() } else { format!("SEMI JOIN {theirs} USING (g)") };
        // We delete from the top of a group and they from the bottom, and what they insert is numbered apart.
        let number = match self.is_keyed {
            true => "i".into(),
            false => format!(
                "CASE WHEN side <> {THEIRS} THEN i WHEN theirs <= base THEN i + base - theirs WHEN i <= base THEN i ELSE -i END"
            ),
        };
        let [base, ours, theirs] = [BASE, OURS, THEIRS]
            .map(|side| format!("(SELECT g, n, r AS {} FROM numbered WHERE side = {side})", ROW[side]));
        format!(
            "WITH numbered AS MATERIALIZED (
                 SELECT side, g, r, {number} AS n FROM (
                     SELECT *, row_number() OVER (PARTITION BY g, side ORDER BY {} ASC) AS i,
                            count_if(side = {BASE}) OVER (PARTITION BY g) AS base,
                            count_if(side = {THEIRS}) OVER (PARTITION BY g) AS theirs
                     FROM ({}) {only}))
             FROM {base} FULL JOIN {ours} USING (g, n) FULL JOIN {theirs} USING (g, n)",
            table.identity("r", &(0..table.columns.len()).collect::<Vec<_>>()),
            all.join(" UNION ALL "),
        )
    }

    /// Adds `by_cell` for rows that merge cell by cell, `clashes` for a conflict of whole rows, and the row that is `kept`.
    fn judged(&self, matched: &str, winner: &str) -> String {
        if !self.is_keyed {
            // A row stays in its group only if what was changed is a column that its side has added.
            return format!(
                "SELECT *, o IS NOT NULL AND t IS NOT NULL AS by_cell,
                        b IS NOT NULL AND (o IS NULL) <> (t IS NULL) AND if(o IS NULL, {}, {}) AS clashes,
                        CASE WHEN clashes THEN {winner} WHEN b IS NULL THEN coalesce(o, t) WHEN t IS NOT NULL THEN o END AS kept
                 FROM ({matched})",
                self.differ(["b", "t"], &self.theirs),
                self.differ(["b", "o"], &self.table.columns_of(&[OURS])),
            );
        }
        let anywhere = |rows, positions: &[usize]| format!("bool_or({}) OVER same", self.differ(rows, positions));
        // A key that plain SQL has repeated merges as a whole.
        format!(
            "SELECT *, NOT by_cell AND we_changed AND they_changed AND differ AS clashes,
                    CASE WHEN by_cell THEN o WHEN clashes THEN {winner} WHEN we_changed THEN o
                         WHEN they_changed THEN t ELSE o END AS kept
             FROM (SELECT *, {} AS we_changed, {} AS they_changed, {} AS differ,
                          o IS NOT NULL AND t IS NOT NULL AND max(n) OVER same = 1 AS by_cell
                   FROM ({matched}) WINDOW same AS (PARTITION BY g))",
            anywhere(["b", "o"], &self.table.columns_of(&[OURS])),
            anywhere(["b", "t"], &self.theirs),
            anywhere(["o", "t"], &self.table.columns_of(&[OURS, THEIRS])),
        )
    }

    /// SQL for whether one of two rows is missing, or they differ in a cell at `positions`.
    fn differ(&self, [left, right]: [&str; 2], positions: &[usize]) -> String {
        let [left_cells, right_cells] = [left, right].map(|row| self.table.identity(&format!("({row})"), positions));
        format!("(({left} IS NULL) <> ({right} IS NULL) OR {left_cells} <> {right_cells})")
    }

    fn cell(&self, at: usize, winner: &str) -> String {
        match self.table.columns[at].sides {
            [_, None, _] => format!("if(by_cell, t.c{at}, kept.c{at})"),
            [_, _, None] => format!("kept.c{at}"),
            _ => format!(
                "CASE WHEN {} THEN {winner}.c{at} WHEN by_cell AND NOT {} THEN t.c{at} ELSE kept.c{at} END",
                self.cell_clashes(at),
                self.differ(["b", "o"], &[at])
            ),
        }
    }

    fn cell_clashes(&self, at: usize) -> String {
        let all_differ = [["o", "t"], ["b", "o"], ["b", "t"]].map(|rows| self.differ(rows, &[at]));
        format!("by_cell AND {}", all_differ.join(" AND "))
    }

    /// A query for the conflicts, in the columns of [`super::CONFLICT_COLUMNS`].
    pub fn conflicts(&self, table_name: &str) -> String {
        let json = |row: &str, positions: &[usize]| {
            let cell = |at: &usize| format!("{} := {row}.c{at}", sql::identifier(&self.table.columns[*at].column.name));
            let cells = sql::list(positions.iter().map(cell));
            if cells.is_empty() {
                "NULL".into()
            } else {
                format!("if({row} IS NULL, NULL, to_json(struct_pack({cells}))::VARCHAR)")
            }
        };
        let whole = sql::list([BASE, OURS, THEIRS].map(|side| json(ROW[side], &self.table.columns_of(&[side]))));
        let mut kinds = vec![("clashes".to_owned(), format!("['row', NULL, {whole}]"))];
        for at in self.table.columns_of(&[OURS, THEIRS]) {
            let (name, cells) =
                (&self.table.columns[at].column.name, sql::list(ROW.map(|row| format!("{row}.c{at}::VARCHAR"))));
            kinds.push((self.cell_clashes(at), format!("['cell', {}, {cells}]", sql::literal(name))));
        }
        format!(
            "SELECT {}, found[1], key, found[2], found[3], found[4], found[5] FROM (
                 SELECT g, {} AS key, unnest([{}]) AS found FROM (SELECT *, coalesce(o, t, b) AS anyone FROM {} WHERE {})
             ) WHERE found IS NOT NULL ORDER BY g ASC, found ASC",
            sql::literal(table_name),
            json("anyone", &self.group),
            sql::list(kinds.iter().map(|(holds, found)| format!("CASE WHEN {holds} THEN {found} END"))),
            self.matches,
            kinds.iter().map(|(holds, _)| holds.as_str()).collect::<Vec<_>>().join(" OR "),
        )
    }

    /// The rows that the files which are read would hold after the merge, as `r`.
    pub fn outcome(&self) -> String {
        let (ours, result) = (self.table.rows(OURS, &self.group), &self.result);
        format!("(SELECT r FROM {ours} ANTI JOIN {result} USING (g) UNION ALL SELECT r FROM {result} WHERE is_kept)")
    }
}
