//! A transaction on a DuckLake, with every workaround that one needs. The core's `commit` decides when it may commit.

use super::quirks::new_files::{Partitions, Watch};
use super::quirks::retries;
use super::quirks::sorting::with_macros;
use super::{InternalAttachment, Lake, Schema};
use crate::data::Table;
use crate::error::{Error, Kind, Result, bail, guard};
use crate::host::Connection;
use crate::symptom::Symptom;
use crate::{fault, sql, system_tables};
use lakefront_core::flush::FLUSH_MESSAGE;
use lakefront_core::ports::{NewFile, Outcome, Rivals, Snapshot, Transaction};
use lakefront_core::watermark::Watermark;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

/// What a transaction is going to do.
pub struct Plan<'a> {
    /// The attachment to write through. `None` is the user's own, which may inline rows.
    pub internal: Option<&'a InternalAttachment>,
    /// The snapshot's commit message. Its first word also names the fail points.
    pub message: &'a str,
    pub snapshot: Snapshot,
    /// Of `snapshot`.
    pub schema: &'a Schema,
    /// The users' tables that it writes to.
    pub tables: &'a [&'a Table],
    /// Those whose sort order is not to be applied.
    pub unsorted: &'a [&'a Table],
    /// The work may fill it in.
    pub partitions: &'a RefCell<Partitions>,
}

struct Open<'a> {
    lake: &'a Lake,
    connection: &'a Connection,
    plan: &'a Plan<'a>,
    attachment: &'a str,
    watch: Watch<'a>,
    synced: Vec<NewFile>,
    /// The host's `default_collation` at the start.
    collation: Option<String>,
    has_ended: bool,
}

impl Lake {
    /// Runs `routine` in a new transaction, which is rolled back unless `routine` commits it.
    pub fn transact<T>(
        &self,
        connection: &Connection,
        plan: &Plan<'_>,
        routine: impl FnOnce(&mut dyn Transaction) -> Result<T>,
    ) -> Result<T> {
        let &Plan { internal, snapshot, schema, tables, unsorted, .. } = plan;
        let attachment = internal.map_or(&self.name, |internal| &internal.name);
        // The commit would make wrong bounds of forgotten ones.
        tables.iter().try_for_each(|table| self.mend_statistics(connection, schema, table, snapshot).map(drop))?;
        let run = || self.keeping_bounds(connection, tables, || self.run(connection, plan, attachment, routine));
        let run = || with_macros(connection, attachment, &schema.macro_schemas, run);
        match internal.filter(|_| !tables.is_empty()) {
            Some(internal) => {
                internal.follow_options(connection, self)?;
                internal.without_sorting(connection, self, unsorted, run)
            }
            None => run(),
        }
    }

    /// Mends the statistics that a commit to `table` may have left wrong. It rested on the snapshot `base`, and `schema` is
    /// that of the newest, `now`.
    pub fn mend_after_commit(
        &self,
        connection: &Connection,
        attachment: &str,
        (schema, table): (&Schema, &Table),
        (base, now): (Snapshot, Snapshot),
    ) -> Result<()> {
        self.mend_statistics(connection, schema, table, now)?;
        self.mend_nans(connection, attachment, (schema, table), (base.id, now.id))
    }

    fn run<T>(
        &self,
        connection: &Connection,
        plan: &Plan<'_>,
        attachment: &str,
        routine: impl FnOnce(&mut dyn Transaction) -> Result<T>,
    ) -> Result<T> {
        let (watch, collation) = (Watch::start(connection, self, plan.schema), connection.global_collation()?);
        let mut open =
            Open { lake: self, connection, plan, attachment, watch, synced: Vec::new(), collation, has_ended: false };
        connection.execute("BEGIN")?;
        let is_flush = plan.message.starts_with(FLUSH_MESSAGE);
        let outcome = guard(|| {
            if is_flush {
                self.lock_if_starved(connection, attachment)?;
            }
            self.sign_for_retries(connection, attachment, plan.message)?;
            routine(&mut open)
        });
        if is_flush {
            self.note_flush(&outcome);
        }
        if open.has_ended {
            return outcome;
        }
        connection.roll_back();
        outcome.map_err(|cause| self.judge_refusal(connection, cause))
    }
}

impl Transaction for Open<'_> {
    fn move_watermark(&mut self, from: &Watermark, to: &Watermark) -> Result<()> {
        system_tables::move_watermark(self.connection, self.attachment, from, to)
    }

    fn sync_files(&mut self) -> Result<()> {
        self.fail_point("before_sync")?;
        self.watch.sync(self.plan.tables, &self.plan.partitions.borrow()).map(|files| self.synced = files)
    }

    fn new_files(&mut self) -> Result<Vec<NewFile>> {
        let remote = self.watch.remote_files(self.attachment, self.plan.tables, &self.plan.partitions.borrow())?;
        // A table that has taken the name of a renamed one shares its folder.
        Ok(remote.into_iter().chain(self.synced.clone()).collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn commit(&mut self, rivals: Rivals) -> Result<Outcome> {
        let Self { lake, connection, plan, .. } = *self;
        connection.pool()?.check_settings()?;
        if connection.global_collation()? != self.collation {
            bail!(Conflict, "default_collation was changed meanwhile, by which DuckLake skips files");
        }
        self.fail_point("before_commit")?;
        let commit = || connection.execute("COMMIT").inspect_err(|_| connection.roll_back());
        let answer = if rivals == Rivals::Refused || retries::is_unrivalled() {
            lake.without_retries(connection, &plan.tables.iter().map(|table| table.id).collect::<Vec<_>>(), commit)?
        } else {
            commit()
        };
        self.has_ended = true;
        Ok(answer
            .and_then(|()| self.fail_point("after_commit"))
            .map_or_else(|cause| self.judge(cause), |()| Outcome::Committed))
    }
}

impl Open<'_> {
    /// Goes by the error's words alone. DuckDB gives every failed `COMMIT` the type of a conflict, even one whose reply
    /// was lost.
    fn judge(&self, cause: Error) -> Outcome {
        if Symptom::CommitFailed.is_in(&cause) {
            self.lake.failed_commits.fetch_add(1, Ordering::SeqCst);
        }
        if Symptom::Conflict.is_in(&cause) {
            return Outcome::Conflict(cause);
        }
        if !Symptom::CommitRefused.is_in(&cause) {
            return Outcome::Unknown(self.fail_point("before_put_back").err().unwrap_or(cause));
        }
        match self.lake.judge_refusal(self.connection, Error { kind: Kind::Unavailable, ..cause }) {
            cause if cause.kind == Kind::Conflict => Outcome::Conflict(cause),
            cause => Outcome::Refused(cause),
        }
    }

    fn fail_point(&self, step: &str) -> Result<()> {
        fault::point(&format!("{}.{step}", self.plan.message.split(' ').next().unwrap_or_default()))
    }
}

/// Names lakefront as the author of the open transaction's snapshot.
pub fn sign(connection: &Connection, lake: &str, message: &str) -> Result<()> {
    let (lake, message) = (sql::literal(lake), sql::literal(message));
    connection.execute(&format!("CALL ducklake_set_commit_message({lake}, 'lakefront', {message})"))
}

/// Has DuckLake keep small writes to the tables of a schema in its catalog, whatever an attachment's own limit is.
pub fn inline_small_writes(connection: &Connection, attachment: &str, schema: &str) -> Result<()> {
    let [lake, schema] = [attachment, schema].map(sql::literal);
    connection.execute(&format!("CALL ducklake_set_option({lake}, 'data_inlining_row_limit', 100, schema => {schema})"))
}
