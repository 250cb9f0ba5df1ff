//! The queries behind `LogStore::latest` and `LogStore::append_alone`, and what their rows mean.

use super::Database;
use super::migrations::{WITH_IDEMPOTENCY, check_format};
use super::store::progress;
use super::tables::LAST_USED;
use crate::data::{Row, row};
use crate::error::{Result, bail, error};
use crate::ids::{ConnectionNumber, Lsn, SnapshotId};
use lakefront_core::ports::{Decided, Findings, Inquiry, Latest, Snapshot, StoredEntry};
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

/// Gets the rows of each query.
pub type Decide<'a> = &'a mut dyn FnMut(Vec<Vec<Row>>) -> Result<Vec<Decided>>;
pub type Decisions = Option<Vec<Option<Lsn>>>;

/// What an entry counts for at least, so that a limit in bytes is one in entries too.
const LEAST_BYTES: u64 = 256;

/// A row for the log, and one for each entry. An entry beyond the limit in bytes comes without them.
static LATEST: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT epoch, CAST(snapshot_id AS BIGINT), CAST(schema_version AS BIGINT), format,
                trimmed <= $1 AND {LAST_USED} >= $1, NULL
         FROM {{p}}control, (SELECT snapshot_id, schema_version {{newest}}) AS newest
         UNION ALL
         SELECT lsn, written_at, NULL, NULL, NULL, CASE WHEN sum(size) OVER (ORDER BY lsn) <= CAST($2 AS BIGINT) THEN entry END
         FROM (SELECT * FROM {{p}}wal WHERE lsn > $1 ORDER BY lsn LIMIT $3) AS later"
    )
});
const PRODUCER: &str = "SELECT sequence, lsn FROM {p}producers WHERE name = $1";
const KEY: &str = "SELECT lsn FROM {p}idempotency WHERE name = $1 AND expires_at > {now}";

/// The statement that stores a producer or a key ends with this.
pub const PRODUCER_AGAIN: &str = "ON CONFLICT (name) DO UPDATE SET sequence = excluded.sequence, lsn = excluded.lsn";
pub const KEY_AGAIN: &str = "ON CONFLICT (name) DO UPDATE SET lsn = excluded.lsn, expires_at = excluded.expires_at";

fn most_entries(max_bytes: u64) -> u64 {
    max_bytes / LEAST_BYTES + 1
}

fn latest(rows: Vec<Row>, max_bytes: u64) -> Result<Latest> {
    let (heads, rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.get::<i64>(3).is_ok());
    let head = heads.first().ok_or_else(|| error!(Corrupt, "the WAL's control row is gone"))?;
    check_format(head.get(3)?)?;
    let snapshot = head.get::<Option<SnapshotId>>(1)?.zip(head.get(2)?);
    let is_all = head.get(4)? && (rows.len() as u64) < most_entries(max_bytes);
    let entry = |mut row: Row| {
        Some(StoredEntry { lsn: row.get(0).ok()?, written_at: row.get(1).ok()?, bytes: row.take(5).ok()? })
    };
    let mut entries = rows.into_iter().map(entry).collect::<Option<Vec<_>>>().filter(|_| is_all);
    entries.iter_mut().for_each(|entries| entries.sort_by_key(|entry| entry.lsn));
    Ok(Latest {
        epoch: head.get(0)?,
        snapshot: snapshot.map(|(id, schema_version)| Snapshot { id, schema_version }),
        entries,
    })
}

impl Database {
    pub(super) fn read_latest(&self, after: Lsn, max_bytes: u64) -> Result<Latest> {
        latest(self.rows(&LATEST, row![after, max_bytes, most_entries(max_bytes)])?, max_bytes)
    }

    pub(super) fn inquire_and_append(
        &self,
        connection: ConnectionNumber,
        Inquiry { after, max_bytes, producers, keys, patience }: &Inquiry,
        decide: &mut dyn FnMut(Findings) -> Vec<Decided>,
    ) -> Result<Decisions> {
        let mut reads = vec![(LATEST.as_str(), row![*after, *max_bytes, most_entries(*max_bytes)])];
        reads.extend(producers.iter().map(|name| (PRODUCER, row![name])));
        reads.extend(keys.iter().map(|name| (KEY, row![name])));
        self.0.append_alone(connection, *patience, &reads, &mut |results| {
            let mut results = results.into_iter();
            let latest = latest(results.next().unwrap_or_default(), *max_bytes)?;
            let mut found = |names: &[String]| -> Vec<_> {
                names
                    .iter()
                    .zip(&mut results)
                    .filter_map(|(name, mut rows)| Some((name.clone(), rows.pop()?)))
                    .collect()
            };
            let producers = found(producers).into_iter().map(|(name, row)| Ok((name, progress(&row)?)));
            let keys = found(keys).into_iter().map(|(name, row)| Ok((name, row.get(0)?)));
            Ok(decide(Findings {
                latest,
                producers: producers.collect::<Result<_>>()?,
                keys: keys.collect::<Result<_>>()?,
            }))
        })
    }

    /// The migration that makes their table can wait, and so may not have run.
    pub(super) fn has_idempotency_keys(&self) -> Result<bool> {
        let has_them = self.is_known_to_have_idempotency_keys() || self.0.revision()? >= WITH_IDEMPOTENCY;
        self.1.store(has_them, Ordering::Relaxed);
        Ok(has_them)
    }

    pub fn is_known_to_have_idempotency_keys(&self) -> bool {
        self.1.load(Ordering::Relaxed)
    }

    pub fn check_takes_idempotency_keys(&self) -> Result<()> {
        if !self.has_idempotency_keys()? {
            bail!(Unavailable, "nothing was written: idempotency_key {NEEDS_MIGRATION}");
        }
        Ok(())
    }

    /// Whether a release that ignores `order_by` can no longer have the lake open.
    pub fn check_takes_order_by(&self) -> Result<()> {
        if self.format()? < 2 {
            bail!(Unavailable, "order_by {NEEDS_MIGRATION}");
        }
        Ok(())
    }
}

pub(super) const NEEDS_MIGRATION: &str = "needs the WAL to be migrated from an earlier release's format. Close the lake everywhere, \
                               and open it as the owner of the WAL's tables";
