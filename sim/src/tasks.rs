//! Runs the core's futures, as the HTTP server does.

use crate::link::Link;
use crate::server::Row;
use lakefront_core::clock::{Bell, Clock};
use lakefront_core::error::{Result, bail};
use lakefront_core::log::{Executor, Log};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

pub struct Tasks<'a>(pub &'a Link, pub &'a Log<Row>);

struct Alarm(Bell);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.ring();
    }
}

impl Tasks<'_> {
    /// Polls only when woken, so a lost wake-up shows as a hang. Sometimes it drops the future instead, as a server does
    /// whose client has hung up.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let (alarm, mut future) = (Arc::new(Alarm(Bell::default())), std::pin::pin!(future));
        let waker = Waker::from(alarm.clone());
        loop {
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(outcome);
            }
            let hangs_up = || {
                let mut world = self.0.world.lock();
                !world.faults.is_empty() && world.one_in(8)
            };
            if !hangs_up() {
                self.0.wait_for(&alarm.0);
                if !hangs_up() {
                    continue;
                }
            }
            bail!(Unknown, "the client has hung up");
        }
    }
}

impl Executor for Tasks<'_> {
    async fn block(&self, work: impl FnOnce() + Send) {
        work();
    }

    fn delegate(&self) {
        self.1.lead_for_others();
    }
}
