//! A lake on a copy of a catalog, in memory. It shares the data files, and whatever is done to it stays unseen.

use super::freeze::fingerprint;
use super::load::load;
use super::{Attached, Blank, Frozen, FrozenTable, Outline, Placement, WorkingCatalog};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{SnapshotId, TableId};
use crate::{sql, system_tables};

pub struct PrivateLake<'a> {
    // Declared first: they end before the catalog does.
    attachment: Attached<'a>,
    blank: Blank<'a>,
    /// Where new files go.
    data_path: String,
    repository_data_path: String,
    /// Of the catalog that was copied.
    pub(super) fingerprint: String,
    pub outline: Outline,
}

impl<'a> PrivateLake<'a> {
    /// A copy of `frozen`, or else an empty lake.
    pub fn of_version(connection: &'a Connection, frozen: Option<&Frozen>, placement: &Placement) -> Result<Self> {
        let blank = Blank::new(connection, ":memory:")?;
        if let Some(frozen) = frozen {
            connection.transaction(|| placement.copy(&frozen.0, &blank.catalog))?;
        }
        Self::open(blank, placement)
    }

    /// It lacks whatever is inlined.
    pub fn of_working(working: &WorkingCatalog<'a>, placement: &Placement) -> Result<Self> {
        let connection = working.0.connection;
        let blank = Blank::new(connection, ":memory:")?;
        connection.transaction(|| working.copy_into(&blank.catalog))?;
        connection.execute(&blank.catalog.sql("DELETE FROM {db}.ducklake_inlined_data_tables"))?;
        Self::open(blank, placement)
    }

    fn open(blank: Blank<'a>, placement: &Placement) -> Result<Self> {
        blank.catalog.localise(placement.data_path)?;
        let mut lake = Self {
            attachment: attach(&blank.catalog, placement.data_path, true)?,
            data_path: placement.data_path.into(),
            repository_data_path: placement.repository_data_path.into(),
            fingerprint: fingerprint(&blank.catalog)?,
            outline: Outline::default(),
            blank,
        };
        lake.reload().map(|()| lake)
    }

    /// Reads [`PrivateLake::outline`] anew.
    pub fn reload(&mut self) -> Result<()> {
        self.outline = load(self.catalog(), &self.repository_data_path)?;
        if self.outline.system_table("keys").is_some() {
            let mut keys = system_tables::keys(self.catalog().connection, self.name(), self.snapshot()?)?;
            for table in &mut self.outline.tables {
                // A key that has lost a column is no key.
                let has = |id: &_| table.columns.iter().any(|column| column.id == *id);
                let key = keys.remove(&table.id).filter(|key| key.columns.iter().all(has)).unwrap_or_default();
                table.key = system_tables::StoredKey { order_by: key.order_by.filter(has), ..key };
            }
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.attachment.name
    }

    /// The name in SQL of one of its tables.
    pub fn path(&self, table: &FrozenTable) -> String {
        sql::path(&[self.name(), &table.schema, &table.name])
    }

    /// A name in SQL for a table of intermediate results, which ends with the lake.
    pub fn scratch_table(&self) -> String {
        self.catalog().table(&format!("scratch_{}", uuid::Uuid::new_v4().simple()))
    }

    /// Runs `work` while the table seems to have only these of its data files, so that no other is read.
    pub fn with_only<T>(&self, table: TableId, file_ids: &[i64], work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (catalog, ids) = (self.catalog(), sql::list(file_ids.iter().map(i64::to_string)));
        let flip = |condition: &str| {
            let update = format!("UPDATE {{db}}.ducklake_data_file SET table_id = -1 - table_id WHERE {condition}");
            catalog.connection.execute(&catalog.sql(&update))
        };
        flip(&format!("table_id = {table} AND data_file_id NOT IN (SELECT unnest([{ids}]::BIGINT[]))"))?;
        let value = work()?;
        flip("table_id < 0").map(|()| value)
    }

    /// Attaches it anew, as DuckLake reads the stored options only then. From now on it is in `duckdb_databases()`.
    pub fn prepare_to_write(&mut self) -> Result<()> {
        let attachment = attach(self.catalog(), &self.data_path, false)?;
        // To detach the first would detach the catalog.
        self.blank.lakes.push(std::mem::replace(&mut self.attachment, attachment));
        Ok(())
    }

    pub(super) fn snapshot(&self) -> Result<SnapshotId> {
        self.catalog().connection.value(&self.catalog().sql("SELECT max(snapshot_id) FROM {db}.ducklake_snapshot"))
    }

    pub(super) fn catalog(&self) -> &Attached<'a> {
        &self.blank.catalog
    }
}

fn attach<'a>(catalog: &Attached<'a>, data_path: &str, is_hidden: bool) -> Result<Attached<'a>> {
    let (data_path, name) = (sql::literal(data_path), &catalog.name);
    let options = format!("DATA_PATH {data_path}, METADATA_CATALOG '{name}', HIDDEN {is_hidden}, META_HIDDEN true");
    Attached::new(catalog.connection, "ducklake::memory:", &options)
}
