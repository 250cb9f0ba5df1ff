//! Tasks that take turns on one thread, in simulated time. A task runs until it sleeps, so only sleeps decide the order.

use generator::{Generator, Gn};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

/// In words.
const STACK_SIZE: usize = 0x4000;

/// It yields the time at which it wants to go on.
type Task = Generator<'static, (), Duration>;

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// By the time to go on, and then in the order of arrival.
    static SLEEPING: RefCell<BTreeMap<(Duration, u64), Task>> = const { RefCell::new(BTreeMap::new()) };
    static TURNS: Cell<u64> = const { Cell::new(0) };
}

pub fn reset() {
    NOW.set(Duration::ZERO);
    TURNS.set(0);
}

pub fn now() -> Duration {
    NOW.get()
}

/// How often any task has gone to sleep.
pub fn turns() -> u64 {
    TURNS.get()
}

pub fn spawn(work: impl FnOnce() + Send + 'static) {
    let task = Gn::new_opt(STACK_SIZE, || {
        work();
        Duration::MAX
    });
    enqueue(now(), task);
}

fn enqueue(time: Duration, task: Task) {
    SLEEPING.with_borrow_mut(|sleeping| sleeping.insert((time, TURNS.replace(TURNS.get() + 1)), task));
}

/// Outside a task, it only moves the time on.
pub fn sleep_until(time: Duration) {
    if !generator::is_generator() {
        return NOW.set(time.max(now()));
    }
    // The newer form needs a handle, which cannot be passed through the core's own calls.
    #[allow(deprecated)]
    generator::yield_with(time.max(now()));
}

pub fn sleep(duration: Duration) {
    sleep_until(now() + duration);
}

/// Returns once every task has ended.
pub fn run() {
    while let Some(((time, _), mut task)) = SLEEPING.with_borrow_mut(BTreeMap::pop_first) {
        NOW.set(time);
        if let Some(later) = task.resume().filter(|_| !task.is_done()) {
            enqueue(later, task);
        }
    }
}
