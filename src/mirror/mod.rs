//! Tables of a Postgres database, copied into the lake and then followed by logical replication.
//!
//! `calls` stores what is to be mirrored. Each process that has made the call runs `lead`, and one at a time gets the lead.
//! It makes the lake's tables match (`reshape`), fills those that need it (`copy`), and then stores changes (`stream`).

mod calls;
mod copy;
mod describe;
mod lead;
mod link;
mod lookout;
mod moves;
mod pgoutput;
mod reader;
mod relation;
mod reshape;
mod rows;
mod source;
mod state;
mod status;
mod stream;
mod term;
mod types;

pub use source::parse_source;
pub use status::list;

use crate::error::{Error, Result, bail};
use crate::host::{Pool, Signal};
use crate::pg::Settings;
use crate::store::Store;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A place in the source's own log.
type Position = u64;

/// One process's part in a mirror.
pub struct Follower {
    pub source: Settings,
    pub signal: Signal,
    /// The furthest position that a call has waited for. Until it is reached, progress is posted more often.
    awaited: AtomicU64,
    /// Why it has failed since it last worked.
    failure: Mutex<Option<Error>>,
}

/// A mirror in an open lake.
#[derive(Clone, Copy)]
pub struct Mirror<'a> {
    pub store: &'a Store,
    pub pool: &'a Arc<Pool>,
    pub name: &'a str,
    /// Is told of each new trouble.
    pub log: &'a dyn Fn(&str),
}

/// Why the lead is given up. A table is named as in the source.
enum Halt {
    Failed(Error),
    /// Something has changed that the next lead will see to.
    Again,
    /// The table has had a change that only a new copy shows.
    Copy(String),
    /// The table cannot be followed.
    Stop(String, Error),
}

type Led<T> = Result<T, Halt>;

impl From<Error> for Halt {
    fn from(cause: Error) -> Self {
        Self::Failed(cause)
    }
}

impl Halt {
    /// After an error in work on one table.
    fn at(table: &str, cause: Error) -> Self {
        if source::is_lasting(&cause) { Self::Stop(table.into(), cause) } else { Self::Failed(cause) }
    }
}

impl Follower {
    pub fn new(source: Settings) -> Self {
        Self { source, signal: Signal::default(), awaited: AtomicU64::new(0), failure: Mutex::default() }
    }

    fn awaited(&self) -> Position {
        self.awaited.load(Ordering::Relaxed)
    }

    fn check_running(&self) -> Result<()> {
        if self.signal.is_stopped() {
            bail!(Closed, "it was dropped or stopped, or its lake was closed");
        }
        Ok(())
    }
}
