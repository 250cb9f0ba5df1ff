//! Reads a table's rows, and holds its statistics, buckets and key against them.

use super::{Problem, Subject};
use crate::data::Table;
use crate::ducklake::compaction::{ALL_ROWS, can_rewrite};
use crate::ducklake::{DataFile, Doubts, Schema, WrongStatistics};
use crate::error::{Kind, Result, bail};
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::sql;
use crate::store::Store;
use crate::time::retry_conflicts;
use lakefront_core::ports::Lock;

pub(super) fn check(store: &Store, connection: &Connection, table_id: TableId) -> Result<Vec<Problem>> {
    let snapshot = store.snapshot(connection)?;
    let schema = store.session(connection).schema_at(snapshot)?;
    let Some(table) = schema.tables.get(&table_id) else { return Ok(Vec::new()) };
    match read(store, connection, &schema, table, snapshot.id) {
        Err(cause) if matches!(cause.kind, Kind::Invalid | Kind::Corrupt) => Ok(vec![Problem {
            kind: "unreadable_table",
            object: table.to_string(),
            detail: cause.redacted(),
            subject: Subject::Beyond("restore the table from a backup, or from a snapshot that can be read"),
        }]),
        outcome => outcome,
    }
}

fn read(
    store: &Store,
    connection: &Connection,
    schema: &Schema,
    table: &Table,
    snapshot: SnapshotId,
) -> Result<Vec<Problem>> {
    if store.lake().has_unreadable_inlined(connection, table)? {
        bail!(Corrupt, "DuckLake cannot read a nested value that plain SQL inlined in it");
    }
    let audit = store.lake().audit(connection, store.attachment(), (schema, table), snapshot)?;
    let statistics = audit.statistics.into_iter().map(|wrong| {
        let (object, whose) = wrong.file.clone().map_or((table.to_string(), "table"), |(_, path)| (path, "file"));
        let detail = format!(
            "table {table}: column {} has values that the {whose}'s statistics rule out, so plain SQL misreads it",
            wrong.column
        );
        Problem { kind: "wrong_statistics", object, detail, subject: Subject::Statistics(table.id, wrong) }
    });
    let misplaced = audit.misplaced.into_iter().map(|(path, column)| Problem {
        kind: "wrong_bucket",
        object: path,
        detail: format!(
            "table {table}: the file has rows of another bucket of {column}, which plain SQL's filters miss"
        ),
        subject: Subject::Misplaced(table.id),
    });
    Ok(statistics.chain(misplaced).chain(check_key(store, connection, table, snapshot)?).collect())
}

fn check_key(store: &Store, connection: &Connection, table: &Table, snapshot: SnapshotId) -> Result<Option<Problem>> {
    if !table.is_keyed() {
        return Ok(None);
    }
    let key = sql::list(table.key_fields().map(|field| sql::identifier(&field.name)));
    let repeats = connection.rows(&format!(
        "SELECT count(*) OVER (), left(row({key})::VARCHAR, 200), count(*) FROM {}
         GROUP BY {key} HAVING count(*) > 1 ORDER BY 2 LIMIT 1",
        Doubts::of_all(table).source(table, store.attachment(), snapshot)
    ))?;
    let Some(row) = repeats.first() else { return Ok(None) };
    let (keys, value, count): (u64, String, u64) = (row.get(0)?, row.get(1)?, row.get(2)?);
    Ok(Some(Problem {
        kind: "repeated_key",
        object: table.to_string(),
        detail: format!("{keys} values of ({key}) repeat: {count} rows have {value}"),
        subject: Subject::Beyond("only you know which row is right: upsert it, or DELETE the others"),
    }))
}

/// Mends all the wrong statistics of a table that are among `problems`.
pub(super) fn void_statistics(
    store: &Store,
    connection: &Connection,
    table_id: TableId,
    problems: &[Problem],
) -> Result<()> {
    let wrong = problems.iter().filter_map(|problem| match &problem.subject {
        Subject::Statistics(id, wrong) if *id == table_id => Some(wrong),
        _ => None,
    });
    let wrong: Vec<&WrongStatistics> = wrong.collect();
    let _lock = store.locks().wait_for(Lock::Commit)?;
    let schema = store.schema(connection)?;
    schema
        .tables
        .get(&table_id)
        .map_or(Ok(()), |table| store.lake().void_statistics(connection, (&schema, table), &wrong))
}

/// Writes the rows of a file anew, each under its own bucket.
pub(super) fn refile(
    store: &Store,
    connection: &Connection,
    table_id: TableId,
    path: &str,
    dry_run: bool,
) -> Result<()> {
    let lock = (!dry_run).then(|| store.locks().wait_for(Lock::Commit)).transpose()?;
    let files = [DataFile { path: path.to_owned(), ..DataFile::default() }];
    retry_conflicts(|| {
        let position = &store.position(connection)?;
        match position.schema.tables.get(&table_id) {
            Some(table) if !can_rewrite(table) => bail!(Invalid, "rename the column rowid, which hides DuckLake's own"),
            Some(table) if !dry_run => {
                store.rewrite(connection, position, table, (&files, ALL_ROWS), lock.as_ref()).map(drop)
            }
            _ => Ok(()),
        }
    })
}
