//! Statements that may take any time, and the streams of `COPY` and of replication.

use super::{Connection, Reply, c_string};
use crate::error::Result;
use pq_sys as ffi;
use std::ffi::{c_char, c_int};
use std::time::{Duration, Instant};

const TURN: Duration = Duration::from_millis(100);

pub enum Copied {
    Data(Data),
    NothingYet,
    /// With the statement's outcome.
    End(Reply),
}

/// A row of a `COPY`, or a message of replication.
pub struct Data(*mut c_char, usize);

impl Connection {
    /// As [`Connection::script`], for as long as `go_on` does not fail. It also returns when a stream begins.
    pub fn script_while(&mut self, sql: &str, go_on: &mut dyn FnMut() -> Result<()>) -> Result<Reply> {
        let sql = c_string(sql)?;
        // SAFETY: the connection and the text are alive.
        if unsafe { ffi::PQsendQuery(self.raw, sql.as_ptr()) } == 0 {
            return Err(self.failure());
        }
        self.flush()?;
        self.outcome(go_on)
    }

    fn outcome(&mut self, go_on: &mut dyn FnMut() -> Result<()>) -> Result<Reply> {
        let mut kept: Option<Reply> = None;
        loop {
            // SAFETY: the connection is alive.
            while unsafe { ffi::PQisBusy(self.raw) } != 0 {
                go_on()?;
                self.receive(false, TURN)?;
            }
            // SAFETY: as above, and the result is ours.
            match unsafe { ffi::PQgetResult(self.raw) } {
                result if result.is_null() => return kept.ok_or_else(|| self.failure()),
                result => {
                    let reply = Reply(result);
                    if reply.begins_copy() {
                        return Ok(reply);
                    }
                    kept = kept.filter(|earlier| earlier.refusal().is_some()).or(Some(reply));
                }
            }
        }
    }

    /// The next part of the stream, if it comes within `limit`.
    pub fn copied(&mut self, limit: Duration) -> Result<Copied> {
        for limit in [Some(limit), None] {
            let mut bytes = std::ptr::null_mut();
            // SAFETY: the connection is alive, and the bytes are ours.
            match unsafe { ffi::PQgetCopyData(self.raw, &raw mut bytes, 1) } {
                0 => limit.map_or(Ok(()), |limit| self.receive(false, limit))?,
                length @ 1.. => return Ok(Copied::Data(Data(bytes, length as usize))),
                -1 => return self.outcome(&mut || Ok(())).map(Copied::End),
                _ => return Err(self.failure()),
            }
        }
        Ok(Copied::NothingYet)
    }

    /// Sends a message on a stream that goes both ways.
    pub fn send_copied(&mut self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the connection is alive, and libpq copies the bytes.
        if unsafe { ffi::PQputCopyData(self.raw, bytes.as_ptr().cast(), bytes.len() as c_int) } != 1 {
            return Err(self.failure());
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let deadline = Instant::now() + self.limit;
        loop {
            // SAFETY: the connection is alive.
            match unsafe { ffi::PQflush(self.raw) } {
                0 => return Ok(()),
                1 => self.wait(true, deadline)?,
                _ => return Err(self.failure()),
            }
        }
    }

    /// Such as 150004.
    pub fn server_version(&self) -> i32 {
        // SAFETY: the connection is alive.
        unsafe { ffi::PQserverVersion(self.raw) }
    }
}

impl Reply {
    pub(super) fn begins_copy(&self) -> bool {
        use ffi::ExecStatusType::{PGRES_COPY_BOTH, PGRES_COPY_IN, PGRES_COPY_OUT};
        // SAFETY: the result is alive.
        matches!(unsafe { ffi::PQresultStatus(self.0) }, PGRES_COPY_OUT | PGRES_COPY_IN | PGRES_COPY_BOTH)
    }
}

impl Data {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it owns that many bytes.
        unsafe { std::slice::from_raw_parts(self.0.cast(), self.1) }
    }
}

impl Drop for Data {
    fn drop(&mut self) {
        // SAFETY: libpq has allocated the bytes, and they are not used again.
        unsafe { ffi::PQfreemem(self.0.cast()) }
    }
}
