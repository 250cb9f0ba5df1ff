//! The core's port `Tables`: what a flush does with rows, done by `pending`.

use super::Position;
use super::port::Port;
use crate::data::{Batch, Changes, Entry};
use crate::ducklake::{Schema, holds_deletes};
use crate::error::{Error, Result};
use crate::ids::Lsn;
use crate::pending::{self, Net, Resolved, letters};
use crate::{disk, fault, system_tables};
use lakefront_core::ports::{NewFile, Tables};

impl Tables for Port<'_> {
    type Net = Net;
    type DeadLetters = Batch;

    fn resolve(&self, schema: &Schema, entries: &[Entry], resolved: &mut Resolved) -> Result<()> {
        self.with(|connection| pending::resolve(connection, schema, entries, resolved))
    }

    fn fold(&self, steps: Vec<Changes>) -> Result<Net> {
        let joined = Changes::concat(&steps)?;
        drop(steps);
        Net::of(&joined)
    }

    fn apply(&self, position: &Position, net: &Net, room: u64) -> Result<()> {
        if net.table().is_system() {
            return self.add_dead_letters(net.rows.clone());
        }
        self.note_partitions(&position.schema, net)?;
        self.with(|connection| {
            let (store, table) = (self.store, net.table());
            let doubts = store.doubts(connection, position, table)?;
            // A file in an object store passes through memory whole, to be backed up.
            let must_be_small = net.patches.len() > 1 && disk::local_path(position.schema.folder(table)).is_none();
            let patch_bytes = if must_be_small { store.lake.row_bytes(connection, table.id)? } else { 0 };
            net.pieces(room, patch_bytes)
                .try_for_each(|piece| pending::apply(connection, store.attachment(), &piece, &doubts))
        })
    }

    fn repeated_bytes(&self, files: &[NewFile]) -> u64 {
        files.iter().filter(|file| holds_deletes(&file.path)).map(|file| file.size).sum()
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
