//! Mends the problems that `verify` finds, where the log or the catalog has what it takes.

use super::rebuild::rebuild;
use super::{Problem, Subject, values, verify};
use crate::ducklake::StoredFile;
use crate::error::{Error, Result};
use crate::host::Connection;
use crate::ids::{Lsn, SnapshotId, TableId};
use crate::storage::Access;
use crate::store::Store;
use std::collections::HashMap;

/// A problem, with what was done or would be, or else why nothing can be.
pub type Mend = (Problem, Result<String, String>);

pub fn repair(store: &Store, connection: &Connection, access: &Access, dry_run: bool) -> Result<Vec<Mend>> {
    if !dry_run {
        store.check_writable()?;
    }
    let problems = verify(store, connection, access)?;
    let is_checked = !problems.iter().any(|problem| matches!(problem.subject, Subject::Unchecked));
    let backed_up = match dry_run || !is_checked {
        true => store.node().backups()?.into_iter().map(|backup| backup.file.path).collect(),
        false => store.session(connection).put_back_lost_files()?,
    };
    let has_backup = |problem: &Problem| problem.kind == "missing_file" && backed_up.contains(&problem.object);
    // By table, the last snapshot that names none of its damaged files.
    let mut bases: HashMap<TableId, SnapshotId> = HashMap::new();
    for problem in problems.iter().filter(|problem| !has_backup(problem)) {
        if let Subject::File(StoredFile { table, begin_snapshot, .. }) = &problem.subject {
            let base = bases.entry(table.id).or_insert(*begin_snapshot);
            *base = (*base).min(*begin_snapshot - 1);
        }
    }
    // Tables go first: they may need entries that are about to be trimmed.
    let rebuilt = |(table_id, base)| {
        let outcome = rebuild(store, connection, table_id, base, dry_run).map_err(|cause| {
            format!("restore the file from a backup, since the table cannot be written anew: {}", cause.redacted())
        });
        (table_id, outcome.map(|()| format!("write the table anew, from snapshot {base} and the WAL")))
    };
    let rebuilt: HashMap<_, _> = bases.into_iter().map(rebuilt).collect();
    let may_trim = rebuilt.values().all(Result::is_ok);
    let mut voided = HashMap::new();
    let mend = |problem: &Problem| match &problem.subject {
        Subject::File(_) if has_backup(problem) => Ok("put the file back from its backup".to_owned()),
        Subject::File(file) => rebuilt[&file.table.id].clone(),
        Subject::DoubleDeletes(file) => {
            let outcome = if dry_run { Ok(()) } else { store.lake().remove_double_deletes(connection, file) };
            outcome.map(|()| "keep one delete of each row".to_owned()).map_err(|cause| cause.redacted())
        }
        Subject::Statistics(table_id, _) => {
            let void =
                || if dry_run { Ok(()) } else { values::void_statistics(store, connection, *table_id, &problems) };
            let outcome = voided.entry(*table_id).or_insert_with(void).clone();
            outcome
                .map(|()| "replace the statistics by ones that rule nothing out".to_owned())
                .map_err(|cause| cause.redacted())
        }
        Subject::Misplaced(table_id) => values::refile(store, connection, *table_id, &problem.object, dry_run)
            .map(|()| "write the file's rows anew, each under its own bucket".to_owned())
            .map_err(|cause| cause.redacted()),
        Subject::Unchecked => Err("make the files reachable, and repeat the repair".to_owned()),
        Subject::Entry(lsn) if !is_checked => {
            give_up(store, connection, *lsn, dry_run).unwrap_or_else(|cause| Err(cause.redacted()))
        }
        Subject::Entry(_) if !may_trim => Err("mend the files first: this would trim the WAL".to_owned()),
        Subject::Entry(lsn) => discard(store, connection, *lsn, dry_run).map_err(|cause: Error| cause.redacted()),
        Subject::Beyond(advice) => Err((*advice).to_owned()),
    };
    let outcomes: Vec<_> = problems.iter().map(mend).collect();
    Ok(problems.into_iter().zip(outcomes).collect())
}

/// As [`discard`], but the WAL stays whole: files that were not seen may have to be written anew from it.
fn give_up(store: &Store, connection: &Connection, lsn: Lsn, dry_run: bool) -> Result<Result<String, String>> {
    const LATER: &str = "repeat the repair once the files can be reached, to trim the WAL";
    if store.position(connection)?.watermark.floor() >= lsn {
        return Ok(Err(format!("it holds up no flush: {LATER}")));
    }
    if !dry_run {
        store.session(connection).flush_past_damaged(lsn)?;
    }
    Ok(Ok(format!("give the entry up as a dead letter. Its rows are lost: write them again, and {LATER}")))
}

/// Trimming the entry makes a feed that had yet to read it fail, and a replica rebuild.
fn discard(store: &Store, connection: &Connection, lsn: Lsn, dry_run: bool) -> Result<String> {
    let position = store.position(connection)?;
    let is_pending = position.watermark.floor() < lsn;
    if !dry_run {
        store.session(connection).flush_past_damaged(lsn)?;
        store.session(connection).force_trim(lsn)?;
    }
    Ok(match is_pending {
        true => "give the entry up as a dead letter, so that later ones flush. Its rows are lost: write them again",
        false => "trim the WAL up to the entry. Its rows are in the lake",
    }
    .to_owned())
}
