//! The one routine by which lakefront commits to a lake, so that the commit survives power loss and a lost reply.

use crate::clock::{WAIT_LIMIT, unique_name};
use crate::error::{Error, Kind, Result, bail, error};
use crate::node::Session;
use crate::ports::{Commit, DataFiles, FileCopy, Lake, Lock, Mode, Outcome, Rivals, Style, Transaction};
use crate::recovery::has_lost;

const SCHEMA_CHANGED: &str = "the lake's schema has changed meanwhile";

impl<L: Lake> Session<'_, L> {
    /// Runs `work` in a transaction on the lake, and commits it. After an error of the kind `Unknown` it may have been
    /// committed, and after any other it has not.
    pub fn commit<T>(&self, commit: Commit<'_, L::Schema>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (node, base) = (self.node, commit.position.snapshot);
        node.check_writable()?;
        self.lake.check_open()?;
        // The lake finds a conflict only with a snapshot that has not expired.
        let base_lock = node.locks().acquire(Lock::Base(base.id), Mode::Shared, WAIT_LIMIT)?;
        let base_lock =
            base_lock.ok_or_else(|| error!(Unavailable, "cannot register the snapshot that this commit rests on"))?;
        let mut owner = None;
        let outcome = self.lake.transact(&commit, |transaction| {
            commit.watermark.map_or(Ok(()), |new| transaction.move_watermark(&commit.position.watermark, new))?;
            let value = work()?;
            transaction.sync_files()?;
            // After any error from a commit the lake deletes the new files, even if its catalog has committed.
            let copies = if commit.style == Style::WithoutBackups { Vec::new() } else { transaction.copy_files()? };
            for copy in &copies {
                node.shared.backups.keep(owner.get_or_insert_with(|| unique_name(&*node.clock)), copy)?;
            }
            let rivals = self.check_rivals(&commit)?;
            commit.lock.unwrap_or(&base_lock).check()?;
            conclude(transaction.commit(rivals)?, &copies, &self.lake).map(|()| value)
        });
        if outcome.as_ref().is_err_and(|cause| cause.kind == Kind::Unknown) {
            return outcome;
        }
        // Backups that stay are only a waste of room, until they expire.
        let _ = owner.map(|owner| node.shared.backups.forget(&owner));
        // Work fails in many ways on a table that has changed under it.
        outcome.map_err(|cause| match self.snapshot() {
            Ok(now) if now.schema_version != base.schema_version => error!(Conflict, "{SCHEMA_CHANGED}"),
            _ => cause,
        })
    }

    /// Refuses what the lake's own check for conflicts lets through.
    fn check_rivals(&self, commit: &Commit<'_, L::Schema>) -> Result<Rivals> {
        let (base, now) = (commit.position.snapshot, self.lake.newest()?.snapshot);
        // The transaction has begun by now. So it is on the server from which the work was planned, or this fails.
        self.node.log().check_history(commit.position.history)?;
        if now.schema_version != base.schema_version {
            bail!(Conflict, "{SCHEMA_CHANGED}");
        }
        if now.id == base.id {
            // So nothing can slip in between this check and the commit.
            return Ok(Rivals::Refused);
        }
        if !commit.tables.is_empty() && self.lake.has_moved_rows(base.id, commit.tables)? {
            bail!(Conflict, "another writer has deleted from the table, or compacted it, meanwhile");
        }
        Ok(Rivals::Checked)
    }
}

/// The end of the routine, for a lake that is only attached. It has no log, so the copies stay in this process alone.
pub fn commit_unopened(transaction: &mut dyn Transaction, files: &dyn DataFiles) -> Result<()> {
    transaction.sync_files()?;
    let copies = transaction.copy_files()?;
    conclude(transaction.commit(Rivals::Checked)?, &copies, files)
}

/// Puts the new files back unless it is certain that nothing was committed.
fn conclude(outcome: Outcome, copies: &[FileCopy], files: &dyn DataFiles) -> Result<()> {
    // What the lake does after it has committed can fail in the same words as a refusal.
    let was_rolled_back =
        || copies.iter().all(|copy| matches!(has_lost(files, &copy.path, copy.bytes.len() as u64), Ok(false)));
    let cause = match outcome {
        Outcome::Committed => return Ok(()),
        Outcome::Conflict(cause) if was_rolled_back() => return Err(Error { kind: Kind::Conflict, ..cause }),
        Outcome::Refused(cause) if was_rolled_back() => return Err(Error { kind: Kind::Unavailable, ..cause }),
        Outcome::Conflict(cause) | Outcome::Refused(cause) | Outcome::Unknown(cause) => cause,
    };
    let put_back = |copy: &FileCopy| if files.is_missing(&copy.path)? { files.put_back(copy) } else { Ok(()) };
    let trouble = copies.iter().try_for_each(put_back).err();
    let trouble = trouble.map(|cause| format!("; nor could its files be put back yet: {cause}")).unwrap_or_default();
    bail!(Unknown, "the outcome of the commit is unknown: check before you repeat it ({cause}{trouble})")
}
