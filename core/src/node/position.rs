//! Where the lake stands: its newest snapshot, with that snapshot's schema and watermark.

use super::{Node, Session};
use crate::clock::{WAIT_LIMIT, micros, poll, take_turn};
use crate::error::{Result, error};
use crate::ids::{History, Lsn};
use crate::log::Gaps;
use crate::ports::{Lake, Position, Snapshot, Stamp};
use crate::watermark::Watermark;
use std::sync::Arc;

/// A schema, and the history that it was read in. A lake that has moved backwards uses its versions again.
pub struct DatedSchema<S> {
    pub history: History,
    pub version: i64,
    pub schema: Arc<S>,
}

impl<S> DatedSchema<S> {
    /// Higher for one that was current later.
    pub fn date(&self) -> (History, i64) {
        (self.history, self.version)
    }
}

impl<S> Clone for DatedSchema<S> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), ..*self }
    }
}

impl<S> Position<S> {
    pub fn dated_schema(&self) -> DatedSchema<S> {
        DatedSchema { history: self.history, version: self.snapshot.schema_version, schema: self.schema.clone() }
    }
}

impl<Schema, Step> Node<Schema, Step> {
    /// The watermark as this process last saw it, without a query.
    pub fn known_watermark(&self) -> Watermark {
        self.position.lock().as_ref().map(|known| known.watermark.clone()).unwrap_or_default()
    }

    /// The next position is then read from the lake, and not derived from the last.
    pub fn forget_position(&self) {
        self.position.lock().take();
    }

    /// Whether this process has neither loaded a newer schema, nor is about to.
    pub(crate) fn is_newest(&self, schema: &DatedSchema<Schema>) -> bool {
        !self.loading_schema.is_locked() && self.schema.lock().date() == schema.date()
    }

    fn known_schema(&self, date: (History, i64)) -> Option<Arc<Schema>> {
        let known = self.schema.lock();
        (known.date() == date).then(|| known.schema.clone())
    }
}

impl<L: Lake> Session<'_, L> {
    /// The newest snapshot.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.joined_snapshot()?.0)
    }

    /// The newest schema.
    pub fn schema(&self) -> Result<DatedSchema<L::Schema>> {
        let (snapshot, history) = self.joined_snapshot()?;
        Ok(DatedSchema { history, version: snapshot.schema_version, schema: self.schema_in(history, snapshot)? })
    }

    /// The schema of any snapshot.
    pub fn schema_at(&self, snapshot: Snapshot) -> Result<Arc<L::Schema>> {
        let history = self.node.log().history();
        self.node.known_schema((history, snapshot.schema_version)).map_or_else(|| self.load(history, snapshot), Ok)
    }

    fn load(&self, history: History, snapshot: Snapshot) -> Result<Arc<L::Schema>> {
        let known = self.node.schema.lock().clone();
        let is_earlier = known.history == history && known.version < snapshot.schema_version;
        self.lake.load_schema(snapshot, is_earlier.then_some(&known.schema)).map(Arc::new)
    }

    pub fn position(&self) -> Result<Position<L::Schema>> {
        let (snapshot, history) = self.joined_snapshot()?;
        self.position_at(history, snapshot)
    }

    /// The end of the log, and then the position. So its snapshot knows every table that the entries name. Both are of
    /// one history.
    pub fn end_and_position(&self, gaps: Gaps) -> Result<(Lsn, Position<L::Schema>)> {
        let (end, position) = self.in_one_history(|| Ok((self.node.log().end(gaps)?, self.position()?)))?;
        Ok((end.max(position.watermark.lsn), position))
    }

    /// The lake's stamp, if it vouches for what is read next.
    pub(crate) fn settled_stamp(&self) -> Option<Stamp> {
        let settled_at = self.node.clock.now() - micros(Stamp::SETTLES_IN);
        self.lake.stamp().filter(|stamp| stamp.0.iter().flatten().all(|(_, time)| *time < settled_at))
    }

    /// Repeats `read` until all of it is from one server. After a failover, numbers from the old one mean something else.
    pub(crate) fn in_one_history<T>(&self, read: impl Fn() -> Result<T>) -> Result<T> {
        let attempt = || {
            let (history, value) = (self.node.log().history(), read()?);
            Ok((self.node.log().history() == history).then_some(value))
        };
        poll(&*self.node.clock, WAIT_LIMIT, attempt)?
            .ok_or_else(|| error!(Unavailable, "the connection to the WAL kept breaking for {WAIT_LIMIT:?}"))
    }

    pub(super) fn position_at(&self, history: History, snapshot: Snapshot) -> Result<Position<L::Schema>> {
        let schema = self.schema_in(history, snapshot)?;
        let known = self.node.position.lock().clone().filter(|known| known.history == history);
        let watermark = match known {
            Some(known) if known.snapshot == snapshot => known.watermark,
            known => self.lake.watermark(snapshot, &schema, known.as_ref())?,
        };
        let position = Position { history, snapshot, schema, watermark };
        *self.node.position.lock() = Some(position.clone());
        Ok(position)
    }

    /// `snapshot` was the newest a moment ago.
    fn schema_in(&self, history: History, snapshot: Snapshot) -> Result<Arc<L::Schema>> {
        let (node, version) = (self.node, snapshot.schema_version);
        if let Some(known) = node.known_schema((history, version)) {
            return Ok(known);
        }
        let _turn = take_turn(&*node.clock, &node.loading_schema, "loading the schema")?;
        if let Some(known) = node.known_schema((history, version)) {
            return Ok(known);
        }
        let schema = self.load(history, snapshot)?;
        if node.schema.lock().date() < (history, version) {
            self.lake.check_identity(&schema)?;
            *node.schema.lock() = DatedSchema { history, version, schema: schema.clone() };
        }
        Ok(schema)
    }
}
