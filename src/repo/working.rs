//! What a working catalog remembers, in the file beside it: its repository, its branch and the version it stands on.

use super::graph::Graph;
use super::{RefKind, Repository, format};
use crate::disk::{FileLock, beside, sync_path};
use crate::ducklake::working::STATE_SUFFIX;
use crate::error::{Context, Result, bail};
use crate::repo::frozen::WorkingCatalog;
use crate::time::{WAIT_LIMIT, poll};
use lakefront_core::ports::Mode;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub(super) const STATE_FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub format: u64,
    pub repository: String,
    pub repository_id: String,
    pub data_path: String,
    /// Also stored in the catalog, so that one file cannot be swapped without the other.
    pub checkout: String,
    #[serde(flatten)]
    pub base: Base,
    /// Commits that were about to move their branch when they were last heard of.
    pub attempts: Vec<Base>,
}

/// A version, and the state of the working catalog that equals it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Base {
    /// Empty if a tag or a version was checked out, until a commit names one.
    pub branch: String,
    /// `None` before the first commit.
    pub version: Option<String>,
    pub seq: u64,
    pub fingerprint: String,
}

/// The files of one working catalog, which no other checkout or commit touches while this lives.
pub(super) struct Place {
    pub catalog: PathBuf,
    _lock: FileLock,
}

/// Where a working catalog's new files wait for a commit over HTTP.
pub(super) fn upload_folder(catalog: &Path) -> PathBuf {
    beside(catalog, ".fdl.data")
}

impl Place {
    pub fn lock(catalog: &Path) -> Result<Self> {
        let path = beside(catalog, ".fdl.lock");
        let Some(lock) = poll(WAIT_LIMIT, || FileLock::try_new(&path, Mode::Exclusive))? else {
            bail!(
                Unavailable,
                "another checkout or commit is at work on {}: try again once it has ended",
                catalog.display()
            );
        };
        Ok(Self { catalog: catalog.to_owned(), _lock: lock })
    }

    pub fn state_file(&self) -> PathBuf {
        beside(&self.catalog, STATE_SUFFIX)
    }

    pub fn scratch_folder(&self) -> PathBuf {
        beside(&self.catalog, ".fdl.tmp")
    }

    /// The state, if it is that of `catalog`.
    pub fn load(&self, catalog: &WorkingCatalog) -> Result<State> {
        #[derive(Deserialize)]
        struct Stated {
            format: u64,
        }
        let read = || {
            let bytes = std::fs::read(self.state_file())?;
            let Stated { format } = format::from_json(&bytes)?;
            if format > STATE_FORMAT {
                bail!(Invalid, "it has format {format}, and this lakefront knows {STATE_FORMAT}: upgrade lakefront");
            }
            let state: State = format::from_json(&bytes)?;
            if catalog.checkout()?.as_ref() != Some(&state.checkout) {
                bail!(
                    Invalid,
                    "it is of another catalog than the one beside it: check out to a new path, and copy your work there"
                );
            }
            Ok(state)
        };
        read().context(|| self.state_file().display().to_string())
    }

    pub fn save(&self, state: &State) -> Result<()> {
        let draft = beside(&self.state_file(), ".tmp");
        std::fs::write(&draft, format::to_json(state)?).context(|| format!("cannot write {}", draft.display()))?;
        self.install(&draft, &self.state_file())
    }

    /// Renames `draft` to `target`, a file of this place, durably.
    pub fn install(&self, draft: &Path, target: &Path) -> Result<()> {
        sync_path(draft)?;
        std::fs::rename(draft, target).context(|| format!("cannot write {}", target.display()))?;
        self.catalog.parent().map_or(Ok(()), sync_path)
    }

    /// Goes on from a commit that moved its branch but was cut off before it could record that.
    pub fn settle(&self, state: &mut State, repository: &Repository) -> Result<()> {
        for attempt in state.attempts.clone() {
            let head = repository.read_ref(&RefKind::Branch.full_name(&attempt.branch)?)?;
            if attempt.landed(repository, head.as_deref())? {
                return self.advance(state, attempt, repository);
            }
        }
        Ok(())
    }

    pub fn advance(&self, state: &mut State, base: Base, repository: &Repository) -> Result<()> {
        // refs.json is advisory, and a commit that has happened must not be reported as failed.
        let _ = repository.summarise(&RefKind::Branch.full_name(&base.branch)?);
        crate::fault::point("commit.before_state")?;
        (state.base, state.attempts) = (base, Vec::new());
        self.save(state)
    }
}

impl Base {
    /// Whether `catalog`, which stands on this, has anything to commit.
    pub fn is_left_by(&self, catalog: &WorkingCatalog) -> Result<bool> {
        Ok(catalog.fingerprint()? != self.fingerprint || !catalog.merged(self.version.as_deref())?.is_empty())
    }

    /// Whether the branch, which holds `head`, has passed through this version.
    pub fn landed(&self, repository: &Repository, head: Option<&str>) -> Result<bool> {
        let (Some(head), Some(version)) = (head, &self.version) else { return Ok(false) };
        Graph::new(repository).reaches(&[head.into()], version)
    }
}
