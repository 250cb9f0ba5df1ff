//! The core's port `Tables`: what a flush does with rows, done by `pending`.

use super::Position;
use super::port::Port;
use crate::data::{Batch, Changes, Entry};
use crate::ducklake::Schema;
use crate::error::{Error, Result};
use crate::ids::Lsn;
use crate::pending::{self, Net, Resolved, letters};
use crate::{fault, system_tables};
use lakefront_core::ports::Tables;

impl Tables for Port<'_> {
    type Net = Net;
    type DeadLetters = Batch;

    fn resolve(&self, schema: &Schema, entries: &[Entry], resolved: &mut Resolved) -> Result<()> {
        self.with(|connection| pending::resolve(connection, schema, entries, resolved))
    }

    fn fold(&self, steps: Vec<Changes>) -> Result<Net> {
        let joined = Changes::concat(&steps)?;
        drop(steps);
        pending::fold(&joined)
    }

    fn apply(&self, position: &Position, net: &Net) -> Result<()> {
        self.with(|connection| {
            let doubts = self.store.doubts(connection, position, &net.table)?;
            pending::apply(connection, self.store.attachment(), net, &doubts)
        })
    }

    fn dead_letters(&self, dead: &[(Entry, Error)]) -> Result<Batch> {
        // It is the last thing that a flush asks for before it begins its transaction.
        fault::point("flush.after_read")?;
        self.with(|connection| letters::compose(connection, dead))
    }

    fn letter_of_bytes(&self, lsn: Lsn, bytes: &[u8]) -> Result<Batch> {
        letters::for_damaged(lsn, bytes)
    }

    fn add_dead_letters(&self, letters: Batch) -> Result<()> {
        if letters.len() == 0 {
            return Ok(());
        }
        self.with(|connection| system_tables::add_dead_letters(connection, self.store.attachment(), letters))
    }
}
