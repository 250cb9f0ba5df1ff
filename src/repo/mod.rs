//! Repositories of frozen catalogs, and the working catalogs that are checked out of them.
//!
//! A repository is only files. A version is written once, and becomes visible when a conditional write moves a ref to
//! it. The catalogs themselves are made by `frozen`.

mod attach;
mod changes;
mod checkout;
mod commit;
mod data_files;
mod diff;
mod expire;
mod format;
mod frozen;
mod gc;
mod graph;
mod history;
mod index;
mod merge;
mod pairing;
mod refs;
mod scratch;
mod spelling;
mod status;
mod work;
mod working;

pub use checkout::Checkout;
pub use commit::Commit;
pub use expire::Retention;
pub use merge::{CONFLICT_COLUMNS, Merge, OnConflict};
pub use refs::RefKind;
pub use status::Status;

use crate::error::{Context, Result, bail};
use crate::host::Connection;
use crate::s3::S3Options;
use crate::sql;
use crate::storage::{Access, Condition, Medium, Object, Storage};
use format::{FORMAT, Manifest};
use xxhash_rust::xxh3::xxh3_64;

const MANIFEST: &str = "fdl.json";

pub struct Repository {
    storage: Storage,
    access: Access,
    manifest: Manifest,
    /// `fdl.json` as it was read.
    stored_manifest: Object,
}

impl Repository {
    pub fn open(location: &str, access: &Access) -> Result<Self> {
        let storage = Storage::open(location, access)?;
        let Some(stored_manifest) = storage.get(MANIFEST)? else {
            bail!(
                Invalid,
                "there is no repository at {}: check the location, or make one with lakefront_repo_init",
                storage.root()
            );
        };
        let manifest = format::from_versioned_json::<Manifest>(&stored_manifest.bytes)
            .and_then(|manifest| manifest.check().map(|()| manifest))
            .context(|| format!("{}{MANIFEST}", storage.root()))?;
        Ok(Self { storage, access: access.clone(), manifest, stored_manifest })
    }

    /// Also returns whether this call made it.
    pub fn init(location: &str, access: &Access) -> Result<(Self, bool)> {
        let storage = Storage::open(location, access)?;
        let manifest = Manifest { fdl: FORMAT.into(), id: uuid::Uuid::new_v4().to_string(), data_dir: "data/".into() };
        if storage.head(MANIFEST)?.is_none() {
            // gc would take another lake's files for garbage. Where nothing can be listed, it cannot run.
            let files = listed(&storage, &manifest.data_dir)?.unwrap_or_default();
            if files.iter().any(|key| format::is_lake_file(key)) && storage.head(MANIFEST)?.is_none() {
                bail!(Invalid, "{}data/ holds the files of another lake: choose an empty place", storage.root());
            }
            storage.put(MANIFEST, format::to_json(&manifest)?, &Condition::Absent)?;
        }
        let repository = Self::open(location, access)?;
        if repository.storage.head(refs::HEAD)?.is_none() {
            repository.check_conditional_writes()?;
            repository.start_refs()?;
        }
        let created = repository.manifest.id == manifest.id;
        Ok((repository, created))
    }

    pub fn root(&self) -> &str {
        self.storage.root()
    }

    pub fn id(&self) -> &str {
        &self.manifest.id
    }

    fn data_path(&self) -> String {
        format!("{}{}", self.root(), self.manifest.data_dir)
    }

    /// Without them, racing commits would overwrite each other.
    fn check_conditional_writes(&self) -> Result<()> {
        if !self.storage.honours_conditions(MANIFEST, &self.stored_manifest)? {
            bail!(
                Invalid,
                "the server of {} ignores conditional writes, so one commit could erase another: use a server that \
                 gives ETags and honours If-Match and If-None-Match on PUT",
                self.root()
            );
        }
        Ok(())
    }

    /// Lets DuckDB reach the data files as this call reaches the repository.
    fn share_access(&self, connection: &Connection) -> Result<()> {
        match self.storage.medium() {
            Medium::Folder => Ok(()),
            Medium::S3 => {
                let options = self.access.s3.clone().or_else(S3Options::from_env);
                // An earlier open may have left a secret for the data path, and the longer scope wins.
                let share = |options: S3Options| {
                    [self.root(), &self.data_path()]
                        .iter()
                        .try_for_each(|scope| options.create_secret(connection, scope))
                };
                options.map_or(Ok(()), share)
            }
            Medium::Http => {
                connection.load_extension("httpfs")?;
                let Some(token) = &self.access.token else { return Ok(()) };
                connection.execute(&format!(
                    "CREATE OR REPLACE TEMPORARY SECRET __lakefront_{:016x} (TYPE http, BEARER_TOKEN {}, SCOPE {})",
                    xxh3_64(self.root().as_bytes()),
                    sql::literal(token),
                    sql::literal(self.root()),
                ))
            }
        }
    }
}

/// The keys below `folder`, or `None` from a web server that does not list them.
fn listed(storage: &Storage, folder: &str) -> Result<Option<Vec<String>>> {
    match storage.list(folder) {
        Err(_) if storage.medium() == Medium::Http => Ok(None),
        entries => Ok(Some(entries?.into_iter().map(|entry| entry.key).collect())),
    }
}
