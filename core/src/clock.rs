//! Time, and waits that end.

use crate::error::{Kind, Result, bail, error};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::Duration;

/// The longest that a call waits for anything. Not every host passes Ctrl-C on, so every wait needs an end.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// Microseconds since 1970, as DuckDB's timestamps count them.
pub type Timestamp = i64;

pub trait Clock: Send + Sync {
    /// The time of day, which may jump either way.
    fn now(&self) -> Timestamp;

    /// The time since some fixed moment. It never jumps.
    fn uptime(&self) -> Duration;

    fn sleep(&self, duration: Duration);

    /// Returns once another thread has rung the bell.
    fn wait_for(&self, bell: &Bell) {
        bell.rang.wait_while(&mut bell.has_rung.lock(), |has_rung| !std::mem::take(has_rung));
    }

    /// Whether the user has interrupted the call that this thread works for.
    fn is_interrupted(&self) -> bool;

    fn random(&self) -> u64;
}

/// Wakes one thread or task. A ring is kept until it has been heard.
#[derive(Default)]
pub struct Bell {
    has_rung: Mutex<bool>,
    rang: Condvar,
    task: Mutex<Option<Waker>>,
}

impl Bell {
    pub fn ring(&self) {
        *self.has_rung.lock() = true;
        self.rang.notify_one();
        self.task.lock().take().into_iter().for_each(Waker::wake);
    }

    /// [`Clock::wait_for`], for a task.
    pub async fn rung(&self) {
        std::future::poll_fn(|context| {
            *self.task.lock() = Some(context.waker().clone());
            if self.hear() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Whether it has rung since it was last heard.
    pub fn hear(&self) -> bool {
        std::mem::take(&mut self.has_rung.lock())
    }
}

pub fn micros(duration: Duration) -> i64 {
    // Half the range, so that a timestamp can be added to it.
    duration.as_micros().min(i64::MAX as u128 / 2) as i64
}

/// A name that no other process or attempt has.
pub fn unique_name(clock: &dyn Clock) -> String {
    format!("{:016x}{:016x}", clock.random(), clock.random())
}

pub fn check_interrupt(clock: &dyn Clock) -> Result<()> {
    if clock.is_interrupted() {
        bail!(Unavailable, "the call was interrupted while it waited");
    }
    Ok(())
}

/// Pauses that grow from 1 ms to `longest`, with jitter so that rivals fall out of step, until a time limit.
pub struct Backoff<'a> {
    clock: &'a dyn Clock,
    deadline: Duration,
    pause: Duration,
    longest: Duration,
}

impl<'a> Backoff<'a> {
    pub fn new(clock: &'a dyn Clock, limit: Duration, longest: Duration) -> Self {
        Self { clock, deadline: clock.uptime() + limit, pause: Duration::from_millis(1), longest }
    }

    /// Sleeps and returns true, or returns false if the time is up or the caller was interrupted.
    pub fn pause(&mut self) -> bool {
        let left = self.deadline.saturating_sub(self.clock.uptime());
        if left.is_zero() {
            return false;
        }
        let jitter = 0.5 + (self.clock.random() % 64) as f64 / 128.0;
        self.clock.sleep(self.pause.mul_f64(jitter).min(left));
        self.pause = (self.pause * 2).min(self.longest);
        !self.clock.is_interrupted()
    }
}

/// Repeats `attempt` until it gives something, or `limit` has passed. An interrupt is an error.
pub fn poll<T>(
    clock: &dyn Clock,
    limit: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let mut backoff = Backoff::new(clock, limit, Duration::from_millis(20));
    loop {
        let outcome = attempt()?;
        if outcome.is_some() {
            return Ok(outcome);
        }
        if !backoff.pause() {
            return check_interrupt(clock).map(|()| None);
        }
    }
}

/// Waits while another thread of this process is `doing` the same slow work.
pub fn take_turn<'a>(clock: &dyn Clock, turn: &'a Mutex<()>, doing: &str) -> Result<MutexGuard<'a, ()>> {
    let guard = poll(clock, WAIT_LIMIT, || Ok(turn.try_lock()))?;
    guard.ok_or_else(|| error!(Unavailable, "another call has been {doing} for {WAIT_LIMIT:?}: try again"))
}

/// Repeats `attempt` while it meets conflicts, up to the usual limit.
pub fn retry_conflicts<T>(clock: &dyn Clock, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::new(clock, WAIT_LIMIT, Duration::from_millis(100));
    loop {
        match attempt() {
            Err(cause) if cause.kind == Kind::Conflict && backoff.pause() => {}
            Err(cause) if cause.kind == Kind::Conflict => {
                let advice = "What is pending stays safe in the WAL. Try again when the other writers leave a gap";
                bail!(Conflict, "every commit for {WAIT_LIMIT:?} met a conflict. {advice} ({cause})");
            }
            outcome => return outcome,
        }
    }
}
