//! Finding what is wrong with a lake and its log, and mending what can be mended.

mod files;
mod rebuild;
mod repair;
mod values;

pub use repair::repair;

use crate::data::{Row, Table};
use crate::ducklake::{Schema, StoredFile, WrongStatistics};
use crate::error::{Error, Kind, Result};
use crate::host::Connection;
use crate::ids::{Lsn, TableId};
use crate::storage::Access;
use crate::store::Store;
use crate::system_tables;

pub struct Problem {
    pub kind: &'static str,
    pub object: String,
    pub detail: String,
    subject: Subject,
}

/// What a repair would work on.
enum Subject {
    File(StoredFile),
    DoubleDeletes(StoredFile),
    Entry(Lsn),
    /// The lake could not be looked at.
    Unchecked,
    Statistics(TableId, WrongStatistics),
    /// A file of the table with this id has rows of another bucket.
    Misplaced(TableId),
    /// With what the user can do.
    Beyond(&'static str),
}

/// Looks at the newest snapshot and at every entry that the log still has.
pub fn verify(store: &Store, connection: &Connection, access: &Access) -> Result<Vec<Problem>> {
    check_all(store, connection, access).or_else(|cause| {
        // A damaged entry stops flushes and live reads, so its remedy must not wait for the files.
        let mut problems = check_log(store)?;
        if problems.is_empty() {
            return Err(cause);
        }
        let (object, detail) = (store.lake().data_path.clone(), cause.redacted());
        problems.push(Problem { kind: "unchecked_files", object, detail, subject: Subject::Unchecked });
        Ok(problems)
    })
}

fn check_log(store: &Store) -> Result<Vec<Problem>> {
    let problem = |(lsn, cause): (Lsn, Error)| {
        let (object, detail) = (format!("LSN {lsn}"), cause.message.replace(crate::log::SEE_VERIFY, ""));
        Problem { kind: "damaged_wal_entry", object, detail, subject: Subject::Entry(lsn) }
    };
    Ok(store.log().damaged_entries()?.into_iter().map(problem).collect())
}

fn check_all(store: &Store, connection: &Connection, access: &Access) -> Result<Vec<Problem>> {
    let (lake, schema) = (store.lake(), store.schema(connection)?);
    let files = lake.live_files(connection, &schema)?;
    let mut faults = files::check(connection, &lake.data_path, &files, access)?;
    if !faults.is_empty() {
        // Maintenance may have replaced a file meanwhile, and removed it.
        let still = lake.live_files(connection, &schema)?;
        faults.retain(|(file, ..)| still.iter().any(|live| live.path == file.path));
    }
    let is_readable = |table: &Table| faults.iter().all(|(file, ..)| file.table.id != table.id);
    let mut problems: Vec<_> = faults
        .iter()
        .map(|(file, kind, detail)| Problem {
            kind,
            object: file.path.clone(),
            detail: format!("table {}: {detail}", file.table),
            subject: Subject::File((*file).clone()),
        })
        .collect();
    problems.extend(check_log(store)?);
    problems.extend(check_watermark(store, connection, &schema)?);
    let inlined = lake.tables_with_inlined_deletes(connection, &schema)?;
    problems.extend(stray_deletes(&lake.stray_deletes(connection, &inlined)?, &schema)?);
    let may_double = |file: &&StoredFile| file.deletes_from.is_some() && inlined.contains(&file.table.id);
    for file in files.iter().filter(may_double).filter(|file| file.is_plain && is_readable(&file.table)) {
        if let count @ 1.. = lake.count_double_deletes(connection, file)? {
            let detail = format!("table {}: {count} rows are deleted twice, so other deleted rows show", file.table);
            let subject = Subject::DoubleDeletes(file.clone());
            problems.push(Problem { kind: "double_delete", object: file.path.clone(), detail, subject });
        }
    }
    for table in schema.tables.values().filter(|table| is_readable(table)) {
        problems.extend(values::check(store, connection, table.id)?);
    }
    Ok(problems)
}

fn check_watermark(store: &Store, connection: &Connection, schema: &Schema) -> Result<Option<Problem>> {
    if schema.system_tables.is_empty() {
        return Ok(None);
    }
    let trimmed = store.log().control()?.trimmed;
    let (detail, advice) =
        match system_tables::read_watermark(connection, store.attachment(), store.snapshot(connection)?.id)
            .map(|watermark| watermark.floor())
        {
            Ok(lsn) if lsn >= trimmed => return Ok(None),
            Ok(lsn) => (
                format!("it stands at LSN {lsn}, but the WAL is trimmed up to {trimmed}"),
                "restore the catalog and the WAL from one backup",
            ),
            Err(cause) if cause.kind == Kind::Corrupt => {
                (cause.message, "by plain SQL, leave one row with the right LSN")
            }
            Err(cause) => return Err(cause),
        };
    let object = format!("{}.watermark", system_tables::SCHEMA);
    Ok(Some(Problem { kind: "bad_watermark", object, detail, subject: Subject::Beyond(advice) }))
}

fn stray_deletes(found: &[Row], schema: &Schema) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for row in found {
        let Some(table) = schema.tables.get(&row.get(0)?) else { continue };
        let (file, count): (i64, u64) = (row.get(1)?, row.get(2)?);
        problems.push(Problem {
            kind: "stray_delete",
            object: table.to_string(),
            detail: format!("{count} deletes name data file {file}, which was gone by then, so their rows may be back"),
            subject: Subject::Beyond("repeat the DELETE or UPDATE that raced with a compaction"),
        });
    }
    Ok(problems)
}
