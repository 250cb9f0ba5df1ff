//! Making a working catalog from a version.

use super::format::{BRANCHES, check_name};
use super::scratch::Scratch;
use super::working::{Base, Place, STATE_FORMAT, State, upload_folder};
use super::{RefKind, Repository};
use crate::disk::{beside, create_folder, local_path, resolve};
use crate::ducklake::working;
use crate::error::{Context, Result, bail, error};
use crate::host::Connection;
use crate::repo::frozen::{Placement, WorkingCatalog};
use crate::runtime::Database;
use crate::storage::Medium;
use crate::store::{OpenOptions, locks_folder};
use crate::{fault, live, sql};
use lakefront_core::ports::{Guard, Lock, Mode};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Checkout {
    pub path: String,
    /// What the lake is attached as.
    pub name: String,
    /// Without `source`, `None` is the default branch.
    pub branch: Option<String>,
    /// Any ref. With it, `branch` is made at its version.
    pub source: Option<String>,
    pub force: bool,
}

impl Checkout {
    /// Returns the version, and the statement with which any client attaches the working catalog.
    pub fn run(&self, database: &Database, repository: &Repository) -> Result<(Option<String>, String)> {
        let file = self.file()?;
        let earlier = database.find(&self.name);
        let earlier =
            earlier.filter(|open| open.options.catalog.is_some() && open.store.lake().catalog.file() == Some(&file));
        let tuning = earlier.map(|open| open.options.tuning);
        let state = {
            let connection = database.pool.get()?;
            self.check_attachments(&connection, &file, tuning.is_some())?;
            repository.share_access(&connection)?;
            self.write(&connection, repository, &file, || tuning.map_or(Ok(()), |_| database.close(&self.name)))?
        };
        let options = OpenOptions {
            catalog: Some(format!("sqlite:{}", file.display())),
            s3: repository.access.s3.clone().filter(|_| repository.storage.medium() == Medium::S3),
            tuning: tuning.unwrap_or_default(),
            ..OpenOptions::default()
        };
        database.open(&self.name, options)?;
        Ok((state.base.version, working::attach_sql(&file, &self.name, &state.data_path)))
    }

    /// `reopens` if the name is that of this same working catalog, which checkout then closes and opens.
    fn check_attachments(&self, connection: &Connection, file: &Path, reopens: bool) -> Result<()> {
        let attached = working::attachments(connection, file)?;
        let has_file =
            |(name, has_file): &&(String, bool)| *has_file && !(reopens && name.eq_ignore_ascii_case(&self.name));
        if let Some((name, _)) = attached.iter().find(has_file) {
            bail!(Invalid, "{} is attached as {name}: close or detach it first", sql::literal(&self.path));
        }
        let is_taken = |wanted: &str| attached.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted));
        if self.name.is_empty() || !reopens && (is_taken(&self.name) || is_taken(&live::database_name(&self.name))) {
            bail!(
                Invalid,
                "the name {} is not free: close or detach what has it, or give another with name =>",
                sql::literal(&self.name)
            );
        }
        Ok(())
    }

    fn file(&self) -> Result<PathBuf> {
        match local_path(self.path.strip_prefix("sqlite:").unwrap_or(&self.path)) {
            Some(path) if !path.as_os_str().is_empty() && !path.is_dir() && !self.path.ends_with('/') => resolve(path),
            _ => bail!(Invalid, "the path of a working catalog is that of a local file, such as 'work.sqlite'"),
        }
    }

    /// The branch to commit to, which is empty if there is none, and the version to start from.
    fn start(&self, repository: &Repository) -> Result<(String, Option<String>)> {
        let head = |branch: &str| repository.read_ref(&RefKind::Branch.full_name(branch)?);
        if let (Some(source), Some(branch)) = (&self.source, &self.branch) {
            let version = repository.resolve(Some(source))?;
            if let Some(head) = head(branch)?.filter(|head| *head != version) {
                bail!(
                    Invalid,
                    "the branch {branch} exists, and holds version {head}: leave ref => out, or choose another name"
                );
            }
            repository.check_name_is_free(RefKind::Branch, branch)?;
            return Ok((branch.clone(), Some(version)));
        }
        let default = repository.default_branch()?;
        let name = self.source.as_ref().or(self.branch.as_ref()).unwrap_or(&default);
        let branch = name.strip_prefix(BRANCHES).unwrap_or(name);
        if check_name(branch).is_ok()
            && let Some(head) = head(branch)?
        {
            return Ok((branch.into(), Some(head)));
        }
        match repository.find(name)? {
            Some(version) => Ok((String::new(), Some(version))),
            None if *name == default || repository.refs()?.is_empty() => {
                check_name(branch).map(|()| (branch.into(), None))
            }
            None => bail!(
                Invalid,
                "{} has no branch {name}, nor such a tag or version. To make the branch, say from where with ref =>",
                repository.root()
            ),
        }
    }

    /// Writes the working catalog. `release` is called before an earlier one is removed.
    fn write(
        &self,
        connection: &Connection,
        repository: &Repository,
        file: &Path,
        release: impl FnOnce() -> Result<()>,
    ) -> Result<State> {
        let (branch, head) = self.start(repository)?;
        let version = head.as_deref().map(|id| repository.live_version(id)).transpose()?;
        let fetched = version.as_ref().map(|version| repository.fetch(connection, version)).transpose()?;
        if let Some(version) = &version {
            repository.index(version)?;
        }

        let scratch = Scratch::temporary()?;
        let draft = scratch.file("working.sqlite");
        let repository_data_path = repository.data_path();
        let data_path = match repository.storage.medium() {
            Medium::Http => format!("{}/", upload_folder(file).display()),
            _ => repository_data_path.clone(),
        };
        let checkout = uuid::Uuid::new_v4().to_string();
        let placement = Placement { data_path: &data_path, repository_data_path: &repository_data_path };
        let thawed = placement.thaw(connection, fetched.as_ref().map(|fetched| &fetched.catalog), &draft, &checkout);
        thawed.context(|| {
            format!("cannot check out version {} of {}", head.as_deref().unwrap_or_default(), repository.root())
        })?;
        let fingerprint = WorkingCatalog::open(connection, &draft)?.fingerprint()?;
        let state = State {
            format: STATE_FORMAT,
            repository: repository.root().into(),
            repository_id: repository.id().into(),
            data_path,
            checkout,
            base: Base { branch, version: head, seq: version.map_or(0, |version| version.seq), fingerprint },
            attempts: Vec::new(),
        };

        file.parent().map_or(Ok(()), create_folder)?;
        let place = Place::lock(file)?;
        // The temporary folder may be on another disk, from which nothing can be renamed.
        let near = Scratch::at(place.scratch_folder())?;
        std::fs::copy(&draft, near.file("working.sqlite")).context(|| format!("cannot write {}", file.display()))?;
        self.check_replaceable(connection, repository, &place)?;
        if let (Some(_), Some(branch)) = (&self.source, &self.branch) {
            repository.create_ref(RefKind::Branch, branch, state.base.version.as_deref(), false)?;
        }
        release()?;
        fault::point("checkout.before_exclude")?;
        let _alone = exclude_openers(file)?;
        // Until now, whoever had it open could still write.
        self.check_replaceable(connection, repository, &place)?;
        // In this order, a catalog is never without its own state.
        clear(&place)?;
        fault::point("checkout.after_clear")?;
        place.save(&state)?;
        fault::point("checkout.after_state")?;
        place.install(&near.file("working.sqlite"), &place.catalog)?;
        Ok(state)
    }

    fn check_replaceable(&self, connection: &Connection, repository: &Repository, place: &Place) -> Result<()> {
        let shown = sql::literal(&self.path);
        if !place.catalog.exists() {
            return Ok(());
        }
        if !place.state_file().exists() {
            bail!(Invalid, "{shown} exists and is not a working catalog: choose another path");
        }
        if self.force {
            return Ok(());
        }
        let subject = || format!("cannot tell whether {shown} has uncommitted work (force => true discards it)");
        let working = WorkingCatalog::open(connection, &place.catalog).context(subject)?;
        let mut state = place.load(&working).context(subject)?;
        if state.repository_id == repository.id() {
            place.settle(&mut state, repository)?;
        }
        if state.base.is_left_by(&working)? {
            bail!(
                Conflict,
                "{shown} has uncommitted work: commit it, choose another path, or discard it with force => true"
            );
        }
        Ok(())
    }
}

/// Another process with the catalog open would go on writing by what it knows of the old one.
fn exclude_openers(file: &Path) -> Result<Guard> {
    let folder = locks_folder(file);
    create_folder(&folder)?;
    let guard =
        crate::coordination::folder_locks(folder).acquire(Lock::Open, Mode::Exclusive, Duration::from_secs(2))?;
    guard.ok_or_else(|| {
        error!(Unavailable, "{} is open elsewhere: close it there, or choose another path", file.display())
    })
}

/// Removes a working catalog, SQLite's files beside it, and the files that it has not uploaded.
fn clear(place: &Place) -> Result<()> {
    let files = ["", "-wal", "-shm", "-journal"].map(|suffix| beside(&place.catalog, suffix));
    for path in files.into_iter().chain([upload_folder(&place.catalog)]) {
        match if path.is_dir() { std::fs::remove_dir_all(&path) } else { std::fs::remove_file(&path) } {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            outcome => outcome.context(|| format!("cannot remove {}", path.display()))?,
        }
    }
    Ok(())
}
