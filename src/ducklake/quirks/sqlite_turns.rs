//! On SQLite, any commit that comes after a transaction's first read makes that transaction fail, whichever tables they
//! write, and DuckLake does not retry it. So beside plain SQL that commits without a break, no flush would ever succeed.
//!
//! After a few such failures, a flush takes SQLite's write lock as it begins. Plain SQL that commits meanwhile fails instead.

use crate::ducklake::{Catalog, Lake, inline_small_writes};
use crate::error::{Kind, Result};
use crate::host::Connection;
use crate::system_tables;
use std::sync::atomic::Ordering;

const MOST_LOSSES: usize = 3;

impl Lake {
    /// For a flush's transaction that has just begun.
    pub(in crate::ducklake) fn lock_if_starved(&self, connection: &Connection, attachment: &str) -> Result<()> {
        if matches!(self.catalog, Catalog::Sqlite(_)) && self.lost_flushes.load(Ordering::SeqCst) >= MOST_LOSSES {
            // Only an option is written to the catalog before the commit. This one has that value already.
            inline_small_writes(connection, attachment, system_tables::SCHEMA)?;
        }
        Ok(())
    }

    pub(in crate::ducklake) fn note_flush<T>(&self, outcome: &Result<T>) {
        match outcome {
            Err(cause) if cause.kind == Kind::Conflict => _ = self.lost_flushes.fetch_add(1, Ordering::SeqCst),
            _ => self.lost_flushes.store(0, Ordering::SeqCst),
        }
    }
}
