//! What goes wrong. Some faults strike a request as it travels, and the others come out of the blue.

use crate::scheduler::now;
use crate::server::{Changes, ROW_WEIGHT, TABLES};
use crate::world::World;
use lakefront_core::ids::Lsn;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Crash,
    Freeze,
    /// A process loses its connections, and with them a request or a reply.
    Disconnect,
    /// A reply comes late.
    Delay,
    /// A commit goes through after its client has given up.
    LateCommit,
    /// The lake commits, and then says that it has not.
    FalseRefusal,
    /// An append commits after others with higher LSNs.
    SlowAppend,
    /// A standby takes over that lacks the last commits.
    Failover,
    /// The server is down for a while, and loses nothing.
    Restart,
    /// The LSN's sequence starts again, as after a careless restore.
    SequenceReset,
    ClockJump,
    /// A table cannot be flushed for a while.
    BrokenTable,
    /// Large batches do not fit in memory for a while.
    LowMemory,
    /// Plain SQL deletes from a table without a break, for a while.
    BusyTable,
    /// Plain SQL changes the schema, or deletes rows.
    PlainSql,
    /// Every snapshot that nobody needs expires.
    Expiry,
}

use Fault::*;

impl Fault {
    pub const ALL: [Self; 16] = [
        Crash,
        Freeze,
        Disconnect,
        Delay,
        LateCommit,
        FalseRefusal,
        SlowAppend,
        Failover,
        Restart,
        SequenceReset,
        ClockJump,
        BrokenTable,
        LowMemory,
        BusyTable,
        PlainSql,
        Expiry,
    ];

    pub fn needs_server(self) -> bool {
        matches!(self, Disconnect | LateCommit | SlowAppend | Failover | Restart | SequenceReset)
    }
}

const MINUTE: i64 = 60_000_000;

impl World {
    /// Whether this fault strikes now, which it does once in `odds` if the run has it.
    pub fn strikes(&mut self, fault: Fault, odds: u32) -> bool {
        let strikes = self.one_in(odds) && self.faults.contains(&fault);
        if strikes {
            self.trace(|| format!("fault: {fault:?}"));
            *self.struck.entry(fault).or_default() += 1;
        }
        strikes
    }

    /// Once in about `odds`, something happens to a process that is in the middle of a request.
    pub fn harm(&mut self, process: usize, odds: u32) {
        if !self.one_in(odds) || self.processes[process].is_dead {
            return;
        }
        self.trace(|| format!("process {process} is at risk"));
        if self.strikes(Disconnect, 2) {
            self.disconnect(process);
        } else if self.strikes(Freeze, 2) {
            self.processes[process].frozen_until = now() + self.some_time(12_000);
        } else if self.strikes(Crash, 2) {
            self.kill(process);
        }
    }

    /// Tries one of the faults that need no request.
    pub fn upset(&mut self) {
        let (process, table) = (self.rng.usize(..self.processes.len()), TABLES[self.rng.usize(..TABLES.len())]);
        if self.standby.is_none() || self.one_in(3) {
            self.standby = Some(self.server.clone());
        } else if self.strikes(Failover, 4) {
            self.stop_server();
            self.server = self.standby.take().unwrap_or_default();
            (self.settled, self.acknowledged, self.rewinds) = (Lsn::default(), Lsn::default(), self.rewinds + 1);
        } else if self.strikes(Restart, 12) {
            self.stop_server();
        } else if self.in_flight.is_empty() && self.strikes(SequenceReset, 6) {
            (self.server.sequence, self.rewinds) = (Lsn(self.rng.u64(..=self.server.sequence.0)), self.rewinds + 1);
        } else if self.strikes(ClockJump, 5) {
            // Backups last an hour by the server's clock, so that one jumps by less.
            self.server_skew = self.rng.i64(-MINUTE..MINUTE);
            self.processes[process].skew = self.rng.i64(-1000 * MINUTE..1000 * MINUTE);
        } else if self.broken_table.is_some() && self.one_in(3) {
            self.broken_table = None;
        } else if self.strikes(BrokenTable, 4) {
            self.broken_table = Some(table);
        } else if self.strikes(LowMemory, 8) {
            self.memory = Some(self.rng.u64(4..16) * ROW_WEIGHT);
        } else if self.busy_table.is_some() && self.one_in(4) {
            self.busy_table = None;
        } else if self.strikes(BusyTable, 6) {
            self.busy_table = Some(table);
        } else if self.strikes(PlainSql, 1) {
            let (is_ddl, table) = (self.rng.bool(), Some(table).filter(|_| self.rng.bool()));
            let (reshapes, deletes_from) = (table.filter(|_| is_ddl), table.filter(|_| !is_ddl));
            self.server
                .add_snapshot(Changes { is_ddl, reshapes, deletes_from, ..Changes::default() }, self.server_time());
        }
    }

    fn stop_server(&mut self) {
        (0..self.processes.len()).for_each(|process| self.disconnect(process));
        self.in_flight.clear();
        self.down_until = now() + self.some_time(1000);
    }

    /// Memory stays short, and the backlog must drain all the same.
    pub fn stop_faults(&mut self) {
        self.faults.clear();
        (self.broken_table, self.busy_table) = (None, None);
    }
}
