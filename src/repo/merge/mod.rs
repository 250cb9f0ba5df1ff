//! Merge and revert. Each brings into a working catalog what has changed from one version, the base, to another, theirs.
//!
//! All three sides are private lakes. `lake` decides the outcome, `apply` gives it to our copy, and only that is spliced
//! into the working catalog, in one transaction.

mod alignment;
mod apply;
mod columns;
mod dropped;
mod lake;
mod rows;
mod rules;
mod settings;
mod sides;
mod table;
mod widths;

pub(super) use alignment::Alignment;
pub use sides::CONFLICT_COLUMNS;
pub(super) use sides::{BASE, THEIRS};

use super::frozen::PrivateLake;
use super::graph::Graph;
use super::scratch::Scratch;
use super::work::Work;
use crate::data::{Batch, Type};
use crate::error::{Context, Result, bail, error};
use crate::runtime::Database;
use crate::sql;
use crate::storage::Access;
use apply::Writer;
use lake::Merged;
use lakefront_core::ports::Lock;
use sides::{Judge, OURS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    Ours,
    Theirs,
}

impl OnConflict {
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "fail" => Self::Fail,
            "ours" => Self::Ours,
            "theirs" => Self::Theirs,
            _ => bail!(Invalid, "on_conflict is 'fail', 'ours' or 'theirs', not {}", sql::literal(name)),
        })
    }
}

pub struct Merge {
    /// The ref to merge, or to revert.
    pub source: String,
    pub reverts: bool,
    pub on_conflict: OnConflict,
    pub dry_run: bool,
    pub access: Access,
}

impl Merge {
    /// Returns the conflicts, in the columns [`CONFLICT_COLUMNS`].
    pub fn run(&self, database: &Database, name: &str) -> Result<Batch> {
        let connection = &*database.pool.get()?;
        let work = Work::open(database, connection, name, &self.access)?;
        let verb = if self.reverts { "revert" } else { "merge" };
        let run = || {
            if work.is_read_only && !self.dry_run {
                bail!(Invalid, "it is attached read-only");
            }
            // lakefront's own writes and compactions wait, which would otherwise make the merge fail.
            let open = database.find(name).filter(|_| !self.dry_run);
            let _lock = open.as_ref().map(|open| open.store.locks().wait_for(Lock::Commit)).transpose()?;
            self.bring_in(&work, verb)
        };
        run().context(|| format!("cannot {verb} {}, and {name} is unchanged", sql::literal(&self.source)))
    }

    fn bring_in(&self, work: &Work, verb: &str) -> Result<Batch> {
        let Work { connection, repository, .. } = work;
        let (id, parents, scratch) = (repository.resolve(Some(&self.source))?, work.parents(), Scratch::temporary()?);
        let mut history =
            History { work, graph: Graph::new(repository), data_path: format!("{}/", scratch.file("data").display()) };
        let (is_known, mut merged) = (history.graph.reaches(&parents, &id)?, work.merged.clone());
        let (base, theirs) = if self.reverts {
            if !is_known {
                bail!(Invalid, "version {id} is not in its history: lakefront_repo_log lists the versions that are");
            }
            let parent = repository.version(&id)?.parents.into_iter().next();
            (history.read(Some(&id), "the version")?, history.read(parent.as_deref(), "the version before it")?)
        } else {
            // A branch that was moved back has nothing new, but a commit to it needs it as a parent.
            if parents.contains(&id) || is_known && work.head()? != Some(id.clone()) {
                return Batch::from_rows(&CONFLICT_COLUMNS.map(|name| (name, Type::Varchar)), Vec::new());
            }
            merged.clear();
            for other in &work.merged {
                merged.extend((!history.graph.reaches(std::slice::from_ref(&id), other)?).then(|| other.clone()));
            }
            merged.push(id.clone());
            (history.common_ancestor(&parents, &id)?, history.read(Some(&id), "the version")?)
        };
        work.catalog.check_nothing_inlined(&work.lake)?;
        let mut ours = work.private_lake()?;
        let winner = if self.on_conflict == OnConflict::Theirs { THEIRS } else { OURS };
        let outcome =
            lake::merge(connection, [&base, &ours, &theirs], Judge { reverts: self.reverts, ..Judge::new(winner) })?;
        if self.on_conflict == OnConflict::Fail && !self.dry_run {
            refuse_conflicts(work, &outcome.conflicts)?;
        }
        let conflicts = connection.query(&format!("FROM {} ORDER BY 1 ASC, rowid ASC", outcome.conflicts))?;
        if !self.dry_run {
            ours.remember()?;
            let sources = Some([&base, &theirs]).filter(|_| !self.reverts);
            apply(work, &mut ours, &outcome, sources, &format!("{verb} {id}"))?;
            ours.splice(&work.place.catalog, work.state.base.version.as_deref(), &merged)?;
        }
        Ok(conflicts)
    }
}

/// `sources` are the base and theirs, if their producers and dead letters are to be merged too.
fn apply(
    work: &Work,
    ours: &mut PrivateLake,
    merged: &Merged,
    sources: Option<[&PrivateLake; 2]>,
    message: &str,
) -> Result<()> {
    ours.alter(&merged.outline, message)?;
    ours.prepare_to_write()?;
    let writer = Writer::new(work.connection, ours, message)?;
    writer.write(merged)?;
    sources.map_or(Ok(()), |[base, theirs]| writer.merge_system_tables(base, theirs))
}

fn refuse_conflicts(work: &Work, conflicts: &str) -> Result<()> {
    let found = work.connection.rows(&format!(
        "SELECT count(*) OVER (), left(concat_ws(', ', table_name, column_name, key), 300), conflict
         FROM {conflicts} ORDER BY rowid ASC LIMIT 1"
    ))?;
    let Some(first) = found.first() else { return Ok(()) };
    let (count, place, kind): (u64, String, String) = (first.get(0)?, first.get(1)?, first.get(2)?);
    Err(error!(
        Conflict,
        "both sides have changed the same thing, in {count} conflict{}, such as {kind} at {place}. List them with \
         dry_run => true. Then change your side, or settle them with on_conflict => 'ours' or 'theirs'",
        if count == 1 { "" } else { "s" }
    ))
}

/// Reads the versions that a merge needs.
struct History<'a> {
    work: &'a Work<'a>,
    graph: Graph<'a>,
    /// For the files of a merge of ancestors.
    data_path: String,
}

impl<'a> History<'a> {
    /// `None` is the empty lake that was there before the first version.
    fn read(&self, id: Option<&str>, role: &str) -> Result<PrivateLake<'a>> {
        let Work { connection, repository, .. } = self.work;
        if let Some(id) = id
            && repository.is_expired(id)?
        {
            bail!(
                Invalid,
                "{role}, {id}, has expired, so what has changed cannot be told. Make the changes by hand, in a new checkout"
            );
        }
        repository.private_lake(connection, id, &self.data_path)
    }

    /// Where there are several, it is their merge. Any one alone would lack changes that both sides have, which would
    /// then count twice.
    fn common_ancestor(&mut self, left: &[String], right: &str) -> Result<PrivateLake<'a>> {
        let (ids, role) = (self.graph.common_ancestors(left, right)?, "the common ancestor");
        let mut ancestor = self.read(ids.first().map(String::as_str), role)?;
        for (place, id) in ids.iter().enumerate().skip(1) {
            let (base, theirs) = (self.common_ancestor(&ids[..place], id)?, self.read(Some(id), role)?);
            let merged = lake::merge(self.work.connection, [&base, &ancestor, &theirs], Judge::new(BASE))?;
            apply(self.work, &mut ancestor, &merged, Some([&base, &theirs]), "merge")?;
            ancestor.reload()?;
        }
        Ok(ancestor)
    }
}
