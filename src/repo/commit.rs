//! Publishing a working catalog as a new version.
//!
//! Everything before the move of the branch is invisible, and everything after it can be redone by the next call.

use super::format::{
    self, Author, CATALOG_FILE, FORMAT, INDEX_FILE, Part, Snapshots, Target, VERSION_FILE, Version, version_key,
};
use super::index::{Index, Keys};
use super::scratch::Scratch;
use super::working::{Base, Place, State, upload_folder};
use super::{RefKind, Repository};
use crate::ducklake::Lake;
use crate::error::{Context, Error, Result, bail, error};
use crate::host::Connection;
use crate::ids::SnapshotId;
use crate::repo::frozen::{Frozen, STORAGE_VERSION, WorkingCatalog};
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

/// What the steps of one commit share.
struct Work<'a> {
    connection: &'a Connection,
    lake: &'a str,
    repository: Repository,
    catalog: WorkingCatalog<'a>,
    place: Place,
}

impl Commit {
    pub fn run(&self, database: &Database, name: &str) -> Result<Committed> {
        let connection = &*database.pool.get()?;
        let lake = Lake::find(connection, name)?;
        let Some(file) = lake.catalog.file().filter(|_| lake.is_working_catalog()) else {
            bail!(
                Invalid,
                "{name} is not a working catalog: make one with lakefront_checkout, and copy the tables into it"
            );
        };
        let (place, catalog) = (Place::lock(file)?, WorkingCatalog::open(connection, file)?);
        let mut state = place.load(&catalog)?;
        let s3 = self.access.s3.clone().or_else(|| database.find(name)?.s3());
        let repository = Repository::open(&state.repository, &Access { s3, ..self.access.clone() })?;
        if repository.id() != state.repository_id {
            bail!(
                Conflict,
                "{} is no longer the repository that {name} came from: check it out to a new path, and copy your work there",
                repository.root(),
            );
        }
        place.settle(&mut state, &repository)?;
        let changed = catalog.fingerprint()? != state.base.fingerprint;
        if changed {
            let work = Work { connection, lake: &lake.name, repository, catalog, place };
            let subject = || format!("{name} was not committed");
            let target = self.target(&work.repository, &state.base).context(subject)?;
            let draft = self.prepare(&work, &state.base, &target).context(subject)?;
            let attempt = write(&work.repository, draft, &target).context(subject)?;
            publish(&work.repository, &work.place, &mut state, attempt, &target).context(|| format!("lake {name}"))?;
        }
        Ok(Committed { version: state.base.version, seq: state.base.seq, changed })
    }

    fn target(&self, repository: &Repository, base: &Base) -> Result<Target> {
        let branch = self.branch.as_ref().unwrap_or(&base.branch);
        let head = repository.read_ref(&RefKind::Branch.full_name(branch)?)?;
        if head.is_none() && (self.branch.is_some() || base.version.is_none()) {
            repository.check_name_is_free(RefKind::Branch, branch)?;
        } else if head != base.version {
            return Err(moved(branch, head.as_deref()));
        }
        Ok(Target { branch: branch.clone(), replaces: head })
    }

    /// Makes every check, and then puts the data files in place.
    fn prepare(&self, work: &Work, base: &Base, target: &Target) -> Result<Draft> {
        let Work { connection, lake, repository, catalog, place } = work;
        let parent = base.version.as_deref().map(|id| repository.version(id)).transpose()?;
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
        let (snapshot_id, tables) = (frozen.last_snapshot()?, frozen.tables()?);
        let mut keys = Keys::new();
        if tables.iter().any(|table| table.schema == system_tables::SCHEMA && table.name == "keys") {
            repository.share_access(connection)?;
            let stored = system_tables::keys(connection, lake, SnapshotId(snapshot_id))?;
            keys = stored.into_iter().map(|(id, key)| (id, key.columns)).collect();
        }
        repository.check_conditional_writes()?;
        repository.upload(&uploads, &waiting, self.report_progress)?;
        repository.sync_files(&files, &parent_index.paths())?;

        let (catalog, index) = (std::fs::read(&file)?, format::to_json(&parent_index.next(&tables, &keys).0)?);
        let first_snapshot =
            parent.as_ref().map_or(0, |parent| parent.ducklake.snapshot_id.saturating_add(1).min(snapshot_id));
        let version = Version {
            fdl: FORMAT.into(),
            id: uuid::Uuid::now_v7().to_string(),
            seq: parent.as_ref().map_or(0, |parent| parent.seq).saturating_add(1),
            parents: base.version.iter().cloned().collect(),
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
    let what = head.map_or("has been deleted".into(), |head| format!("has moved to version {head}"));
    error!(
        Conflict,
        "the branch {} {what}. Your work is intact: commit it with branch => 'a-new-name', or check out to another path \
         and repeat it there",
        sql::literal(branch)
    )
}
