//! Publishing a working catalog as a new version.
//!
//! Everything before the move of the branch is invisible, and everything after it can be redone by the next call.

use super::format::{
    self, Author, CATALOG_FILE, FORMAT, INDEX_FILE, Part, Snapshots, Target, VERSION_FILE, Version, version_key,
};
use super::graph::Graph;
use super::index::{Index, Keys};
use super::scratch::Scratch;
use super::work::Work;
use super::working::{Base, Place, State, upload_folder};
use super::{RefKind, Repository};
use crate::error::{Context, Error, Result, bail, error};
use crate::ids::SnapshotId;
use crate::repo::frozen::{Frozen, STORAGE_VERSION};
use crate::runtime::Database;
use crate::storage::{Access, Condition};
use crate::time::now_micros;
use crate::{fault, sql, system_tables};

pub struct Commit {
    pub message: String,
    pub author: Option<String>,
    /// Another branch than the one that was checked out. It is made if it is missing.
    pub branch: Option<String>,
    pub report_progress: bool,
    pub access: Access,
}

pub struct Committed {
    pub version: Option<String>,
    pub seq: u64,
    pub changed: bool,
}

/// A version that is ready to be written.
struct Draft {
    version: Version,
    catalog: Vec<u8>,
    index: Vec<u8>,
    fingerprint: String,
}

impl Commit {
    pub fn run(&self, database: &Database, name: &str) -> Result<Committed> {
        let connection = &*database.pool.get()?;
        let mut work = Work::open(database, connection, name, &self.access)?;
        let (changed, subject) = (work.state.base.is_left_by(&work.catalog)?, || format!("{name} was not committed"));
        if changed {
            let target = self.target(&work).context(subject)?;
            let draft = self.prepare(&work, &target).context(subject)?;
            let attempt = write(&work.repository, draft, &target).context(subject)?;
            publish(&work.repository, &work.place, &mut work.state, attempt, &target)
                .context(|| format!("lake {name}"))?;
        } else if let Some(branch) = &self.branch {
            self.switch(&mut work, branch).context(subject)?;
        }
        Ok(Committed { version: work.state.base.version, seq: work.state.base.seq, changed })
    }

    /// With nothing to commit, sees to it that `branch` has the working catalog's version, and goes on there.
    fn switch(&self, work: &mut Work, branch: &str) -> Result<()> {
        let head = work.repository.read_ref(&RefKind::Branch.full_name(branch)?)?;
        if !work.state.base.landed(&work.repository, head.as_deref())? {
            self.target(work)?;
            if let Some(version) = &work.state.base.version {
                work.repository.create_ref(RefKind::Branch, branch, Some(version), false)?;
            }
        }
        work.state.base.branch = branch.into();
        work.place.save(&work.state)
    }

    /// A commit never drops a version from a branch, nor puts one back that was dropped from its own.
    fn target(&self, work: &Work) -> Result<Target> {
        let (base, parents, mut graph) = (&work.state.base, work.parents(), Graph::new(&work.repository));
        let branch = self.branch.as_ref().unwrap_or(&base.branch);
        if self.branch.is_none() && branch.is_empty() {
            bail!(Invalid, "it is on no branch, since a tag or a version was checked out: name one with branch =>");
        }
        let head = work.repository.read_ref(&RefKind::Branch.full_name(branch)?)?;
        let fits = match &head {
            None if self.branch.is_some() || base.version.is_none() => {
                work.repository.check_name_is_free(RefKind::Branch, branch).map(|()| true)?
            }
            None => false,
            Some(head) if parents.contains(head) => true,
            Some(head) if *branch == base.branch && graph.reaches(base.version.as_slice(), head)? => false,
            Some(head) => graph.reaches(&parents, head)?,
        };
        if !fits {
            return Err(moved(branch, head.as_deref()));
        }
        Ok(Target { branch: branch.clone(), replaces: head })
    }

    /// Makes every check, and then puts the data files in place.
    fn prepare(&self, work: &Work, target: &Target) -> Result<Draft> {
        let Work { connection, lake, repository, catalog, place, .. } = work;
        let mut parents = work.parents();
        // So the first parents are the versions that the branch has held, one after another.
        parents.sort_by_key(|id| Some(id) != target.replaces.as_ref());
        let parent = parents.first().map(|id| repository.version(id)).transpose()?;
        let parent_index = match &parent {
            Some(parent) if !repository.is_expired(&parent.id)? => repository.index(parent)?,
            _ => Index::default(),
        };
        let scratch = Scratch::at(place.scratch_folder())?;
        let file = scratch.file(CATALOG_FILE);
        let fingerprint = catalog.freeze(&file, &repository.data_path(), lake)?;
        fault::point("commit.after_freeze")?;
        let frozen = Frozen::open(connection, &file)?;
        let files = frozen.files().map_err(|cause| {
            error!(Invalid, "{cause}: copy its rows in with CREATE OR REPLACE TABLE ... AS, and commit again")
        })?;
        let waiting = upload_folder(&place.catalog);
        let uploads = repository.files_to_upload(&files, &waiting)?;
        let (snapshot_id, outline) = (frozen.last_snapshot()?, frozen.outline()?);
        let mut keys = Keys::new();
        if outline.system_table("keys").is_some() {
            repository.share_access(connection)?;
            let stored = system_tables::keys(connection, lake, SnapshotId(snapshot_id))?;
            keys = stored.into_iter().map(|(id, key)| (id, key.columns)).collect();
        }
        repository.check_conditional_writes()?;
        repository.upload(&uploads, &waiting, self.report_progress)?;
        repository.sync_files(&files, &parent_index.paths())?;

        let (catalog, index) = (std::fs::read(&file)?, format::to_json(&parent_index.next(&outline, &keys).0)?);
        let first_snapshot =
            parent.as_ref().map_or(0, |parent| parent.ducklake.snapshot_id.saturating_add(1).min(snapshot_id));
        let version = Version {
            fdl: FORMAT.into(),
            id: uuid::Uuid::now_v7().to_string(),
            seq: parent.as_ref().map_or(0, |parent| parent.seq).saturating_add(1),
            parents,
            created_at: now_micros(),
            author: self.author.as_deref().map(Author::parse),
            message: Some(self.message.clone()),
            metadata: Part { storage: Some(format!("duckdb-{STORAGE_VERSION}")), ..Part::of(CATALOG_FILE, &catalog) },
            ducklake: Snapshots {
                format: frozen.format()?,
                snapshot_id,
                snapshots: Some([first_snapshot, snapshot_id]),
            },
            tables: Some(Part::of(INDEX_FILE, &index)),
            lakefront: Some(target.clone()),
        };
        Ok(Draft { version, catalog, index, fingerprint })
    }
}

/// `version.json` goes last: with it, the folder is a version.
fn write(repository: &Repository, draft: Draft, target: &Target) -> Result<Base> {
    let Draft { version, catalog, index, fingerprint } = draft;
    for (name, content) in [(CATALOG_FILE, catalog), (INDEX_FILE, index), (VERSION_FILE, format::to_json(&version)?)] {
        fault::point("commit.before_part")?;
        let (key, storage) = (version_key(&version.id, name), &repository.storage);
        // A request whose answer was lost is sent again, and then finds its own file.
        if !storage.put(&key, content.clone(), &Condition::Absent)?
            && storage.get(&key)?.is_none_or(|found| found.bytes != content)
        {
            bail!(Unavailable, "{}{key} was not stored whole: commit again", repository.root());
        }
    }
    Ok(Base { branch: target.branch.clone(), version: Some(version.id), seq: version.seq, fingerprint })
}

fn publish(repository: &Repository, place: &Place, state: &mut State, attempt: Base, target: &Target) -> Result<()> {
    fault::point("commit.after_version")?;
    state.attempts.push(attempt.clone());
    place.save(state)?;
    let id = attempt.version.clone().unwrap_or_default();
    let unknown =
        || format!("it is unknown whether version {id} was published: commit again to find out, which is safe");
    let head = repository
        .move_ref(&RefKind::Branch.full_name(&target.branch)?, target.replaces.as_deref(), &id)
        .context(unknown)?;
    fault::point("commit.after_ref").context(unknown)?;
    if !attempt.landed(repository, head.as_deref()).context(unknown)? {
        state.attempts.pop();
        place.save(state)?;
        return Err(moved(&target.branch, head.as_deref()));
    }
    place
        .advance(state, attempt, repository)
        .context(|| format!("version {id} is published, and the next commit will record that"))
}

fn moved(branch: &str, head: Option<&str>) -> Error {
    let branch = sql::literal(branch);
    match head {
        Some(head) => error!(
            Conflict,
            "the branch {branch} has moved to version {head}. Your work is intact: merge, then commit. That is \
             CALL lakefront_merge with the lake and {branch}, and this call again. Or commit with branch => 'a-new-name'"
        ),
        None => error!(Conflict, "the branch {branch} has been deleted. Your work is intact: commit it with branch =>"),
    }
}
