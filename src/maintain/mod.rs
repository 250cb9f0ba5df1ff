//! Keeps a lake fast and small. Each step has a file, and leaves out what it cannot do safely, saying why.

mod cleanup;
mod compact;
mod expire;
mod inlined;
pub mod namespaces;
mod orphans;
mod ownership;
mod plan;
mod tables;

pub use compact::compact_crowded;
pub use expire::{expire_snapshots, purge_system_tables};
pub use inlined::flush_inlined_data;
pub use ownership::claim;
pub use tables::tables;

use crate::data::{Row, row};
use crate::error::{Context, Error, Kind, Result, bail};
use crate::fault;
use crate::host::Connection;
use crate::s3::S3Options;
use crate::store::Store;
use lakefront_core::flush::Scope;
use lakefront_core::log::Backlog;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Options {
    /// These two stand in for the lake's own.
    pub retention: Option<Duration>,
    pub wal_retention: Option<Duration>,
    /// How long a file must have been unneeded.
    pub grace: Duration,
    pub dry_run: bool,
    /// Whether to merge a small file even into one that is far larger.
    pub is_thorough: bool,
}

impl Default for Options {
    fn default() -> Self {
        let grace = Duration::from_secs(86_400);
        Self { retention: None, wal_retention: None, grace, dry_run: false, is_thorough: false }
    }
}

/// One run of maintenance.
pub struct Run<'a> {
    pub store: &'a Store,
    pub connection: &'a Connection,
    pub s3: Option<&'a S3Options>,
    pub options: Options,
    /// Called between commits, with no lock held. An error ends the run.
    pub meanwhile: &'a dyn Fn() -> Result<()>,
}

/// What a step did, or would do.
#[derive(Default)]
struct Done {
    count: u64,
    bytes: u64,
    notes: Vec<String>,
}

impl Done {
    fn skipped(why: impl std::fmt::Display) -> Self {
        Self { notes: vec![format!("skipped: {why}")], ..Self::default() }
    }

    /// Makes a note of a table's failure, and returns that. What is not the table's doing stays an error: the end of the
    /// run, and a commit whose reply was lost.
    fn note_failure(&mut self, table: &impl std::fmt::Display, outcome: Result<()>) -> Result<Option<Error>> {
        match outcome {
            Err(cause) if !matches!(cause.kind, Kind::Closed | Kind::Unknown) => {
                self.notes.push(format!("{table} failed: {}", first_line(&cause)));
                Ok(Err::<(), _>(cause).context(|| format!("table {table}")).err())
            }
            outcome => outcome.map(|()| None),
        }
    }
}

/// An internal error goes on with a stack trace.
fn first_line(cause: &Error) -> String {
    cause.redacted().lines().next().unwrap_or_default().to_owned()
}

type Step = fn(&Run) -> Result<Done>;

/// Expiry follows compaction, so that one run frees what it has replaced.
const STEPS: [(&str, Step); 9] = [
    ("flush", flush_wal),
    ("flush_inlined", inlined::step),
    ("merge", compact::merge_step),
    ("rewrite", compact::rewrite_step),
    ("expire", expire::step),
    ("purge_inlined", expire::purge_step),
    ("cleanup", cleanup::step),
    ("orphans", orphans::step),
    ("trim", trim_wal),
];

const WORKING: &str =
    "a working catalog shares its files with a repository: use lakefront_repo_expire and lakefront_repo_gc";

impl Run<'_> {
    /// `step, count, bytes, elapsed, note, dry_run`. A step that fails does not keep the later ones from running.
    pub fn all_steps(&self) -> Result<Vec<Row>> {
        let dry_run = self.options.dry_run;
        if !dry_run {
            self.store.check_writable()?;
        }
        self.store.lake().check_format(self.connection)?;
        let mut rows = Vec::new();
        for (name, step) in STEPS {
            self.let_others_work()?;
            let started = Instant::now();
            let done = fault::point(&format!("maintain.{name}")).and_then(|()| step(self));
            rows.push(done.context(|| format!("step {name}")).map(|mut done| {
                done.notes.extend(dry_run.then(|| "dry run".into()));
                let note = Some(done.notes.join("; ")).filter(|note| !note.is_empty());
                row![name, done.count, done.bytes, started.elapsed(), note, dry_run]
            }));
        }
        let rows = rows.into_iter().collect::<Result<_>>()?;
        if !dry_run {
            self.store.log().note_maintenance()?;
        }
        Ok(rows)
    }

    /// Lets others have their turn, and fails if the run must end.
    fn let_others_work(&self) -> Result<()> {
        if self.store.is_abandoned() {
            bail!(Closed, "it has been closed");
        }
        self.check_not_paused()?;
        (self.meanwhile)()
    }

    fn check_not_paused(&self) -> Result<()> {
        if self.options.dry_run { Ok(()) } else { check_not_paused(self.store) }
    }
}

/// A pause waits for the commit lock, so whoever has just taken that asks again.
fn check_not_paused(store: &Store) -> Result<()> {
    match store.node().paused_for()? {
        Some(left) => {
            bail!(Closed, "maintenance is paused for {left:.0?} more: lakefront_pause with '0 seconds' resumes it")
        }
        None => Ok(()),
    }
}

fn flush_wal(run: &Run) -> Result<Done> {
    let Backlog { rows, bytes, .. } = run.store.log().backlog()?;
    if run.options.dry_run {
        return Ok(Done { count: rows, bytes, ..Done::default() });
    }
    let flushed = run.store.session(run.connection).flush(Scope::All)?;
    Ok(Done {
        count: flushed.row_count,
        bytes,
        notes: flushed.trouble().iter().map(|cause| cause.redacted()).collect(),
    })
}

fn trim_wal(run: &Run) -> Result<Done> {
    let Run { store, connection, options, .. } = *run;
    let (count, bytes) = store.log().size_up_to(store.session(connection).trim_point(options.wal_retention)?)?;
    if !options.dry_run {
        store.session(connection).trim(options.wal_retention)?;
    }
    Ok(Done { count, bytes, ..Done::default() })
}
