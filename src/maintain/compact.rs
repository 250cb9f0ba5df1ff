//! Merges small files, and rewrites those with many deleted rows, in commits of bounded size.

use super::plan::{BATCH_BYTES, CROWD, DEAR_DELETE_BYTES, Effort, MANY_DELETED, Policy, SMALL_BYTES, is_dead};
use super::{Done, Run, first_line};
use crate::data::Table;
use crate::ducklake::compaction::{self, Merge};
use crate::ducklake::{DataFile, Lake, merge_mixes_folders, merge_renumbers};
use crate::error::{Error, Kind, Result};
use crate::ids::TableId;
use crate::store::{Commit, Position};
use lakefront_core::ports::{Guard, Lock, Style};
use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

/// How often rivals may get ahead of a table's compaction before it is left for the next time.
const ATTEMPTS: u32 = 8;
/// Longer than the pauses of whoever waits for the commit lock.
const TURN: Duration = Duration::from_millis(25);

/// Plans and commits one batch, and counts it. Returns false if there was none.
type Round<'a> = fn(&Compaction<'a>, &mut Done) -> Result<bool>;

struct Compaction<'a> {
    run: &'a Run<'a>,
    table_id: TableId,
    policy: Policy,
    target_bytes: u64,
    /// Set once DuckLake's merge has failed on the table.
    merge_fails: Cell<bool>,
}

/// A table's files at one snapshot, under the commit lock unless nothing will be changed.
struct Survey {
    position: Position,
    table: std::sync::Arc<Table>,
    files: Vec<DataFile>,
    lock: Option<Guard>,
}

pub(super) fn merge_step(run: &Run) -> Result<Done> {
    let effort = if run.options.is_thorough { Effort::Thorough } else { Effort::Tiered };
    Ok(each_table(run, effort, false, &[Compaction::merge])?.0)
}

pub(super) fn rewrite_step(run: &Run) -> Result<Done> {
    Ok(each_table(run, Effort::Tiered, true, &[Compaction::rewrite_wasteful])?.0)
}

/// Compacts only what has begun to slow reads, and mends what a read or a write has found. Nobody sees its notes, so once
/// every table has had its turn, it gives the first failure.
pub fn compact_crowded(run: &Run) -> Result<()> {
    each_table(run, Effort::Crowded, true, &[Compaction::merge, Compaction::rewrite_wasteful])?.1.map_or(Ok(()), Err)
}

/// The size below which a table's files count as small, and the size that merges aim for.
pub(super) fn sizes(lake: &Lake, connection: &crate::host::Connection, table_id: TableId) -> Result<(u64, u64)> {
    let stored = lake.table_option(connection, table_id, "target_file_size")?.and_then(|bytes| bytes.parse().ok());
    let target = stored.unwrap_or(BATCH_BYTES).min(BATCH_BYTES);
    Ok((SMALL_BYTES.min(target / 2), target))
}

/// A round that fails keeps no other from its turn, and gets a note. Also returns the first such failure.
///
/// With `mends`, it first sees to what stock's filters would get wrong in a table.
fn each_table<'a>(
    run: &'a Run<'a>,
    effort: Effort,
    mends: bool,
    rounds: &[Round<'a>],
) -> Result<(Done, Option<Error>)> {
    let Run { store, connection, .. } = *run;
    if !run.options.dry_run && !store.lake().unfinished_merges(connection)?.is_empty() {
        let _lock = store.locks().wait_for(Lock::Commit)?;
        store.lake().finish_merges(connection)?;
    }
    let totals = store.lake().file_totals(connection, SMALL_BYTES)?;
    let (files, deleted) = if effort == Effort::Crowded { (CROWD as u64, MANY_DELETED) } else { (2, 1) };
    let (mut done, mut failure) = (Done::default(), None);
    for table in store.schema(connection)?.tables.values() {
        let mut wanted = Vec::new();
        if mends && (effort != Effort::Crowded || store.lake().is_known_to_need_mending(table.id)) {
            let has_outdated = mend_statistics(run, table.id);
            wanted.extend(matches!(has_outdated, Ok(true)).then_some(Compaction::rewrite_outdated as Round));
            failure = failure.or(done.note_failure(table, has_outdated.map(drop))?);
        }
        if totals.get(&table.id).is_some_and(|totals| {
            totals.small_count >= files
                || totals.most_deleted >= deleted
                || totals.most_delete_bytes >= DEAR_DELETE_BYTES
        }) {
            wanted.extend(rounds);
        }
        if wanted.is_empty() {
            continue;
        }
        if !store.lake().may_compact(connection, table.id)? {
            done.notes.push(format!("{table} skipped: its option auto_compact is off"));
            continue;
        }
        let (small_bytes, target_bytes) = sizes(store.lake(), connection, table.id)?;
        for round in wanted {
            let policy = Policy { effort, small_bytes, batch_bytes: BATCH_BYTES };
            let compaction =
                Compaction { run, table_id: table.id, policy, target_bytes, merge_fails: Cell::new(false) };
            let outcome =
                compaction.repeat(round, table, totals.get(&table.id).map_or(0, |totals| totals.count), &mut done);
            failure = failure.or(done.note_failure(table, outcome)?);
        }
    }
    Ok((done, failure))
}

/// Returns whether the table has outdated files.
fn mend_statistics(run: &Run, table_id: TableId) -> Result<bool> {
    let Run { store, connection, .. } = *run;
    let Position { schema, snapshot, .. } = store.position(connection)?;
    let Some(table) = schema.tables.get(&table_id) else { return Ok(false) };
    let has_outdated = !store.lake().doubts(connection, &schema, table, snapshot)?.outdated.is_empty();
    if !run.options.dry_run && store.lake().is_known_to_need_mending(table_id) {
        let _lock = store.locks().wait_for(Lock::Commit)?;
        run.check_not_paused()?;
        store.lake().mend_statistics(connection, &schema, table, snapshot)?;
    }
    Ok(has_outdated)
}

impl<'a> Compaction<'a> {
    fn repeat(mut self, round: Round<'a>, table: &Table, file_count: u64, done: &mut Done) -> Result<()> {
        // Writers may add files as fast as these are compacted.
        let most_rounds = file_count as usize + ATTEMPTS as usize;
        let mut conflicts = 0;
        for _ in 0..most_rounds {
            match round(&self, done) {
                Ok(true) => conflicts = 0,
                Err(cause) if cause.kind == Kind::Conflict && conflicts < ATTEMPTS => {
                    // A smaller batch is more likely to fit between two of the rivals' commits.
                    self.policy.batch_bytes /= 2;
                    conflicts += 1;
                }
                Err(cause) if cause.kind == Kind::Conflict => {
                    done.notes.push(format!("{table} left for next time: other writers kept committing first"));
                    break;
                }
                outcome => return outcome.map(drop),
            }
            self.give_way()?;
        }
        Ok(())
    }

    fn give_way(&self) -> Result<()> {
        std::thread::sleep(TURN);
        self.run.let_others_work()
    }

    /// `None` if the table has been dropped.
    fn survey(&self, locked: bool) -> Result<Option<Survey>> {
        let Run { store, connection, .. } = *self.run;
        let lock = locked.then(|| self.lock()).transpose()?;
        let position = store.position(connection)?;
        let Some(table) = position.schema.tables.get(&self.table_id).cloned() else { return Ok(None) };
        let (lake, policy) = (store.lake(), self.policy);
        let mut files = lake.files_to_compact(connection, &position.schema, &table, policy.small_bytes)?;
        let matters = |file: &DataFile, most| policy.is_dear(file, most) && !policy.is_wasteful(file);
        // A rival's flush removes the delete file that it replaces. The next look counts the new one.
        let _ = lake.count_delete_writes(connection, (&position.schema, &table), &mut files, matters);
        Ok(Some(Survey { position, table, files, lock }))
    }

    fn lock(&self) -> Result<Guard> {
        let lock = self.run.store.lock_for_compaction()?;
        self.run.check_not_paused()?;
        Ok(lock)
    }

    /// Surveys the table under the lock, if a first look without it finds files that `select` wants. A dry run counts them.
    fn begin(&self, done: &mut Done, select: impl Fn(&[DataFile]) -> Vec<&DataFile>) -> Result<Option<Survey>> {
        let files = self.survey(false)?.map(|survey| survey.files).unwrap_or_default();
        let wanted = select(&files);
        if self.run.options.dry_run {
            count(done, wanted.iter().copied());
        }
        if wanted.is_empty() || self.run.options.dry_run { Ok(None) } else { self.survey(true) }
    }

    /// DuckLake's merge where it is safe, since it is the cheaper one. Else a rewrite.
    fn merge(&self, done: &mut Done) -> Result<bool> {
        let policy = self.policy;
        let Some(survey) = self.begin(done, |files| policy.groups(files, |file| &file.partition).concat())? else {
            return Ok(false);
        };
        let clean = || survey.files.iter().filter(|file| file.deleted == 0);
        let groups = policy.groups(clean(), |file| (&file.partition, file.layout));
        let batch = policy.batch(&groups, 2);
        if let Some(largest) = batch.iter().map(|file| file.bytes).max() {
            let taken: Vec<_> = clean().filter(|file| file.bytes <= largest).collect();
            let Run { store, connection, .. } = *self.run;
            if !self.merge_fails.get()
                && !merge_mixes_folders(survey.position.schema.folder(&survey.table), &taken)
                && !store.lake().sorts_old_layouts(connection, self.table_id, &taken)?
                && !merge_renumbers(connection, store.attachment(), &survey.table, &taken)?
            {
                let joints = store.lake().files_that_join_sorted_runs(connection, self.table_id, &taken)?;
                if !joints.is_empty() {
                    let joints = policy.batch(&[joints], 1);
                    return self.rewrite(survey, &joints, done);
                }
                let partitions: std::collections::HashSet<_> = batch.iter().map(|file| &file.partition).collect();
                let total: u64 = batch.iter().map(|file| file.bytes).sum();
                let target_bytes = self.target_bytes.min(total).max(largest + 1);
                let merge = Merge { below_bytes: largest + 1, target_bytes, most_outputs: partitions.len() as u64 };
                match self.commit_merge(&survey, merge, done) {
                    Ok(false) => {}
                    Err(cause) if matches!(cause.kind, Kind::Conflict | Kind::Closed | Kind::Unknown) => {
                        return Err(cause);
                    }
                    Err(cause) => {
                        done.notes.push(format!("DuckLake cannot merge {}: {}", survey.table, first_line(&cause)));
                        // The next round rewrites the files instead.
                        self.merge_fails.set(true);
                        return Ok(true);
                    }
                    merged => return merged,
                }
            }
        }
        let batch = policy.batch(&policy.groups(&survey.files, |file| &file.partition), 2);
        self.rewrite(survey, &batch, done)
    }

    fn commit_merge(&self, survey: &Survey, merge: Merge, done: &mut Done) -> Result<bool> {
        let Run { store, connection, .. } = *self.run;
        let Survey { position, table, lock, .. } = survey;
        // DuckLake never deletes the files that a merge has written.
        let (tables, lock, style) = (&[table.id], lock.as_ref(), Style::WithoutBackups);
        let commit = Commit { tables, lock, style, ..Commit::new(position, "merge files") };
        let merged = store.lake().guard_merge(connection, table.id, merge, || {
            store.commit(connection, commit, |attachment| {
                let merged = merge.run(connection, attachment, table)?;
                store.lake().check_no_new_files(connection, table.id, position.snapshot.id).map(|()| merged)
            })
        })?;
        let left = self.survey(false)?.map(|survey| survey.files).unwrap_or_default();
        let left: std::collections::HashSet<_> = left.iter().map(|file| &file.path).collect();
        count(done, survey.files.iter().filter(|file| merged > 0 && !left.contains(&file.path)));
        Ok(merged > 0)
    }

    /// Writes files anew that are from before a change of buckets or types.
    fn rewrite_outdated(&self, done: &mut Done) -> Result<bool> {
        let Run { store, connection, options, .. } = *self.run;
        let Some(survey) = self.survey(!options.dry_run)? else { return Ok(false) };
        let doubts = store.doubts(connection, &survey.position, &survey.table)?;
        if options.dry_run {
            count(done, doubts.outdated.iter());
            return Ok(false);
        }
        let each: Vec<_> = doubts.outdated.iter().map(|file| vec![file]).collect();
        self.rewrite(survey, &self.policy.batch(&each, 1), done)
    }

    fn rewrite_wasteful(&self, done: &mut Done) -> Result<bool> {
        let policy = self.policy;
        let is_wanted = |file: &&DataFile| policy.is_wasteful(file) || is_dead(file);
        let Some(survey) = self.begin(done, |files| files.iter().filter(is_wanted).collect())? else {
            return Ok(false);
        };
        if survey.files.iter().any(is_dead) {
            self.run.store.lake().end_dead_files(self.run.connection, self.table_id)?;
            count(done, survey.files.iter().filter(|file| is_dead(file)));
        }
        let each: Vec<_> = survey.files.iter().filter(|file| policy.is_wasteful(file)).map(|file| vec![file]).collect();
        let batch = policy.batch(&each, 1);
        self.rewrite(survey, &batch, done)
    }

    fn rewrite(&self, mut survey: Survey, batch: &[DataFile], done: &mut Done) -> Result<bool> {
        if batch.is_empty() {
            return Ok(false);
        }
        if !compaction::can_rewrite(&survey.table) {
            done.notes.push(format!("{} skipped: its columns hide both rowid and filename", survey.table));
            return Ok(false);
        }
        let mut rows = 0;
        for (number, slice) in self.policy.slices(batch).into_iter().enumerate() {
            if number > 0 {
                survey.lock = None;
                self.give_way()?;
                let Some(next) = self.survey(true)? else { return Ok(false) };
                survey = next;
            }
            rows += self.commit_rewrite(&survey, batch, slice)?;
        }
        count(done, batch.iter().filter(|_| rows > 0));
        Ok(rows > 0)
    }

    fn commit_rewrite(&self, survey: &Survey, batch: &[DataFile], slice: Range<u64>) -> Result<u64> {
        let Run { store, connection, .. } = *self.run;
        store.rewrite(connection, &survey.position, &survey.table, (batch, slice), survey.lock.as_ref())
    }
}

fn count<'a>(done: &mut Done, files: impl Iterator<Item = &'a DataFile>) {
    for file in files {
        done.count += 1;
        done.bytes += file.bytes;
    }
}
