//! Clocks and bounded waits.

use crate::error::Result;
use std::time::{Duration, Instant};

/// The longest that a call waits for anything. DuckDB's C API cannot see Ctrl-C, so every wait needs an end.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

pub const DAY_MICROS: i64 = 86_400_000_000;

/// Microseconds since 1970, as DuckDB's timestamps count them.
pub fn now_micros() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

pub fn micros(duration: Duration) -> i64 {
    // Half the range, so that a timestamp can be added to it.
    duration.as_micros().min(i64::MAX as u128 / 2) as i64
}

/// Pauses that grow from 1 ms to `longest`, with jitter so that rivals fall out of step, until a time limit.
pub struct Backoff {
    deadline: Instant,
    pause: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(limit: Duration, longest: Duration) -> Self {
        Self { deadline: Instant::now() + limit, pause: Duration::from_millis(1), longest }
    }

    /// Sleeps and returns true, or returns false if the time is up.
    pub fn pause(&mut self) -> bool {
        let Some(left) = self.deadline.checked_duration_since(Instant::now()) else { return false };
        let jitter = 0.5 + (now_micros() % 64) as f64 / 128.0;
        std::thread::sleep(self.pause.mul_f64(jitter).min(left));
        self.pause = (self.pause * 2).min(self.longest);
        true
    }
}

/// Repeats `attempt` until it gives something, or `limit` has passed.
pub fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let mut backoff = Backoff::new(limit, Duration::from_millis(20));
    loop {
        let outcome = attempt()?;
        if outcome.is_some() || !backoff.pause() {
            return Ok(outcome);
        }
    }
}

/// Repeats `attempt` while its error has this phrase, until `limit` has passed.
pub fn retry_on<T>(phrase: &str, limit: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::new(limit, Duration::from_millis(100));
    loop {
        match attempt() {
            Err(cause) if cause.message.contains(phrase) && backoff.pause() => {}
            outcome => return outcome,
        }
    }
}
