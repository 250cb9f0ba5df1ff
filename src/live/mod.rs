//! Live reads: the lake at one snapshot, with the entries that follow that snapshot's watermark laid over it.

mod overlay;
mod query;
mod stack;
mod tail;
mod views;

pub use overlay::{Layer, Overlay, Part, Shown};
pub use query::overlay_sql;
pub use views::database_name;

use crate::data::{Changes, Table, keys};
use crate::error::{Context, Kind, Result, bail};
use crate::host::Connection;
use crate::ids::{Lsn, TableId};
use crate::store::{Moment, Position, Store};
use lakefront_core::entry::Step;
use lakefront_core::log::Gaps;
use parking_lot::Mutex;
use stack::Stack;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;
use tail::{Tail, View};
use views::Views;

/// DuckDB does not say when a connection closes, so the pins of that many are kept.
const MAX_PINS: usize = 4096;

pub struct Live {
    pub views: Views,
    pins: Mutex<Pins>,
    tail: Mutex<Tail>,
    /// By table id, for the tables that the shared tail cannot serve.
    own_tails: Mutex<HashMap<TableId, Tail>>,
}

/// A user's transaction.
#[derive(Clone, Copy)]
pub struct Reader {
    pub connection: u64,
    pub transaction: u64,
}

/// One prefix of the log: all that a transaction's live views show.
pub struct Pin {
    pub position: Position,
    pub end: Lsn,
    made: Instant,
    /// By table id.
    overlays: Mutex<HashMap<TableId, Option<Arc<Overlay>>>>,
}

#[derive(Default)]
struct Pins {
    /// By connection, with the transaction that it is for.
    held: HashMap<u64, (u64, Arc<Pin>)>,
    /// The newest transaction whose pin was dropped for want of room.
    forgotten: u64,
}

impl Pin {
    pub fn now(store: &Store, connection: &Connection, gaps: Gaps) -> Result<Self> {
        let (end, position) = store.session(connection).end_and_position(gaps)?;
        Ok(Self::at(position, end))
    }

    fn at(position: Position, end: Lsn) -> Self {
        Self { end, position, made: Instant::now(), overlays: Mutex::default() }
    }
}

impl Live {
    pub fn new(lake: &str) -> Self {
        Self { views: Views::new(lake), pins: Mutex::default(), tail: Mutex::default(), own_tails: Mutex::default() }
    }

    /// Made when the transaction first asks.
    pub fn pin(&self, store: &Store, connection: &Connection, reader: Reader) -> Result<Arc<Pin>> {
        let pins = self.pins.lock();
        match pins.held.get(&reader.connection) {
            Some((transaction, pin)) if *transaction == reader.transaction => return Ok(pin.clone()),
            None if reader.transaction <= pins.forgotten => {
                bail!(Conflict, "this transaction is too old: start a new one")
            }
            _ => drop(pins),
        }
        let pin = Arc::new(Pin::now(store, connection, Gaps::Force)?);
        let mut pins = self.pins.lock();
        pins.held.insert(reader.connection, (reader.transaction, pin.clone()));
        if pins.held.len() > MAX_PINS {
            let mut transactions: Vec<_> = pins.held.values().map(|(transaction, _)| *transaction).collect();
            let forgotten = *transactions.select_nth_unstable(MAX_PINS / 8).1;
            pins.held.retain(|_, (transaction, _)| *transaction > forgotten);
            pins.forgotten = pins.forgotten.max(forgotten);
        }
        Ok(pin)
    }

    /// What is pending for a table of the pin's schema, if anything is.
    pub fn overlay(
        &self,
        store: &Store,
        connection: &Connection,
        pin: &Pin,
        table: &Table,
    ) -> Result<Option<Arc<Overlay>>> {
        let watermark = &pin.position.watermark;
        if pin.end == watermark.of(table.id) {
            return Ok(None);
        }
        if let Some(overlay) = pin.overlays.lock().get(&table.id) {
            return Ok(overlay.clone());
        }
        let view = |stack: &mut Stack, parts: &[Changes]| {
            if table.is_keyed() {
                return stack.overlay(parts, pin.end);
            }
            let parts: Vec<_> = parts.iter().map(|part| part.between(stack.after, pin.end)).collect();
            let truncate = parts.iter().rposition(Changes::truncates);
            let layers = parts[truncate.unwrap_or(0)..].iter().map(|part| Shown::whole(Layer::of_folded(part.kept())));
            Ok(Overlay::new(layers.collect(), truncate.map(|at| &parts[at].table)))
        };
        let overlay = self.read(store, connection, pin, table, &view).or_else(|cause| match cause.kind {
            // What it needs has been trimmed, or was read on a connection that is lost.
            Kind::Conflict => Err(cause).context(|| "this transaction is too old to be served: start a new one"),
            _ => Err(cause),
        });
        let overlay = overlay?.map(Arc::new);
        pin.overlays.lock().insert(table.id, overlay.clone());
        Ok(overlay)
    }

    /// Changes that, in this order, do to the keys of `wanted` what all that are pending do. Some are to other keys.
    pub fn changes_of(
        &self,
        store: &Store,
        connection: &Connection,
        moment: &Moment,
        wanted: &Changes,
    ) -> Result<Vec<Changes>> {
        if moment.end == moment.position.watermark.of(wanted.table.id) {
            return Ok(Vec::new());
        }
        let (pin, keys) = (&Pin::at(moment.position.clone(), moment.end), &keys(wanted)?);
        self.read(store, connection, pin, &wanted.table, &|stack, parts| stack.changes_of(parts, pin.end, keys))
    }

    fn read<T>(&self, store: &Store, connection: &Connection, pin: &Pin, table: &Table, view: View<T>) -> Result<T> {
        // A table that is held back needs older entries than the others, and another table's entries may be what fails.
        if !pin.position.watermark.held.contains_key(&table.id)
            && let Ok(found) = self.tail.lock().read(store, connection, pin, table, view)
        {
            return Ok(found);
        }
        let mut tails = self.own_tails.lock();
        tails.entry(table.id).or_insert_with(|| Tail::of_table(table.id)).read(store, connection, pin, table, view)
    }

    /// Frees what the lake holds by now, and what only a pin keeps in memory. An old transaction fetches it again.
    pub fn evict(&self, store: &Store, flushed: Lsn) {
        if let Some(mut tails) = self.own_tails.try_lock().filter(|tails| !tails.is_empty()) {
            let held = store.node().known_watermark().held;
            tails.retain(|id, _| held.contains_key(id));
        }
        self.tail.try_lock().into_iter().for_each(|mut tail| tail.evict(flushed));
        self.pins.lock().held.values().for_each(|(_, pin)| pin.overlays.lock().clear());
    }
}
