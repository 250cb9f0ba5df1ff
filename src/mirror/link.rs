//! The replication connection, which holds the lead, and what the source is told on it.

use super::Position;
use super::pgoutput::feedback;
use super::source::{Source, publications, spell};
use crate::error::{Result, error};
use crate::host::libpq::Data;
use std::time::{Duration, Instant};

/// The source ends a connection that is silent for `wal_sender_timeout`.
const SIGN_OF_LIFE: Duration = Duration::from_secs(1);

pub struct Link<'a> {
    source: Source<'a>,
    /// What the source has been told is durable, and when. `None` until the stream starts.
    told: Option<(Position, Instant)>,
}

impl<'a> Link<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, told: None }
    }

    /// The stream has the transactions that end after `position`.
    pub fn start(&mut self, slot: &str, position: Position) -> Result<()> {
        let (start, names) = (spell(position), publications(slot).join(","));
        self.source.run(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {start} (proto_version '1', publication_names '{names}')"
        ))?;
        self.confirm(position, true)
    }

    pub fn next(&mut self, limit: Duration) -> Result<Option<Data>> {
        self.source.next(limit)?.ok_or_else(|| error!(Unavailable, "the source has ended the stream"))
    }

    /// Lets the source forget its log up to `durable`. If it `asks`, the source answers how far it has got.
    pub fn confirm(&mut self, durable: Position, asks: bool) -> Result<()> {
        self.told = Some((durable, Instant::now()));
        self.source.send(&feedback(durable, asks))
    }

    /// Says the same again.
    pub fn repeat(&mut self, asks: bool) -> Result<()> {
        self.told.map_or(Ok(()), |(durable, _)| self.confirm(durable, asks))
    }

    /// To be called often.
    pub fn keep_alive(&mut self) -> Result<()> {
        if self.told.is_some_and(|(_, at)| at.elapsed() >= SIGN_OF_LIFE) { self.repeat(true) } else { Ok(()) }
    }
}
