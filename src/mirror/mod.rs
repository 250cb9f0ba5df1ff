//! Tables of a Postgres database, copied into the lake and then followed by logical replication.
//!
//! `calls` stores what is to be mirrored. Each process that has made the call runs `lead`, and one at a time gets the lead.

mod calls;
mod copy;
mod describe;
mod lead;
mod link;
mod moves;
mod pgoutput;
mod reshape;
mod rows;
mod source;
mod state;
mod status;
mod stream;
mod term;
mod types;

pub use calls::{drop_mirror, register, wait};
pub use source::parse_source;
pub use status::list;

use crate::error::{Error, Result, bail};
use crate::host::{Pool, Signal};
use crate::pg::Settings;
use crate::store::Store;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// A place in the source's own log.
type Position = u64;

/// One process's part in a mirror.
pub struct Follower {
    pub source: Settings,
    pub signal: Signal,
    /// How many calls wait for it. It then looks at everything more often.
    waiters: AtomicUsize,
    /// How often it has failed, and why it last did.
    failure: Mutex<(u64, Option<Error>)>,
}

/// A mirror in an open lake.
#[derive(Clone, Copy)]
pub struct Mirror<'a> {
    pub store: &'a Store,
    pub pool: &'a Arc<Pool>,
    pub name: &'a str,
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

impl Follower {
    pub fn new(source: Settings) -> Self {
        Self { source, signal: Signal::default(), waiters: AtomicUsize::new(0), failure: Mutex::default() }
    }

    fn check_running(&self) -> Result<()> {
        if self.signal.is_stopped() {
            bail!(Closed, "it was dropped, or its lake was closed");
        }
        Ok(())
    }
}
