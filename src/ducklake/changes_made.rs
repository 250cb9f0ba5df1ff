//! What a snapshot says that it did: the column `changes_made`, as in `inserted_into_table:4,inlined_delete:7`.
//! Nothing else reads or spells it.

use crate::ids::TableId;

/// Something that a snapshot did to a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert,
    InlinedInsert,
    Delete,
    InlinedDelete,
    /// Inlined rows were moved to files.
    InlinedFlush,
    /// Files were merged by DuckLake's own function.
    Merge,
    /// Files were written anew without their deleted rows, by DuckLake's own function.
    Rewrite,
    /// Either of the two, as an older DuckLake named them.
    Compaction,
    Alter,
    Drop,
}

const NAMES: [(Change, &str); 10] = [
    (Change::Insert, "inserted_into_table"),
    (Change::InlinedInsert, "inlined_insert"),
    (Change::Delete, "deleted_from_table"),
    (Change::InlinedDelete, "inlined_delete"),
    (Change::InlinedFlush, "inline_flush"),
    (Change::Merge, "merge_adjacent"),
    (Change::Rewrite, "rewrite_delete"),
    (Change::Compaction, "compacted_table"),
    (Change::Alter, "altered_table"),
    (Change::Drop, "dropped_table"),
];

impl Change {
    pub const INSERTS: &[Self] = &[Self::Insert, Self::InlinedInsert];
    pub const DELETES: &[Self] = &[Self::Delete, Self::InlinedDelete];
    pub const WRITES: &[Self] = &[Self::Insert, Self::InlinedInsert, Self::Delete, Self::InlinedDelete];
    pub const SCHEMA: &[Self] = &[Self::Alter, Self::Drop];
    /// After these, a row is no longer where an earlier snapshot has it.
    pub const MOVES: &[Self] = &[Self::Delete, Self::InlinedDelete, Self::Merge, Self::Rewrite];

    /// As `changes_made` spells it.
    pub fn of(self, table_id: TableId) -> String {
        format!("{}:{table_id}", self.name())
    }

    fn name(self) -> &'static str {
        NAMES.iter().find(|(change, _)| *change == self).map_or("", |(_, name)| name)
    }
}

/// How it spells that a `schema`, `table`, `view`, `scalar_macro` or `table_macro` was made, or got this name.
pub fn created(kind: &str, path: &[&str]) -> String {
    format!("created_{kind}:{}", crate::sql::path(path))
}

/// As [`created`], for one that was dropped.
pub fn dropped(kind: &str, id: i64) -> String {
    format!("dropped_{kind}:{id}")
}

/// Leaves out what is not done to a table by its id.
pub(super) fn parse(changes_made: &str) -> Vec<(Change, TableId)> {
    // Names are quoted, and may hold anything.
    let unquoted: String = changes_made.split('"').step_by(2).collect();
    let change = |text: &str| {
        let (name, id) = text.split_once(':')?;
        Some((NAMES.iter().find(|(_, known)| *known == name)?.0, TableId(id.parse().ok()?)))
    };
    unquoted.split(',').filter_map(change).collect()
}

/// SQL for whether a row's `changes_made` may name this change of the table or, with `None`, any. It is for a search of
/// more snapshots than are worth fetching, and an odd name can make it true wrongly.
pub(super) fn may_name_sql(change: Option<Change>, table_id: TableId) -> String {
    let spelled = change.map_or(format!(":{table_id}"), |change| change.of(table_id));
    format!("(coalesce(changes_made, '') || ',' LIKE '%{spelled},%')")
}

/// As [`may_name_sql`], for this change of any table.
pub(super) fn may_say_sql(change: Change) -> String {
    format!("changes_made LIKE '%{}:%'", change.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_no_change() {
        let changes = r#"created_table:"main"."a"",inlined_delete:1,",inserted_into_table:1,deleted_from_table:11"#;
        assert_eq!(parse(changes), [(Change::Insert, TableId(1)), (Change::Delete, TableId(11))]);
    }

    #[test]
    fn what_is_spelled_reads_back() {
        for (change, _) in NAMES {
            assert_eq!(parse(&change.of(TableId(3))), [(change, TableId(3))]);
        }
    }
}
