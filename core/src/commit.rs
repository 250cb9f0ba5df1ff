//! The one routine by which lakefront commits to a lake, so that the commit survives power loss and a lost reply.

use crate::clock::WAIT_LIMIT;
use crate::error::{Error, Kind, Result, bail, error};
use crate::ids::TableId;
use crate::node::Session;
use crate::ports::{
    Commit, DataFiles, Lake, Lock, Mode, NewFile, Outcome, Position, Rivals, Snapshot, Style, Transaction,
};
use crate::recovery::{has_lost, new_owner};

const SCHEMA_CHANGED: &str = "the lake's schema has changed meanwhile";

impl<L: Lake> Session<'_, L> {
    /// Runs `work` in a transaction on the lake, and commits it. After an error of the kind `Unknown` it may have been
    /// committed, and after any other it has not.
    pub fn commit<T>(&self, commit: Commit<'_, L::Schema>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.commit_files(commit, work).map(|(value, _)| value)
    }

    /// As [`Session::commit`], and also returns the files that it has backed up.
    pub(crate) fn commit_files<T>(
        &self,
        commit: Commit<'_, L::Schema>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Vec<NewFile>)> {
        let (node, base) = (self.node, commit.position.snapshot);
        node.check_writable()?;
        self.lake.check_open()?;
        // The lake finds a conflict only with a snapshot that has not expired.
        let base_lock = node.locks().acquire(Lock::Base(base.id), Mode::Shared, WAIT_LIMIT)?;
        let base_lock =
            base_lock.ok_or_else(|| error!(Unavailable, "cannot register the snapshot that this commit rests on"))?;
        let (owner, mut files) = (&new_owner(&*node.clock), Vec::new());
        let outcome = self.lake.transact(&commit, |transaction| {
            commit.watermark.map_or(Ok(()), |new| transaction.move_watermark(&commit.position.watermark, new))?;
            let value = work()?;
            transaction.sync_files()?;
            // After any error from a commit the lake deletes the new files, even if its catalog has committed.
            files = if commit.style == Style::WithoutBackups { Vec::new() } else { transaction.new_files()? };
            if !files.is_empty() {
                node.shared.backups.add(owner, &files)?;
                self.lake.back_up(owner, &files)?;
            }
            let rivals = self.check_rivals(&commit)?;
            commit.lock.unwrap_or(&base_lock).check()?;
            conclude(transaction.commit(rivals)?, (owner, &files), &self.lake).map(|()| value)
        });
        if outcome.as_ref().is_err_and(|cause| cause.kind == Kind::Unknown) {
            return outcome.map(|value| (value, files));
        }
        if !files.is_empty() {
            // Backups that stay are only a waste of room, until they expire.
            let _ = self.discard_backups(owner);
        }
        // Work fails in many ways on a table that has changed under it.
        outcome.map(|value| (value, files)).map_err(|cause| {
            match self.snapshot().and_then(|now| self.is_outdated(&commit, now)) {
                Ok(true) => error!(Conflict, "{SCHEMA_CHANGED}"),
                _ => cause,
            }
        })
    }

    /// Refuses what the lake's own check for conflicts lets through.
    fn check_rivals(&self, commit: &Commit<'_, L::Schema>) -> Result<Rivals> {
        let (base, now) = (commit.position.snapshot, self.lake.newest()?.snapshot);
        // The transaction has begun by now. So it is on the server from which the work was planned, or this fails.
        self.node.log().check_history(commit.position.history)?;
        if self.is_outdated(commit, now)? {
            bail!(Conflict, "{SCHEMA_CHANGED}");
        }
        if now.id == base.id {
            // So nothing can slip in between this check and the commit.
            return Ok(Rivals::Refused);
        }
        if !commit.tables.is_empty() && !self.lake.moved_tables(base.id, commit.tables)?.is_empty() {
            bail!(Conflict, "another writer has deleted from the table, or compacted it, meanwhile");
        }
        Ok(Rivals::Checked)
    }

    /// Whether the schema has changed in a way that concerns `commit`.
    fn is_outdated(&self, commit: &Commit<'_, L::Schema>, now: Snapshot) -> Result<bool> {
        let tables = [commit.tables, commit.watched].concat();
        if tables.is_empty() {
            return Ok(now.schema_version != commit.position.snapshot.schema_version);
        }
        Ok(!self.altered_tables(commit.position, now, &tables)?.is_empty())
    }

    pub(crate) fn altered_tables(
        &self,
        then: &Position<L::Schema>,
        now: Snapshot,
        tables: &[TableId],
    ) -> Result<Vec<TableId>> {
        if now.schema_version == then.snapshot.schema_version {
            return Ok(Vec::new());
        }
        self.lake.altered_tables(&then.schema, now, tables)
    }
}

/// The end of the routine, for a lake that is only attached. It has no log, so only this process knows of the backups.
pub fn commit_unopened(transaction: &mut dyn Transaction, lake: &dyn DataFiles, owner: &str) -> Result<()> {
    transaction.sync_files()?;
    let files = transaction.new_files()?;
    lake.back_up(owner, &files)?;
    conclude(transaction.commit(Rivals::Checked)?, (owner, &files), lake)
}

/// Puts the new files back unless it is certain that nothing was committed.
fn conclude(outcome: Outcome, (owner, files): (&str, &[NewFile]), lake: &dyn DataFiles) -> Result<()> {
    // What the lake does after it has committed can fail in the same words as a refusal.
    let was_rolled_back = || files.iter().all(|file| matches!(has_lost(lake, file), Ok(false)));
    let cause = match outcome {
        Outcome::Committed => return Ok(()),
        Outcome::Conflict(cause) if was_rolled_back() => return Err(Error { kind: Kind::Conflict, ..cause }),
        Outcome::Refused(cause) if was_rolled_back() => return Err(Error { kind: Kind::Unavailable, ..cause }),
        Outcome::Conflict(cause) | Outcome::Refused(cause) | Outcome::Unknown(cause) => cause,
    };
    let put_back =
        |file: &NewFile| if lake.is_missing(&file.path)? { lake.put_back(owner, file).map(drop) } else { Ok(()) };
    let trouble = files.iter().try_for_each(put_back).err();
    let trouble = trouble.map(|cause| format!("; nor could its files be put back yet: {cause}")).unwrap_or_default();
    bail!(Unknown, "the outcome of the commit is unknown: check before you repeat it ({cause}{trouble})")
}
