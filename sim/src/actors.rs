//! What a process does: it writes, reads, flushes, trims and expires, each in a task of its own, until it dies.

use crate::faults::Fault;
use crate::invariants::require;
use crate::lake::Call;
use crate::link::{Link, To};
use crate::log_store::Layouts;
use crate::scheduler;
use crate::server::{Changes, Row, Schema, TABLES};
use crate::world::{InFlight, World};
use lakefront_core::clock::{Clock, retry_conflicts};
use lakefront_core::error::{Kind, Result, guard};
use lakefront_core::expiry::keep_needed;
use lakefront_core::flush::Scope;
use lakefront_core::ids::Lsn;
use lakefront_core::locks::Locks;
use lakefront_core::log::{Gaps, Log};
use lakefront_core::node::{Access, Limits, Node, Session, Shared};
use lakefront_core::ports::{Commit, Consumers, Cursor, Lock, Source};
use parking_lot::MutexGuard;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

pub struct Actor {
    pub link: Link,
    pub node: Node<Schema, Row>,
}

/// One task's way to the lake.
pub struct Task<'a> {
    pub actor: &'a Actor,
    pub changes: &'a RefCell<Changes>,
    pub session: Session<'a, Call<'a>>,
}

/// Something that is done again and again, after pauses of up to so many milliseconds.
type Duty = (fn(&Task) -> Result<()>, u64);

/// What the extension's worker does. These alone must drain the backlog.
const BACKGROUND: [Duty; 4] = [
    (|task| task.actor.node.lease().renew(), 4000),
    (|task| task.flush_if_due(), 500),
    (|task| task.flush_held_tables(), 5000),
    (|task| task.clean_up(), 2000),
];

/// What users do, for as long as there are faults.
const CALLS: [Duty; 10] = [
    (|task| task.write().map(drop), 200),
    (|task| task.write().map(drop), 200),
    (|task| task.write().map(drop), 1000),
    (|task| task.read(), 1000),
    (|task| task.get(), 500),
    (|task| task.consume(), 2000),
    (|task| task.session.flush(Scope::All).map(drop), 3000),
    (|task| task.expire(), 3000),
    (|task| task.declare_key(), 60_000),
    (|task| task.actor.node.pause(Duration::from_millis(300)), 60_000),
];

impl Actor {
    /// Opens the lake in a new process, and starts its tasks.
    pub fn start(link: Link, limits: Limits) -> Arc<Self> {
        let port = Arc::new(link.clone());
        let codec = Arc::new(Layouts { link: link.clone(), stored: Default::default() });
        let shared = Shared {
            log: Log::new(port.clone(), codec, port.clone()),
            locks: Locks::new(port.clone(), port.clone()),
            holds: port.clone(),
            consumers: port.clone(),
            backups: port.clone(),
        };
        let schema = link.world.lock().server.newest.schema;
        let actor =
            Arc::new(Self { node: Node::new(shared, port, Access::Full, limits, (schema, schema.version)), link });
        for (duty, is_call) in BACKGROUND.map(|duty| (duty, false)).into_iter().chain(CALLS.map(|duty| (duty, true))) {
            let actor = actor.clone();
            scheduler::spawn(move || actor.repeat(duty, is_call));
        }
        actor
    }

    /// Whether a write succeeds.
    pub fn can_write(&self) -> bool {
        self.as_task(|task| task.write()).is_ok()
    }

    fn repeat(&self, (duty, millis): Duty, is_call: bool) {
        let is_over = || self.link.is_dead() || is_call && self.link.world.lock().faults.is_empty();
        while !is_over() {
            let pause = self.link.world.lock().some_time(millis);
            self.link.sleep(pause);
            let Err(cause) = guard(|| if is_over() { Ok(()) } else { self.as_task(duty) }) else { continue };
            let mut world = self.link.world.lock();
            world.trace(|| format!("process {}: {cause}", self.link.process));
            require!(world, cause.kind != Kind::Internal, "{cause}");
        }
    }

    fn as_task<T>(&self, work: impl FnOnce(&Task) -> T) -> T {
        let changes = &RefCell::default();
        work(&Task { actor: self, changes, session: self.node.session(Call { link: &self.link, changes }) })
    }
}

impl Task<'_> {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.actor.link.world.lock()
    }

    /// As a live view does, in a transaction that may stay open for a while.
    fn read(&self) -> Result<()> {
        let mut world = self.world();
        let (rewinds, acknowledged, pause) = (world.rewinds, world.acknowledged, world.some_time(3000));
        let gaps = if world.rng.bool() { Gaps::Force } else { Gaps::Await };
        drop(world);
        let (end, position) = self.session.end_and_position(gaps)?;
        let mut world = self.world();
        if world.rewinds == rewinds {
            require!(world, end >= acknowledged, "a read ends at {end}, although write {acknowledged} had returned");
            world.settled = world.settled.max(end);
        }
        drop(world);
        self.actor.link.sleep(pause);
        let rows = self.rows(position.watermark.floor(), end, rewinds)?;
        self.actor.node.log().check_history(position.history)?;
        let too_new = rows.iter().find(|row| row.checked_at > position.snapshot.schema_version);
        require!(self.world(), too_new.is_none(), "invariant 3: {too_new:?} is read under {:?}", position.snapshot);
        Ok(())
    }

    /// Reads the entries above `after` and up to `until`, which were found to be settled when there had been `rewinds`.
    fn rows(&self, after: Lsn, until: Lsn, rewinds: u64) -> Result<Vec<Row>> {
        let entries = self.actor.node.log().pages(after, until).collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = entries.into_iter().flatten().flat_map(|entry| entry.steps).collect();
        let mut world = self.world();
        let is_whole = world.rewinds != rewinds || world.server.true_rows(after, until).eq(rows.iter().copied());
        require!(world, is_whole, "invariant 2: a read from {after} to {until} gives only {rows:?}");
        Ok(rows)
    }

    fn consume(&self) -> Result<()> {
        let (link, rewinds) = (&self.actor.link, self.world().rewinds);
        let Some(Cursor::Wal(after)) = link.oldest(Source::Wal)? else { return Ok(()) };
        let end = self.session.end_and_position(Gaps::Await)?.0;
        self.rows(after, end, rewinds)?;
        let acknowledge =
            |world: &mut World| world.server.consumer.iter_mut().for_each(|cursor| *cursor = end.max(*cursor));
        link.ask(To::Log, |world| {
            if world.rewinds == rewinds {
                acknowledge(world)
            }
        })
    }

    fn may_work(&self) -> Result<bool> {
        Ok(self.actor.node.lease().is_ours() && self.actor.node.paused_for()?.is_none())
    }

    fn flush_if_due(&self) -> Result<()> {
        self.actor.node.measure_backlog()?;
        if self.actor.node.is_flush_due() && self.may_work()? {
            self.session.flush(Scope::Healthy)?;
        }
        Ok(())
    }

    fn flush_held_tables(&self) -> Result<()> {
        if self.may_work()? && !self.session.position()?.watermark.held.is_empty() {
            self.session.flush(Scope::Retry)?;
        }
        Ok(())
    }

    fn clean_up(&self) -> Result<()> {
        if self.may_work()? {
            self.session.trim(None)?;
        } else if self.actor.node.lease().is_ours_or_free()? {
            self.session.put_back_lost_files()?;
        }
        Ok(())
    }

    /// With no retention at all, which is far harsher than users are allowed.
    fn expire(&self) -> Result<()> {
        let (link, rewinds) = (&self.actor.link, self.world().rewinds);
        if !self.world().strikes(Fault::Expiry, 3) {
            return Ok(());
        }
        let mut ids: Vec<_> =
            link.ask(To::Lake, |world| world.server.snapshots.keys().rev().skip(1).copied().collect())?;
        keep_needed(&mut ids, link, self.actor.node.locks())?;
        link.ask(To::Lake, |world| {
            // The shortest retention is minutes, which outlasts a failover and a commit that is on its way.
            let is_committing = world.in_flight.values().any(|work| matches!(work, InFlight::Commit(_)));
            if world.rewinds == rewinds && !is_committing {
                world.server.snapshots.retain(|id, _| !ids.contains(id));
            }
        })
    }

    fn declare_key(&self) -> Result<()> {
        let table = TABLES[self.world().rng.usize(..TABLES.len())];
        let lock = self.actor.node.locks().wait_for(Lock::Commit)?;
        self.session.without_writers(table, &lock, || {
            self.session.flush_locked(&lock)?.whole()?;
            retry_conflicts(&self.actor.link, || {
                let position = self.session.position()?;
                self.session.commit(Commit { lock: Some(&lock), ..Commit::new(&position, "declare a key") }, || {
                    *self.changes.borrow_mut() = Changes { is_ddl: true, reshapes: Some(table), ..Changes::default() };
                    Ok(())
                })
            })
        })
    }
}
