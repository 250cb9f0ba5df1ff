//! How a mirror stands. The process in the lead posts that in the log's store, where every other can read it.

use super::source::Source;
use super::state::{Life, Phase, State, read_all};
use super::{Follower, Mirror, Position};
use crate::data::{Row, row};
use crate::error::{Error, Result};
use crate::host::Connection;
use crate::store::Store;
use crate::time::{micros, retry_conflicts};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const POST_EVERY: Duration = Duration::from_secs(1);
const FRESH_FOR: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// The lake has every change of rows and of columns up to here.
    pub settled: Position,
    lag: Duration,
    retained_bytes: Option<i64>,
    /// For how long it was to count as news.
    fresh_for: Duration,
}

/// Posts the progress of one lead.
pub struct Herald<'a> {
    store: &'a Store,
    follower: &'a Follower,
    slot: String,
    pub settled: Position,
    pub lag: Duration,
    retained_bytes: Option<i64>,
    posted_at: Option<Instant>,
}

fn progress_of(slot: &str) -> String {
    format!("progress of {slot}")
}

fn error_of(slot: &str) -> String {
    format!("error of {slot}")
}

impl<'a> Herald<'a> {
    pub fn new(store: &'a Store, follower: &'a Follower, slot: &str) -> Result<Self> {
        let (Progress { lag, retained_bytes, .. }, _) = progress(store, slot)?.unwrap_or_default();
        Ok(Self { store, follower, slot: slot.into(), settled: 0, lag, retained_bytes, posted_at: None })
    }

    pub fn post(&mut self, source: &mut Source) -> Result<()> {
        self.retained_bytes = source.slot(&self.slot)?.map(|slot| slot.retained_bytes);
        self.post_for(FRESH_FOR)?;
        if self.posted_at.replace(Instant::now()).is_none() {
            self.store.holds().withdraw(&error_of(&self.slot))?;
        }
        *self.follower.failure.lock() = None;
        Ok(())
    }

    pub fn post_if_due(&mut self, source: &mut Source) -> Result<()> {
        if self.posted_at.is_none_or(|at| at.elapsed() >= POST_EVERY) { self.post(source) } else { Ok(()) }
    }

    /// Says that nobody leads.
    pub fn resign(&self) -> Result<()> {
        self.posted_at.map_or(Ok(()), |_| self.post_for(Duration::ZERO))
    }

    fn post_for(&self, fresh_for: Duration) -> Result<()> {
        let progress =
            Progress { settled: self.settled, lag: self.lag, retained_bytes: self.retained_bytes, fresh_for };
        self.store.holds().post(&progress_of(&self.slot), &serde_json::json!(progress).to_string(), fresh_for)
    }
}

/// Also returns whether anybody leads. If not, the lag has grown since.
pub fn progress(store: &Store, slot: &str) -> Result<Option<(Progress, bool)>> {
    let read = |(json, stale_for): (String, i64)| {
        let mut progress: Progress = serde_json::from_str(&json).ok()?;
        if stale_for >= 0 {
            progress.lag += Duration::from_micros((stale_for + micros(progress.fresh_for)) as u64);
        }
        Some((progress, stale_for < 0))
    };
    Ok(store.holds().notice(&progress_of(slot))?.and_then(read))
}

impl Mirror<'_> {
    pub(super) fn post_error(&self, cause: &Error) -> Result<()> {
        let post = |state: State| self.store.holds().post(&error_of(&state.slot), &cause.redacted(), Duration::ZERO);
        self.read_active()?.map_or(Ok(()), post)
    }

    pub(super) fn withdraw_posts(&self, slot: &str) -> Result<()> {
        [progress_of(slot), error_of(slot)].iter().try_for_each(|name| self.store.holds().withdraw(name))
    }
}

/// `name, table_name, state, lag, retained_bytes, last_error, copied_rows`.
pub fn list(store: &Store, connection: &Connection) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, state) in retry_conflicts(|| read_all(store, connection, &store.position(connection)?))? {
        if state.life != Life::Lost {
            rows.extend(describe(store, &name, &state)?);
        }
    }
    Ok(rows)
}

pub fn describe(store: &Store, name: &str, state: &State) -> Result<Vec<Row>> {
    let (progress, is_led) = progress(store, &state.slot)?.unwrap_or_default();
    let failure = if is_led { None } else { store.holds().notice(&error_of(&state.slot))?.map(|(text, _)| text) };
    let rows = state.tables.values().map(|table| {
        let (word, cause) = match &table.phase {
            _ if state.life != Life::Active => ("dropping", None),
            Phase::Stopped(cause) => ("stopped", Some(cause.clone())),
            _ if !is_led => ("waiting", failure.clone()),
            Phase::Copying => ("copying", None),
            Phase::Following => ("following", None),
        };
        let lag = (table.phase == Phase::Following).then_some(progress.lag);
        row![name, table.target_name(), word, lag, progress.retained_bytes, cause, table.copied_rows]
    });
    Ok(rows.collect())
}
