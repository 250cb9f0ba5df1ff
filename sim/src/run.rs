//! One seed from start to end: some processes under faults, and then without them until the backlog has drained.

use crate::actors::Actor;
use crate::faults::Fault;
use crate::invariants::require;
use crate::link::Link;
use crate::scheduler::{self, now, sleep};
use crate::server::ROW_WEIGHT;
use crate::world::{Guardrail, Shared};
use lakefront_core::node::Limits;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const STORM: Duration = Duration::from_secs(12);
/// A lease outlasts its holder by as much as the server's clock has been set back, which is up to two minutes.
const CALM: Duration = Duration::from_secs(240);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub seeds: u64,
    /// How often each kind has struck.
    pub faults: BTreeMap<String, u64>,
    pub entries: u64,
    pub snapshots: u64,
    /// How often the scheduler has switched tasks.
    pub turns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub seed: u64,
    pub violation: String,
}

impl Report {
    pub fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }

    fn add(&mut self, other: Self) {
        (self.seeds, self.turns) = (self.seeds + other.seeds, self.turns + other.turns);
        (self.entries, self.snapshots) = (self.entries + other.entries, self.snapshots + other.snapshots);
        other.faults.into_iter().for_each(|(kind, count)| *self.faults.entry(kind).or_default() += count);
    }
}

/// With `is_traced`, it prints each commit, fault and error.
pub fn run(seed: u64, without: Option<Guardrail>, is_traced: bool) -> Result<Report, Failure> {
    scheduler::reset();
    let shared = Shared::new(seed, without);
    shared.lock().is_traced = is_traced;
    let conductor = shared.clone();
    scheduler::spawn(move || conduct(&conductor));
    scheduler::run();
    let world = shared.lock();
    world.violation.clone().map_or(Ok(()), |violation| Err(Failure { seed, violation }))?;
    Ok(Report {
        seeds: 1,
        faults: world.struck.iter().map(|(fault, count)| (format!("{fault:?}"), *count)).collect(),
        entries: world.server.truth.len() as u64,
        snapshots: world.server.newest.id.0 as u64,
        turns: scheduler::turns(),
    })
}

/// Runs the seeds from `first_seed` on, on every core, until so many faults have struck or a seed fails.
pub fn explore(first_seed: u64, faults: u64, without: Option<Guardrail>) -> Result<Report, Failure> {
    let (next_seed, total) = (AtomicU64::new(first_seed), Mutex::new(Ok(Report::default())));
    let work = || {
        while total.lock().as_ref().is_ok_and(|total| total.fault_count() < faults) {
            match (run(next_seed.fetch_add(1, Ordering::Relaxed), without, false), &mut *total.lock()) {
                (Ok(report), Ok(total)) => total.add(report),
                (Err(failure), total) => *total = Err(failure),
                (Ok(_), Err(_)) => {}
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    total.into_inner()
}

fn conduct(shared: &Shared) {
    let mut world = shared.lock();
    world.is_on_file = world.one_in(6);
    // Each run goes without some kinds of fault. With all of them at once, few sequences of events get far.
    let possible: Vec<_> = Fault::ALL.into_iter().filter(|fault| !world.is_on_file || !fault.needs_server()).collect();
    world.faults = possible.into_iter().filter(|fault| *fault == Fault::Delay || !world.one_in(3)).collect();
    let max_pending_bytes = ROW_WEIGHT * if world.one_in(4) { 60 } else { 30_000 };
    let (flush_interval, flush_rows) = (world.some_time(2000), world.rng.u64(5..200));
    let (longest_flush_interval, cache_bytes) = (2 * flush_interval, [0, 1000, 4 << 20, 4 << 20][world.rng.usize(..4)]);
    let limits = Limits { flush_interval, longest_flush_interval, flush_rows, max_pending_bytes, cache_bytes };
    let count = world.rng.usize(1..=3);
    world.trace(|| format!("{count} processes, on a file: {}, {limits:?}, {:?}", world.is_on_file, world.faults));
    drop(world);

    let start = || Actor::start(Link::new(shared), limits);
    let mut actors: Vec<Arc<Actor>> = (0..count).map(|_| start()).collect();
    let is_sound = || shared.lock().violation.is_none();
    while is_sound() && now() < STORM {
        let pause = shared.lock().some_time(1000);
        sleep(pause);
        shared.lock().upset();
        if now() >= STORM {
            shared.lock().stop_faults();
        }
        actors.iter_mut().filter(|actor| actor.link.is_dead() && is_sound()).for_each(|actor| *actor = start());
    }
    let wait_until = |is_done: &dyn Fn() -> bool| {
        while is_sound() && !is_done() && now() < STORM + CALM {
            sleep(Duration::from_millis(200));
        }
    };
    for actor in &actors {
        wait_until(&|| actor.can_write());
    }
    wait_until(&|| shared.lock().unfinished().is_none());
    let mut world = shared.lock();
    let unfinished = world.unfinished().unwrap_or("a process cannot write".into());
    require!(world, now() < STORM + CALM, "{CALM:?} after the last fault, {unfinished}");
    (0..world.processes.len()).for_each(|process| world.kill(process));
}
