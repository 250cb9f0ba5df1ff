//! Where a working catalog stands, and what it has not committed.

use super::diff::{Difference, compare};
use super::work::Work;
use crate::error::Result;
use crate::runtime::Database;
use crate::storage::Access;

pub struct Status {
    pub repository: String,
    pub branch: Option<String>,
    pub version: Option<String>,
    /// What the branch holds now.
    pub head: Option<String>,
    /// The versions that it has merged since its last commit.
    pub merged: Vec<String>,
    /// Whether a commit would make a version.
    pub changed: bool,
    /// A line for each change. `None` if `version` has expired, so that there is nothing to compare with.
    pub uncommitted: Option<Vec<String>>,
}

impl Status {
    pub fn of(database: &Database, name: &str, access: &Access) -> Result<Self> {
        let connection = &*database.pool.get()?;
        let work = Work::open(database, connection, name, access)?;
        let (base, repository) = (&work.state.base, &work.repository);
        let changed = base.is_left_by(&work.catalog)?;
        let uncommitted = match base.version.as_deref() {
            _ if !changed => Some(Vec::new()),
            Some(id) if repository.is_expired(id)? => None,
            id => {
                let committed = repository.private_lake(connection, id, &repository.data_path())?;
                let mut now = work.private_lake()?;
                // Checkout sets it where it is missing.
                now.outline
                    .items
                    .retain(|item, _| item.name != "hive_file_pattern" || committed.outline.items.contains_key(item));
                let inlined = work.catalog.inlined()?.into_iter().map(|(table, what)| format!("{table}: {what}"));
                Some(compare(&committed.outline, &now.outline).into_iter().map(line).chain(inlined).collect())
            }
        };
        Ok(Self {
            repository: repository.root().into(),
            branch: Some(base.branch.clone()).filter(|branch| !branch.is_empty()),
            version: base.version.clone(),
            head: work.head()?,
            merged: work.merged.clone(),
            changed,
            uncommitted,
        })
    }

    pub fn has_branch_moved(&self) -> bool {
        self.branch.is_some() && self.head != self.version
    }
}

fn line(Difference { table, change, column, .. }: Difference) -> String {
    let column = column.map(|name| format!(" {name}")).unwrap_or_default();
    format!("{}{change}{column}", table.map(|name| format!("{name}: ")).unwrap_or_default())
}
