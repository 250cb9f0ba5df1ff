//! The snapshots that must not expire.

use crate::error::Result;
use crate::ids::SnapshotId;
use crate::locks::Locks;
use crate::ports::{Consumers, Source};

/// Takes the snapshots that are needed out of `ids`, and says for whom.
///
/// `ids` must have been listed first, without the newest. Whoever comes after this check then rests on a later snapshot.
pub fn keep_needed(ids: &mut Vec<SnapshotId>, consumers: &dyn Consumers, locks: &Locks) -> Result<Vec<String>> {
    let of_consumer = consumers.oldest(Source::Lake)?.map(|cursor| SnapshotId(cursor.number()));
    let mut notes = Vec::new();
    for (oldest, who) in [(of_consumer, "a consumer"), (locks.oldest_base()?, "an open commit")] {
        let listed = ids.len();
        ids.retain(|id| oldest.is_none_or(|oldest| *id < oldest));
        notes.extend((ids.len() < listed).then(|| format!("{} spared for {who}", listed - ids.len())));
    }
    Ok(notes)
}
