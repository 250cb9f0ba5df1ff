//! The core's `Codec`. An entry names the layout of each of its tables by a hash, and the layouts are stored once.

use super::deciding::NEEDS_MIGRATION;
use super::{Database, entry};
use crate::data::{Changes, Table, row};
use crate::error::{Result, bail, error};
use crate::ids::Lsn;
use lakefront_core::entry::Codec;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

pub(super) struct Layouts {
    database: Database,
    /// Of the log, when it was opened. It only rises.
    format: i64,
    /// Those that are known to be in the database, by their hash.
    stored: Mutex<HashMap<i64, Arc<Table>>>,
}

impl Layouts {
    pub fn new(database: Database) -> Result<Self> {
        Ok(Self { format: database.format()?, database, stored: Mutex::default() })
    }

    fn load(&self, hash: i64) -> Result<Arc<Table>> {
        if let Some(table) = self.stored.lock().get(&hash) {
            return Ok(table.clone());
        }
        let json: Option<String> =
            self.database.value("SELECT definition FROM {p}layouts WHERE id = $1", row![hash])?;
        let table = json.and_then(|json| Table::from_json(&json)).filter(|table| table.layout == hash);
        let table = Arc::new(table.ok_or_else(|| error!(Corrupt, "the WAL's layout {hash} is missing or damaged"))?);
        self.stored.lock().insert(hash, table.clone());
        Ok(table)
    }

    fn store(&self, table: &Arc<Table>) -> Result<()> {
        let sql = "INSERT INTO {p}layouts VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.database.run(sql, row![table.layout, table.to_json()])?;
        self.stored.lock().insert(table.layout, table.clone());
        Ok(())
    }
}

impl Codec<Changes> for Layouts {
    fn encode(&self, steps: &[Changes]) -> Result<Vec<u8>> {
        let version = entry::Version::choose(self.format, steps);
        if version == entry::Version::Extended && self.format < 2 {
            bail!(Unavailable, "nothing was written: a truncate or a rejected row {NEEDS_MIGRATION}");
        }
        let bytes = entry::encode(steps, version)?;
        let is_new = |step: &&Changes| !self.stored.lock().contains_key(&step.table.layout);
        steps.iter().filter(is_new).try_for_each(|step| self.store(&step.table))?;
        Ok(bytes)
    }

    fn is_ready_for(&self, steps: &[Changes]) -> bool {
        let stored = self.stored.lock();
        steps.iter().all(|step| stored.contains_key(&step.table.layout))
    }

    fn decode(&self, lsn: Lsn, bytes: &[u8]) -> Result<Vec<Changes>> {
        entry::decode(lsn, bytes, |hash| self.load(hash))
    }

    fn decode_at_once(&self, lsn: Lsn, bytes: &[u8]) -> Option<Vec<Changes>> {
        let known =
            |hash| self.stored.lock().get(&hash).cloned().ok_or_else(|| error!(Unavailable, "it needs a query"));
        entry::decode(lsn, bytes, known).ok()
    }

    fn store_again(&self) -> Result<()> {
        let tables: Vec<_> = self.stored.lock().values().cloned().collect();
        tables.iter().try_for_each(|table| self.store(table))
    }
}
