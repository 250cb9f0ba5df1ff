//! Reading versions. Nothing of one is used before it has been checked.

use super::Repository;
use super::format::{self, EXPIRED_FILE, Part, VERSION_FILE, Version, version_key};
use super::graph::Graph;
use super::refs::Refs;
use super::scratch::Scratch;
use crate::error::{Context, Result, bail};
use crate::host::Connection;
use crate::repo::frozen::{File, Frozen, Placement, PrivateLake};
use crate::storage::Entry;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

/// A private copy of a version's catalog, whose hash and paths are sound.
pub(super) struct Fetched<'a> {
    // Declared first: the catalog is detached before its file goes.
    pub catalog: Frozen<'a>,
    pub files: Vec<File>,
    pub copy: PathBuf,
    _scratch: Scratch,
}

/// Everything in `refs/` and `versions/`.
pub(super) struct Survey {
    pub refs: Refs,
    pub versions: BTreeMap<String, Version>,
    pub entries: BTreeMap<String, Entry>,
}

impl Survey {
    pub fn has(&self, id: &str, file: &str) -> bool {
        self.entries.contains_key(&version_key(id, file))
    }
}

impl Repository {
    pub(super) fn version(&self, id: &str) -> Result<Version> {
        let key = version_key(id, VERSION_FILE);
        let Some(object) = self.storage.get(&key)? else {
            bail!(Invalid, "{} has no version {id}: lakefront_repo_log lists those of a branch", self.root());
        };
        let version = format::from_versioned_json::<Version>(&object.bytes);
        version.and_then(|version| version.check(id).map(|()| version)).context(|| format!("{}{key}", self.root()))
    }

    pub(super) fn is_expired(&self, id: &str) -> Result<bool> {
        Ok(self.storage.head(&version_key(id, EXPIRED_FILE))?.is_some())
    }

    pub(super) fn live_version(&self, id: &str) -> Result<Version> {
        let version = self.version(id)?;
        if self.is_expired(id)? {
            bail!(Invalid, "version {id} has expired, and cannot be read: lakefront_repo_log shows which have not");
        }
        Ok(version)
    }

    /// From a version back to the first, each with whether it has expired.
    pub fn log(&self, name: Option<&str>) -> Result<Vec<(Version, bool)>> {
        let default = self.default_branch()?;
        if name.is_none_or(|name| name == default) && self.find(&default)?.is_none() {
            return Ok(Vec::new());
        }
        let versions = Graph::new(self).history(&[self.resolve(name)?])?;
        let marks: Vec<_> = versions.iter().map(|version| version_key(&version.id, EXPIRED_FILE)).collect();
        let marks = self.storage.heads(&marks.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(versions.into_iter().zip(marks.iter().map(Option::is_some)).collect())
    }

    /// Streams a file of a version into `out`, and fails unless it is the one that `version.json` describes.
    pub(super) fn download(&self, version: &Version, part: &Part, out: &mut dyn Write) -> Result<()> {
        let key = version_key(&version.id, &part.path);
        let mut checked = Checked { out, hash: Sha256::new(), bytes_left: part.bytes };
        if !self.storage.download(&key, &mut checked)? {
            bail!(Corrupt, "{}{key} is missing: restore it, or use another version", self.root());
        }
        if !format!("{:x}", checked.hash.finalize()).eq_ignore_ascii_case(&part.sha256) {
            bail!(
                Corrupt,
                "{}{key} does not have the SHA-256 in {VERSION_FILE}: restore it, or use another version",
                self.root()
            );
        }
        Ok(())
    }

    pub(super) fn fetch<'a>(&self, connection: &'a Connection, version: &Version) -> Result<Fetched<'a>> {
        let scratch = Scratch::temporary()?;
        let copy = scratch.file(format::CATALOG_FILE);
        self.download(version, &version.metadata, &mut std::fs::File::create_new(&copy)?)?;
        let subject = || format!("version {} of {} is refused, so use another", version.id, self.root());
        let catalog = Frozen::open(connection, &copy).context(subject)?;
        Ok(Fetched { files: catalog.files().context(subject)?, catalog, copy, _scratch: scratch })
    }

    /// A version as a lake, or with `None` an empty lake. Files that are written to it go to `data_path`.
    pub(super) fn private_lake<'a>(
        &self,
        connection: &'a Connection,
        id: Option<&str>,
        data_path: &str,
    ) -> Result<PrivateLake<'a>> {
        let fetched = id.map(|id| self.fetch(connection, &self.live_version(id)?)).transpose()?;
        self.share_access(connection)?;
        let placement = Placement { data_path, repository_data_path: &self.data_path() };
        let lake = PrivateLake::of_version(connection, fetched.as_ref().map(|fetched| &fetched.catalog), &placement);
        lake.context(|| format!("cannot read version {}", id.unwrap_or_default()))
    }

    /// As [`Repository::private_lake`], for reading what a branch, a tag or an id stands for.
    pub(super) fn read<'a>(&self, connection: &'a Connection, name: &str) -> Result<PrivateLake<'a>> {
        self.private_lake(connection, Some(&self.resolve(Some(name))?), &self.data_path())
    }

    /// Reads the refs and then every version. It is an error if a ref or a version names one that is not there.
    pub(super) fn survey(&self) -> Result<Survey> {
        let refs = self.listed_refs()?;
        let entries: BTreeMap<_, _> =
            self.storage.list("versions")?.into_iter().map(|entry| (entry.key.clone(), entry)).collect();
        let mut versions = BTreeMap::new();
        let ids = entries.keys().filter_map(|key| key.strip_prefix("versions/")?.strip_suffix("/version.json"));
        for id in ids {
            versions.insert(id.to_owned(), self.version(id)?);
        }
        let mut named = refs.values().chain(versions.values().flat_map(|version| &version.parents));
        if let Some(id) = named.find(|id| !versions.contains_key(*id)) {
            bail!(Corrupt, "{}{} is missing: restore it", self.root(), version_key(id, VERSION_FILE));
        }
        Ok(Survey { refs, versions, entries })
    }
}

/// Hashes what passes, and stops a file that is longer than it should be.
struct Checked<'a> {
    out: &'a mut dyn Write,
    hash: Sha256,
    bytes_left: u64,
}

impl Write for Checked<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let too_long = || io::Error::other("it is longer than version.json says: restore it, or use another version");
        self.bytes_left = self.bytes_left.checked_sub(bytes.len() as u64).ok_or_else(too_long)?;
        self.hash.update(bytes);
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
