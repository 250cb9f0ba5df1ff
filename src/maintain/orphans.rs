//! Deletes the Parquet files and the backups that a writer left behind when it died.

use super::{Done, Run, WORKING, cleanup, ownership};
use crate::ducklake::LakeFiles;
use crate::error::Result;
use crate::time::{micros, now_micros, poll};
use std::time::Duration;

const SECOND: i64 = 1_000_000;
/// How long the commits that are under way get to end.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn step(run: &Run) -> Result<Done> {
    let Run { store, connection, options, .. } = *run;
    if store.lake().is_working_catalog() {
        return Ok(Done::skipped(WORKING));
    }
    if let Some(doubt) = ownership::doubt(run)? {
        return Ok(Done::skipped(doubt));
    }
    if !options.dry_run {
        store.session(connection).discard_unrecorded_backups(LakeFiles(store.lake(), connection).owners()?)?;
    }
    // A file's time is known to the second.
    let cutoff = (now_micros() - micros(options.grace)).div_euclid(SECOND) * SECOND + SECOND;
    let find =
        || store.lake().orphans(connection, cutoff, &cleanup::borrowed(store)?, store.tuning().max_pending_bytes);
    let mut orphans = find()?;
    if !orphans.old.is_empty() && !options.dry_run {
        // An open commit's files look like orphans. Those of a commit that begins after the cutoff are too young.
        std::thread::sleep(Duration::from_micros((cutoff + SECOND / 20 - now_micros()).max(0) as u64));
        let newest = store.snapshot(connection)?.id;
        let have_ended = || Ok(store.locks().oldest_base()?.is_none_or(|base| base > newest).then_some(()));
        if poll(PATIENCE, have_ended)?.is_none() {
            return Ok(Done::skipped("a commit is under way, and its files look like orphans"));
        }
        orphans = find()?;
    }
    if let Some(file) = orphans.foreign {
        return Ok(Done::skipped(format!("another lake may share the data path: {file} is of no table of this one")));
    }
    if let Some(file) = orphans.doubtful {
        return Ok(Done::skipped(format!("the catalog may name {file} by another path")));
    }
    if !options.dry_run {
        store.lake().delete_orphans(connection, &orphans.old)?;
    }
    Ok(Done {
        count: orphans.old.len() as u64,
        bytes: orphans.old.iter().map(|file| file.size).sum(),
        notes: Vec::new(),
    })
}
