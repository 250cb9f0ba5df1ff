//! The schema that writes are checked against, kept so that a write needs no query to learn that it still holds.
//!
//! Postgres tests the schema's version inside the append. For a file catalog, the size and time of its files stand in.

use super::{DatedSchema, Store};
use crate::error::Result;
use crate::host::Connection;
use crate::lake::Schema;
use crate::wal::Basis;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// A commit reaches the file before it can be read, and file times are coarse. So a stamp says that nothing has changed
/// only if it was this old when the schema was read.
const SETTLED: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Checked {
    pub schema: Arc<Schema>,
    pub basis: Basis,
    /// The table whose key is being declared.
    pub keying: Option<i64>,
    stamp: Option<[Option<(u64, SystemTime)>; 2]>,
}

impl Checked {
    pub fn dated_schema(&self) -> DatedSchema {
        DatedSchema { history: self.basis.history, schema: self.schema.clone() }
    }
}

impl Store {
    /// What the last writer saw, if it is likely to hold.
    pub fn cached_basis(&self) -> Option<Checked> {
        let checked = self.checked.lock().clone()?;
        // Whoever has loaded a newer schema has seen a commit that was slow to show.
        let is_newest = self.schema.try_lock()?.as_ref()?.date() == checked.dated_schema().date();
        (is_newest && (self.postgres.is_some() || checked.stamp == Some(self.lake.file_stamp()))).then_some(checked)
    }

    pub fn fresh_basis(&self, connection: &Connection) -> Result<Checked> {
        self.check_attached(connection)?;
        let stamp = self.lake.file_stamp();
        let is_settled = stamp.iter().flatten().all(|(_, time)| time.elapsed().is_ok_and(|age| age > SETTLED));
        // In this order, a writer that finds a key's declaration over also finds the key.
        let control = self.log.control()?;
        let DatedSchema { history, schema } = self.dated_schema(connection)?;
        let basis = Basis { history, schema_version: schema.version, epoch: control.epoch };
        let checked = Checked { schema, basis, keying: control.keying, stamp: is_settled.then_some(stamp) };
        *self.checked.lock() = Some(checked.clone());
        Ok(checked)
    }
}
