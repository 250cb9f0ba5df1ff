//! The one way in which lakefront commits to an open lake, and the mending of commits whose reply was lost.

use super::{Position, Store};
use crate::data::Table;
use crate::disk::Mode;
use crate::error::{Kind, Result, bail, error};
use crate::host::Connection;
use crate::lake::{Rivals, Spare, Transaction, is_unknown, with_macros};
use crate::time::WAIT_LIMIT;
use crate::wal::{Guard, Lock};
use std::time::Duration;

/// How long spares outlast a committer that did not learn its outcome. It may be frozen, with its files yet to delete.
const SPARES_KEPT: Duration = Duration::from_secs(3600);

/// What [`Store::commit`] needs to know.
pub struct Commit<'a> {
    /// The name of the twin, or of the lake if rows are to be inlined.
    pub attachment: &'a str,
    pub message: &'a str,
    /// What the work was planned on. If the schema has changed since, the outcome is a conflict.
    pub position: &'a Position,
    /// The users' tables that it writes to.
    pub tables: &'a [&'a Table],
    /// A lock that must still be held.
    pub lock: Option<&'a Guard>,
}

impl Store {
    /// Runs `work` in a transaction on the lake, and commits it durably.
    pub fn commit<T>(
        &self,
        connection: &Connection,
        commit: Commit<'_>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.transact(connection, &commit, false, work)
    }

    /// As [`Store::commit`], for work that only merges or rewrites files.
    pub fn compact<T>(
        &self,
        connection: &Connection,
        commit: Commit<'_>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.transact(connection, &commit, true, work)
    }

    fn transact<T>(
        &self,
        connection: &Connection,
        commit: &Commit<'_>,
        compacts: bool,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let &Commit { attachment, message, position, tables, lock } = commit;
        self.check_writable()?;
        self.check_attached(connection)?;
        let base = self.locks.acquire(Lock::Base(position.snapshot.id), Mode::Shared, WAIT_LIMIT)?;
        let base = base.ok_or_else(|| error!(Unavailable, "cannot register the snapshot that this commit rests on"))?;
        self.mend_before(connection, commit)?;
        let schema = &position.schema;
        let books = schema.books.first().map(|table| parent(schema.folder(table)));
        let folders = tables.iter().map(|table| schema.folder(table)).chain(books).collect();
        let mut owner = None;
        let may_commit = |spares: &[Spare]| {
            for spare in spares {
                let owner = owner.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
                self.log.keep_spare(owner, &spare.path, &spare.bytes)?;
            }
            let rivals = self.check_rivals(connection, commit)?;
            lock.unwrap_or(&base).check()?;
            Ok(rivals)
        };
        let table_ids: Vec<_> = tables.iter().map(|table| table.id).collect();
        let transaction = Transaction { lake: &self.lake, attachment, message, folders, compacts };
        let run = || {
            self.lake.keeping_bounds(connection, tables, || {
                transaction.run_on(connection, Some(&table_ids), work, may_commit)
            })
        };
        let outcome = with_macros(connection, attachment, &schema.macro_schemas, run);
        if outcome.as_ref().is_err_and(is_unknown) {
            return outcome;
        }
        // Spares that stay are only a waste of room, until they expire.
        let _ = owner.map(|owner| self.log.forget_spares(&owner));
        if outcome.is_ok() {
            // The commit stands. What fails here is found again before the next, and by maintenance.
            let _ = self.mend_after(connection, commit, compacts);
        }
        // Work fails in many ways on a table that has changed under it.
        outcome.map_err(|cause| match self.snapshot(connection) {
            Ok(now) if now.schema_version != schema.version => error!(Conflict, "{SCHEMA_CHANGED}"),
            _ => cause,
        })
    }

    /// Refuses what DuckLake's own check for conflicts lets through.
    fn check_rivals(&self, connection: &Connection, commit: &Commit<'_>) -> Result<Rivals> {
        let (base, (now, _)) = (commit.position.snapshot, self.newest_snapshot(connection)?);
        // DuckLake's transaction has begun by now. So it is on the server from which the work was planned, or it fails.
        self.log.check_history(commit.position.history)?;
        if now.schema_version != base.schema_version {
            bail!(Conflict, "{SCHEMA_CHANGED}");
        }
        if now.id == base.id {
            // So nothing can slip in between this check and the commit.
            return Ok(Rivals::Refused);
        }
        let ids: Vec<_> = commit.tables.iter().map(|table| table.id).collect();
        if !ids.is_empty() && self.lake.has_moved_rows(connection, base.id, &ids)? {
            bail!(Conflict, "another writer has deleted from the table, or compacted it, meanwhile");
        }
        Ok(Rivals::Checked)
    }

    /// Puts back each file that DuckLake has deleted although its commit went through, and returns their paths. Any
    /// process may, at any time.
    pub fn put_back_lost_files(&self, connection: &Connection) -> Result<Vec<String>> {
        let (spares, mut paths) = (self.log.spares()?, Vec::new());
        for kept in &spares {
            if self.lake.has_lost(connection, &kept.path, kept.size)? {
                match self.log.read_spare(kept) {
                    // It is a rival's file, which this owner died while copying. The rival has a copy of its own.
                    Err(cause) if cause.kind == Kind::Corrupt => continue,
                    bytes => Spare { path: kept.path.clone(), bytes: bytes? }.put_back(connection)?,
                }
                paths.push(kept.path.clone());
            }
        }
        spares.iter().filter(|kept| kept.age > SPARES_KEPT).try_for_each(|kept| self.log.forget_spares(&kept.owner))?;
        Ok(paths)
    }
}

const SCHEMA_CHANGED: &str = "the lake's schema has changed meanwhile";

fn parent(folder: &str) -> &str {
    let separators = ['/', '\\'];
    folder.trim_end_matches(separators).trim_end_matches(|letter| !separators.contains(&letter))
}
