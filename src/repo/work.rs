//! A working catalog together with its repository, for the length of one call.

use super::Repository;
use super::frozen::{Placement, PrivateLake, WorkingCatalog};
use super::working::{Place, State};
use crate::ducklake::Lake;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::runtime::Database;
use crate::storage::Access;

pub(super) struct Work<'a> {
    pub connection: &'a Connection,
    /// What the user has attached it as.
    pub lake: String,
    pub is_read_only: bool,
    pub repository: Repository,
    pub catalog: WorkingCatalog<'a>,
    pub state: State,
    /// The versions that it has merged since its last commit.
    pub merged: Vec<String>,
    pub place: Place,
}

impl<'a> Work<'a> {
    pub fn open(database: &Database, connection: &'a Connection, name: &str, access: &Access) -> Result<Self> {
        let lake = Lake::find(connection, name)?;
        let Some(file) = lake.catalog.file().filter(|_| lake.is_working_catalog()) else {
            bail!(
                Invalid,
                "{name} is not a working catalog: make one with lakefront_checkout, and copy the tables into it"
            );
        };
        let (place, catalog) = (Place::lock(file)?, WorkingCatalog::open(connection, file)?);
        let mut state = place.load(&catalog)?;
        let s3 = access.s3.clone().or_else(|| database.find(name)?.s3());
        let repository = Repository::open(&state.repository, &Access { s3, ..access.clone() })?;
        if repository.id() != state.repository_id {
            bail!(
                Conflict,
                "{} is no longer the repository that {name} came from: check it out to a new path, and copy your work there",
                repository.root(),
            );
        }
        place.settle(&mut state, &repository)?;
        let merged = catalog.merged(state.base.version.as_deref())?;
        Ok(Self {
            connection,
            is_read_only: lake.read_only,
            lake: lake.name,
            repository,
            catalog,
            state,
            merged,
            place,
        })
    }

    /// Those that its next commit would have.
    pub fn parents(&self) -> Vec<String> {
        self.state.base.version.iter().chain(&self.merged).cloned().collect()
    }

    /// The version that its branch holds now.
    pub fn head(&self) -> Result<Option<String>> {
        match self.state.base.branch.as_str() {
            "" => Ok(None),
            branch => self.repository.read_ref(&super::RefKind::Branch.full_name(branch)?),
        }
    }

    pub fn private_lake(&self) -> Result<PrivateLake<'a>> {
        self.repository.share_access(self.connection)?;
        let placement =
            Placement { data_path: &self.state.data_path, repository_data_path: &self.repository.data_path() };
        PrivateLake::of_working(&self.catalog, &placement)
    }
}
