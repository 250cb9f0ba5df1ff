//! Committing to a lake so that it survives power loss and a lost reply, and telling a conflict from an unknown outcome.

pub(super) mod retries;

use super::Lake;
use super::catalog::postgres::RIVALS_KEYS;
use super::new_files::{Spare, Watch, is_missing};
use crate::error::{Error, Kind, Result, error};
use crate::fault;
use crate::host::{self, Connection};
use crate::time::{Backoff, WAIT_LIMIT};
use std::sync::atomic::Ordering;
use std::time::Duration;

/// What DuckLake and its catalogs say, in lower case, when they have rolled back because of a rival.
const CONFLICTS: [&str; 8] = [
    "transaction conflict",
    "database is locked",
    "could not serialize",
    "deadlock detected",
    "duplicate key",
    "unique constraint",
    "conflict on ",
    "write-write conflict",
];

/// What DuckLake says when it has failed before it asked the catalog to commit.
const REFUSALS: [&str; 2] = ["Failed to flush changes into DuckLake", "snapshot changes for conflict resolution"];

const UNKNOWN: &str = "the outcome of the commit is unknown";

pub struct Transaction<'a> {
    pub lake: &'a Lake,
    /// The name of the lake or of its twin.
    pub attachment: &'a str,
    /// The snapshot's commit message. Its first word also names the fail points.
    pub message: &'a str,
    /// Where it may write files.
    pub folders: Vec<&'a str>,
    /// It only merges or rewrites files. DuckLake never deletes what that writes, so no spares are made.
    pub compacts: bool,
}

/// Whether DuckLake may carry a commit over the ones that rivals make first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rivals {
    /// If its own check finds no conflict.
    Checked,
    Refused,
}

impl Transaction<'_> {
    /// Runs `work`, syncs and copies the files that it wrote, asks `may_commit`, and commits.
    pub fn run<T>(
        &self,
        connection: &Connection,
        work: impl FnOnce() -> Result<T>,
        may_commit: impl FnOnce(&[Spare]) -> Result<Rivals>,
    ) -> Result<T> {
        self.run_on(connection, None, work, may_commit)
    }

    /// As [`Transaction::run`], for a caller that knows which of the users' tables it changes.
    pub fn run_on<T>(
        &self,
        connection: &Connection,
        table_ids: Option<&[i64]>,
        work: impl FnOnce() -> Result<T>,
        may_commit: impl FnOnce(&[Spare]) -> Result<Rivals>,
    ) -> Result<T> {
        let watch = Watch::start(connection, self.lake, &self.folders)?;
        let collation = connection.global_collation()?;
        connection.execute("BEGIN")?;
        let prepared = host::guard(|| {
            self.lake.sign_for_retries(connection, self.attachment, self.message)?;
            let value = work()?;
            self.point("before_sync")?;
            let local = watch.sync()?;
            let spares = if self.compacts { Vec::new() } else { watch.spares(connection, &local)? };
            let rivals = may_commit(&spares)?;
            connection.pool()?.check_settings()?;
            if connection.global_collation()? != collation {
                return Err(error!(Conflict, "default_collation was changed meanwhile, by which DuckLake skips files"));
            }
            self.point("before_commit")?;
            Ok((value, spares, rivals))
        });
        let (value, spares, rivals) = prepared
            .inspect_err(|_| connection.roll_back())
            .map_err(|cause| self.lake.judge_refusal(connection, classify(cause)))?;
        let commit = || connection.execute("COMMIT").inspect_err(|_| connection.roll_back());
        let outcome = if rivals == Rivals::Refused || retries::is_unrivalled() {
            self.lake.without_retries(connection, table_ids, commit).inspect_err(|_| connection.roll_back())?
        } else {
            commit()
        };
        match outcome.and_then(|()| self.point("after_commit")) {
            Ok(()) => Ok(value),
            Err(cause) => Err(self.recover(connection, &spares, cause)),
        }
    }

    /// DuckLake has deleted the new files by now. They go back unless it is certain that nothing was committed.
    fn recover(&self, connection: &Connection, spares: &[Spare], cause: Error) -> Error {
        if cause.message.contains("Failed to commit DuckLake transaction") {
            self.lake.failed_commits.fetch_add(1, Ordering::SeqCst);
        }
        // What DuckLake does after it has committed can fail in the same words.
        let is_lost =
            |spare: &Spare| self.lake.has_lost(connection, &spare.path, spare.bytes.len() as u64).unwrap_or(true);
        let is_refused = is_conflict(&cause) || REFUSALS.iter().any(|phrase| cause.message.contains(phrase));
        if is_refused && !spares.iter().any(is_lost) {
            let kind = if is_conflict(&cause) { Kind::Conflict } else { Kind::Unavailable };
            return self.lake.judge_refusal(connection, Error { kind, ..cause });
        }
        let put_back = |spare: &Spare| match is_missing(connection, &spare.path)? {
            true => spare.put_back(connection),
            false => Ok(()),
        };
        let outcome = self.point("before_put_back").and_then(|()| spares.iter().try_for_each(put_back));
        let trouble = outcome.err().map(|cause| format!("; nor could its files be put back yet: {cause}"));
        error!(Unavailable, "{UNKNOWN}: check before you repeat it ({cause}{})", trouble.unwrap_or_default())
    }

    fn point(&self, step: &str) -> Result<()> {
        fault::point(&format!("{}.{step}", self.message.split(' ').next().unwrap_or_default()))
    }
}

/// Whether a commit that gave this error may have happened.
pub fn is_unknown(cause: &Error) -> bool {
    cause.message.contains(UNKNOWN)
}

fn is_conflict(cause: &Error) -> bool {
    let message = cause.message.to_lowercase();
    !is_unknown(cause) && CONFLICTS.iter().chain(&RIVALS_KEYS).any(|phrase| message.contains(phrase))
}

fn classify(cause: Error) -> Error {
    if cause.kind != Kind::Invalid && is_conflict(&cause) { Error { kind: Kind::Conflict, ..cause } } else { cause }
}

/// Repeats `attempt` while it meets conflicts, up to the usual limit.
pub fn retry_conflicts<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::new(WAIT_LIMIT, Duration::from_millis(100));
    loop {
        match attempt().map_err(classify) {
            Err(cause) if cause.kind == Kind::Conflict && backoff.pause() => {}
            Err(cause) if cause.kind == Kind::Conflict => {
                let advice = "What is pending stays safe in the WAL. Try again when the other writers leave a gap";
                return Err(error!(Conflict, "every commit for {WAIT_LIMIT:?} met a conflict. {advice} ({cause})"));
            }
            outcome => return outcome,
        }
    }
}

impl Lake {
    /// Whether a snapshot above `after` has deleted from one of these tables, or compacted one. DuckLake lets an inlined
    /// delete pass any of those, and the other way round, and deleted rows then come back.
    pub fn has_moved_rows(&self, connection: &Connection, after: i64, table_ids: &[i64]) -> Result<bool> {
        let ids = table_ids.iter().map(i64::to_string).collect::<Vec<_>>().join("|");
        connection.value(&format!(
            "SELECT count(*) > 0 FROM {} WHERE snapshot_id > {after} AND regexp_matches(changes_made,
                 '(^|,)(inlined_delete|deleted_from_table|merge_adjacent|rewrite_delete):({ids})(,|$)')",
            self.metadata("ducklake_snapshot_changes")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_reply_on_the_last_retry_is_no_conflict() {
        let text = "Exceeded the maximum retry count of 0. Failed to execute query \"COMMIT\": server closed";
        assert!(!is_conflict(&error!(Conflict, "{text}")));
    }

    #[test]
    fn an_unknown_outcome_is_never_retried() {
        let mut attempts = 0;
        let outcome = retry_conflicts(|| {
            attempts += 1;
            Err::<(), _>(error!(Unavailable, "{UNKNOWN} (database is locked)"))
        });
        assert_eq!((outcome.unwrap_err().kind, attempts), (Kind::Unavailable, 1));
    }
}
