//! Live reads: the lake at one snapshot, with the entries that follow that snapshot's watermark laid over it.

mod query;
mod tail;
mod views;

pub use query::{Part, overlay};
pub use views::database_name;

use crate::data::Table;
use crate::error::{Context, Result, bail};
use crate::host::Connection;
use crate::pending::Net;
use crate::store::{Position, Store};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;
use tail::Tail;
use views::Views;

/// DuckDB does not say when a connection closes, so the pins of that many are kept.
const MAX_PINS: usize = 4096;

pub struct Live {
    pub views: Views,
    pins: Mutex<Pins>,
    tail: Mutex<Tail>,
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
    pub end: u64,
    made: Instant,
    /// By table id.
    nets: Mutex<HashMap<i64, Option<Arc<Net>>>>,
}

#[derive(Default)]
struct Pins {
    /// By connection, with the transaction that it is for.
    held: HashMap<u64, (u64, Arc<Pin>)>,
    /// The newest transaction whose pin was dropped for want of room.
    forgotten: u64,
}

impl Pin {
    /// The log is asked first. The snapshot then knows every table that the entries name.
    pub fn now(store: &Store, connection: &Connection) -> Result<Self> {
        Self::at(store, connection, if store.has_wal() { store.log.end()? } else { 0 })
    }

    /// For a caller that has just asked the log for its end.
    pub fn at(store: &Store, connection: &Connection, end: u64) -> Result<Self> {
        let position = store.position(connection)?;
        Ok(Self { end: end.max(position.watermark), position, made: Instant::now(), nets: Mutex::default() })
    }
}

impl Live {
    pub fn new(lake: &str) -> Self {
        Self { views: Views::new(lake), pins: Mutex::default(), tail: Mutex::default() }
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
        let pin = Arc::new(Pin::now(store, connection)?);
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
    pub fn net(&self, store: &Store, connection: &Connection, pin: &Pin, table: &Table) -> Result<Option<Arc<Net>>> {
        if pin.end == pin.position.watermark {
            return Ok(None);
        }
        if let Some(net) = pin.nets.lock().get(&table.id) {
            return Ok(net.clone());
        }
        let mut tail = self.tail.lock();
        let net = if tail.can_serve(pin) {
            tail.net(store, connection, pin, table)?
        } else {
            drop(tail);
            let net = Tail::default().net(store, connection, pin, table);
            net.context(|| "this transaction is too old to be served: start a new one")?
        };
        pin.nets.lock().insert(table.id, net.clone());
        Ok(net)
    }

    /// Frees what the lake holds by now, and what only a pin keeps in memory. An old transaction fetches it again.
    pub fn evict(&self, flushed: u64) {
        self.tail.try_lock().into_iter().for_each(|mut tail| tail.evict(flushed));
        self.pins.lock().held.values().for_each(|(_, pin)| pin.nets.lock().clear());
    }
}
