//! How one process reaches the world: its clock, and its requests, which take time and can be lost.
//!
//! A process has a connection to the log, whose number the core sees, and others to the lake, which are made again
//! without its knowing. A fault breaks them all at once.

use crate::faults::Fault;
use crate::scheduler::{self, now};
use crate::world::{Process, Shared, World, true_time};
use lakefront_core::clock::{Bell, Clock, Timestamp};
use lakefront_core::error::{Result, bail};
use std::time::Duration;

/// One request in this many meets a fault on its way there, and as many on their way back.
pub const USUAL_ODDS: u32 = 600;

#[derive(Clone)]
pub struct Link {
    pub world: Shared,
    pub process: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum To {
    Log,
    Lake,
    Files,
}

impl Link {
    /// Starts a process.
    pub fn new(world: &Shared) -> Self {
        let processes = &mut world.lock().processes;
        processes.push(Process { is_connected: true, ..Process::default() });
        Self { world: world.clone(), process: processes.len() - 1 }
    }

    pub fn is_dead(&self) -> bool {
        self.world.lock().processes[self.process].is_dead
    }

    pub fn breaks(&self) -> u64 {
        self.world.lock().processes[self.process].breaks
    }

    /// One way of a request.
    pub fn travel(&self, odds: u32) {
        let mut world = self.world.lock();
        world.harm(self.process, odds);
        let millis = if world.strikes(Fault::Delay, 2 * odds) { 3000 } else { 2 };
        let duration = world.some_time(millis);
        drop(world);
        self.sleep(duration);
    }

    /// Sends a request, which runs `work` as it arrives. An error means that it did not arrive.
    pub fn send<T>(&self, to: To, odds: u32, work: impl FnOnce(&mut World) -> T) -> Result<T> {
        self.travel(odds);
        let mut world = self.world.lock();
        let is_down = now() < world.down_until && to != To::Files;
        let process = &mut world.processes[self.process];
        if process.is_dead {
            bail!(Closed, "the process is dead");
        }
        if is_down {
            bail!(Unavailable, "the server is down");
        }
        if to == To::Log && !std::mem::replace(&mut process.is_connected, true) {
            process.connection.0 += 1;
        }
        Ok(work(&mut world))
    }

    /// Sends a request that does no harm twice, and waits for its reply. Like the real client, it tries a second time.
    pub fn ask<T>(&self, to: To, mut work: impl FnMut(&mut World) -> T) -> Result<T> {
        for _ in 0..2 {
            let (answer, breaks) =
                self.send(to, USUAL_ODDS, |world| (work(world), world.processes[self.process].breaks))?;
            self.travel(USUAL_ODDS);
            if self.breaks() == breaks {
                // A thread can be held up with the reply in its hands, while the others go on.
                if self.world.lock().one_in(50) {
                    self.travel(10);
                }
                return Ok(answer);
            }
        }
        bail!(Unavailable, "the connection was lost")
    }
}

impl Clock for Link {
    fn now(&self) -> Timestamp {
        true_time() + self.world.lock().processes[self.process].skew
    }

    fn uptime(&self) -> Duration {
        now()
    }

    fn sleep(&self, duration: Duration) {
        scheduler::sleep(duration);
        let thaw = || self.world.lock().processes[self.process].frozen_until;
        while thaw() > now() {
            scheduler::sleep_until(thaw());
        }
    }

    fn wait_for(&self, bell: &Bell) {
        let started = now();
        while !bell.hear() {
            self.sleep(Duration::from_micros(300).max((now() - started) / 4));
        }
    }

    fn is_interrupted(&self) -> bool {
        self.is_dead()
    }

    fn random(&self) -> u64 {
        self.world.lock().rng.u64(..)
    }
}
