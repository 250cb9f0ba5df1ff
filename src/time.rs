//! The real clock, the interrupts of the calls that wait by it, and the core's waits as they run on it.

use crate::error::Result;
use crate::symptom::Symptom;
use lakefront_core::clock::{self, Backoff, Clock};
use std::cell::Cell;
use std::time::{Duration, Instant};

pub use clock::{WAIT_LIMIT, micros};

pub const DAY_MICROS: i64 = 86_400_000_000;

/// Microseconds since 1970, as DuckDB's timestamps count them.
pub fn now_micros() -> i64 {
    chrono::Utc::now().timestamp_micros()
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

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> i64 {
        now_micros()
    }

    fn uptime(&self) -> Duration {
        static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn is_interrupted(&self) -> bool {
        is_interrupted()
    }

    fn random(&self) -> u64 {
        // Each half has a few fixed bits, in other places than the other.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }
}

pub fn check_interrupt() -> Result<()> {
    clock::check_interrupt(&SystemClock)
}

pub fn backoff(limit: Duration, longest: Duration) -> Backoff<'static> {
    Backoff::new(&SystemClock, limit, longest)
}

/// See [`clock::poll`].
pub fn poll<T>(limit: Duration, attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    clock::poll(&SystemClock, limit, attempt)
}

/// See [`clock::retry_conflicts`].
pub fn retry_conflicts<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    clock::retry_conflicts(&SystemClock, attempt)
}

/// Repeats `attempt` while its error shows this symptom, until `limit` has passed.
pub fn retry_on<T>(symptom: Symptom, limit: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let mut backoff = backoff(limit, Duration::from_millis(100));
    loop {
        match attempt() {
            Err(cause) if symptom.is_in(&cause) && backoff.pause() => {}
            outcome => return outcome,
        }
    }
}
