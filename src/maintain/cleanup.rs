//! Deletes the files that expiry and merges have left unneeded.

use super::{Done, Run, WORKING, namespaces, ownership};
use crate::error::Result;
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
    let keep = store.postgres().map(|postgres| namespaces::borrowed_by_others(postgres, &store.lake().metadata_schema));
    let keep = keep.transpose()?.unwrap_or_default();
    let (deleted, spared) = store.lake().delete_scheduled(connection, cutoff, &keep, options.dry_run)?;
    let note =
        (spared > 0).then(|| format!("{spared} left in place: outside the data path, or named by another table"));
    Ok(Done { count: deleted.count, bytes: deleted.bytes, notes: note.into_iter().collect() })
}
