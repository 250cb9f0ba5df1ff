//! Clocks and bounded waits.

use crate::error::{Result, bail};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// The longest that a call waits for anything. Not every host passes Ctrl-C on, so every wait needs an end.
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

/// How often a call asks whether it was interrupted. Asking takes some 0.1 ms, which a quick write must not pay.
const ASK_EVERY: Duration = Duration::from_millis(10);

/// The user's call that this thread works for.
struct Caller {
    ask: Box<dyn Fn() -> bool>,
    asked_at: Instant,
    is_interrupted: bool,
}

thread_local!(static CALLER: Cell<Option<Caller>> = const { Cell::new(None) });

/// Runs `work`, whose waits end once `ask` says that its caller was interrupted.
pub fn interruptible<T>(ask: Box<dyn Fn() -> bool>, work: impl FnOnce() -> T) -> T {
    working_for(Some(Caller { ask, asked_at: Instant::now(), is_interrupted: false }), work)
}

/// Runs `work`, which must not be left half done.
pub fn uninterruptible<T>(work: impl FnOnce() -> T) -> T {
    working_for(None, work)
}

fn working_for<T>(caller: Option<Caller>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Caller>);
    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = CALLER.try_with(|caller| caller.set(self.0.take()));
        }
    }
    let _restore = Restore(CALLER.try_with(|outer| outer.replace(caller)).ok().flatten());
    work()
}

pub fn is_interrupted() -> bool {
    let Ok(Some(mut caller)) = CALLER.try_with(Cell::take) else { return false };
    if !caller.is_interrupted && caller.asked_at.elapsed() >= ASK_EVERY {
        (caller.is_interrupted, caller.asked_at) = ((caller.ask)(), Instant::now());
    }
    let is_interrupted = caller.is_interrupted;
    CALLER.set(Some(caller));
    is_interrupted
}

pub fn check_interrupt() -> Result<()> {
    if is_interrupted() {
        bail!(Unavailable, "the call was interrupted while it waited");
    }
    Ok(())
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

    /// Sleeps and returns true, or returns false if the time is up or the caller was interrupted.
    pub fn pause(&mut self) -> bool {
        let Some(left) = self.deadline.checked_duration_since(Instant::now()) else { return false };
        let jitter = 0.5 + (now_micros() % 64) as f64 / 128.0;
        std::thread::sleep(self.pause.mul_f64(jitter).min(left));
        self.pause = (self.pause * 2).min(self.longest);
        !is_interrupted()
    }
}

/// Repeats `attempt` until it gives something, or `limit` has passed. An interrupt is an error.
pub fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let mut backoff = Backoff::new(limit, Duration::from_millis(20));
    loop {
        let outcome = attempt()?;
        if outcome.is_some() {
            return Ok(outcome);
        }
        if !backoff.pause() {
            return check_interrupt().map(|()| None);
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
