//! Deletes the files that expiry and merges have left unneeded.

use super::{Done, Run, WORKING, namespaces, ownership};
use crate::error::Result;
use crate::store::Store;
use crate::time::{micros, now_micros};

pub(super) fn step(run: &Run) -> Result<Done> {
    let Run { store, connection, options, .. } = *run;
    if store.lake().is_working_catalog() {
        return Ok(Done::skipped(WORKING));
    }
    let cutoff = now_micros() - micros(options.grace);
    if !store.lake().has_scheduled(connection, cutoff)? {
        return Ok(Done::default());
    }
    if let Some(copy) = ownership::copy_of(connection, store.lake(), &ownership::marker(store, connection)?)? {
        return Ok(Done::skipped(copy));
    }
    let (due, mut bytes) = (store.lake().due_files(connection, cutoff, &borrowed(store)?)?, 0);
    store.lake().each_file(connection, store.tuning().max_pending_bytes, |file| {
        bytes += if due.paths.contains(&file.path) { file.size } else { 0 };
    })?;
    if !options.dry_run {
        store.lake().delete_due(connection, &due)?;
    }
    let spared = due.spared.len();
    let note =
        (spared > 0).then(|| format!("{spared} left in place: outside the data path, or named by another table"));
    Ok(Done { count: due.paths.len() as u64, bytes, notes: note.into_iter().collect() })
}

/// The names of the files that the database's other lakes use, and that must therefore stay.
pub(super) fn borrowed(store: &Store) -> Result<Vec<String>> {
    let own = &store.lake().metadata_schema;
    store.postgres().map_or(Ok(Vec::new()), |postgres| namespaces::borrowed_by_others(postgres, own))
}
