//! libpq's C API, made safe. DuckDB's Postgres extension connects through libpq too, so a connection string, its
//! variables, files and certificates mean the same to both. Our copy is linked in, with its OpenSSL.

mod copy;

pub use copy::{Copied, Data};

use super::handle::{borrowed_text, c_string};
use crate::disk::Unshared;
use crate::error::{Error, Result, bail, error};
use pq_sys as ffi;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

/// The keywords that a connection string sets, or `None` if it is malformed.
pub fn parse_keywords(text: &str) -> Option<BTreeMap<String, String>> {
    let (text, mut keywords) = (c_string(text).ok()?, BTreeMap::new());
    // SAFETY: the array is ours to free, and ends with an option that has no keyword.
    unsafe {
        let options = ffi::PQconninfoParse(text.as_ptr(), null_mut());
        let mut option = options;
        while !option.as_ref()?.keyword.is_null() {
            if !(*option).val.is_null() {
                keywords.insert(borrowed_text((*option).keyword), borrowed_text((*option).val));
            }
            option = option.add(1);
        }
        ffi::PQconninfoFree(options);
    }
    Some(keywords)
}

/// After an `Err` from any request, what became of that request is unknown, and the connection is of no more use.
pub struct Connection {
    raw: *mut ffi::PGconn,
    /// A forked child shares the socket, and would end its parent's session by using or closing it.
    process: u32,
    /// The session, and its locks, would also last for as long as that child does.
    unshared: Option<Unshared>,
    /// How long a request may take.
    pub limit: Duration,
}

// SAFETY: libpq lets any thread use a connection, one at a time.
unsafe impl Send for Connection {}

impl Connection {
    /// Of two values for one keyword the later counts. A `dbname` may be a whole connection string.
    pub fn open(keywords: &[(&str, &str)], limit: Duration) -> Result<Self> {
        extern "C" fn ignore_notice(_: *mut c_void, _: *const c_char) {}
        // Otherwise OpenSSL frees its state at exit, under the last flush.
        openssl_sys::init();
        let _section = super::Section::enter();
        let names = keywords.iter().map(|(name, _)| c_string(name)).collect::<Result<Vec<_>>>()?;
        let values = keywords.iter().map(|(_, value)| c_string(value)).collect::<Result<Vec<_>>>()?;
        let array = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([null()]).collect::<Vec<_>>();
        // SAFETY: both arrays end with a null. These calls take a null connection too, which is a failed one.
        unsafe {
            let raw = ffi::PQconnectdbParams(array(&names).as_ptr(), array(&values).as_ptr(), 1);
            let mut connection = Self { raw, process: std::process::id(), unshared: None, limit };
            if ffi::PQstatus(raw) != ffi::ConnStatusType::CONNECTION_OK || ffi::PQsetnonblocking(raw, 1) != 0 {
                return Err(connection.failure());
            }
            connection.unshared = super::fork::unshare_socket(ffi::PQsocket(raw));
            ffi::PQsetNoticeProcessor(raw, Some(ignore_notice), null_mut());
            Ok(connection)
        }
    }

    /// The process that the server named at the login. A pooler makes one up.
    pub fn announced_pid(&self) -> i32 {
        // SAFETY: the connection is alive.
        unsafe { ffi::PQbackendPID(self.raw) }
    }

    /// The value of the keyword `options`, wherever it came from.
    pub fn options(&self) -> String {
        // SAFETY: the connection is alive, and owns the text.
        unsafe { borrowed_text(ffi::PQoptions(self.raw)) }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Sees, without waiting, whether the server has hung up. Its last words come before the end of the stream.
    pub fn has_ended(&mut self) -> bool {
        // SAFETY: the connection is alive.
        (0..2).any(|_| unsafe { ffi::PQconsumeInput(self.raw) } == 0)
    }

    /// Runs several statements as one transaction. The reply is that of the last, with its values as text.
    pub fn script(&mut self, sql: &str) -> Result<Reply> {
        let sql = c_string(sql)?;
        // SAFETY: the connection and the text are alive.
        self.request(|raw| unsafe { ffi::PQsendQuery(raw, sql.as_ptr()) })
    }

    /// The reply has the types of the parameters.
    pub fn prepare(&mut self, name: &str, sql: &str) -> Result<Reply> {
        let (name, sql) = (c_string(name)?, c_string(sql)?);
        // SAFETY: the connection and the texts are alive.
        let reply = self.request(|raw| unsafe { ffi::PQsendPrepare(raw, name.as_ptr(), sql.as_ptr(), 0, null()) })?;
        if reply.refusal().is_some() {
            return Ok(reply);
        }
        // SAFETY: as above.
        self.request(|raw| unsafe { ffi::PQsendDescribePrepared(raw, name.as_ptr()) })
    }

    /// Parameters and results are in Postgres's binary form.
    pub fn execute(&mut self, name: &str, parameters: &[Option<&[u8]>]) -> Result<Reply> {
        let send = Self::sender(name, parameters)?;
        self.request(send)
    }

    /// Runs statements in one round trip, as one transaction unless they begin or end one. The replies end with the first
    /// refusal, if there is one.
    pub fn execute_all(&mut self, statements: &[(&str, Vec<Option<&[u8]>>)]) -> Result<Vec<Reply>> {
        let senders = statements.iter().map(|(name, parameters)| Self::sender(name, parameters));
        let senders = senders.collect::<Result<Vec<_>>>()?;
        // SAFETY: the connection is alive. One that fails halfway is not used again.
        self.replies(|raw| unsafe {
            let send_all = || senders.iter().all(|send| send(raw) != 0);
            (ffi::PQenterPipelineMode(raw) != 0 && send_all() && ffi::PQpipelineSync(raw) != 0).into()
        })
    }

    /// A function that sends a prepared statement on a live connection.
    fn sender(name: &str, parameters: &[Option<&[u8]>]) -> Result<impl Fn(*mut ffi::PGconn) -> c_int> {
        let name = c_string(name)?;
        let lengths = parameters.iter().map(|bytes| c_int::try_from(bytes.map_or(0, <[u8]>::len)));
        let Ok(lengths) = lengths.collect::<Result<Vec<_>, _>>() else {
            bail!(Invalid, "a value is too large for Postgres");
        };
        Ok(move |raw| {
            let values: Vec<_> =
                parameters.iter().map(|bytes| bytes.map_or(null(), |bytes| bytes.as_ptr().cast())).collect();
            let (count, binary) = (values.len() as c_int, vec![1; values.len()]);
            // SAFETY: each array has `count` items, and libpq copies what they point to.
            unsafe {
                ffi::PQsendQueryPrepared(
                    raw,
                    name.as_ptr(),
                    count,
                    values.as_ptr(),
                    lengths.as_ptr(),
                    binary.as_ptr(),
                    1,
                )
            }
        })
    }

    fn request(&mut self, send: impl FnOnce(*mut ffi::PGconn) -> c_int) -> Result<Reply> {
        self.replies(send)?.pop().ok_or_else(|| self.failure())
    }

    /// Reads on until the server is ready again: a statement's commit can fail after its rows have come.
    fn replies(&mut self, send: impl FnOnce(*mut ffi::PGconn) -> c_int) -> Result<Vec<Reply>> {
        let (deadline, mut kept) = (Instant::now() + self.limit, Vec::<Reply>::new());
        if send(self.raw) == 0 {
            return Err(self.failure());
        }
        // SAFETY: the connection is alive, and each result is ours.
        unsafe {
            // In a pipeline, null ends each statement's results, and a result of its own ends them all.
            let mut is_pipeline = ffi::PQpipelineStatus(self.raw) != ffi::PGpipelineStatus::PQ_PIPELINE_OFF;
            loop {
                match ffi::PQflush(self.raw) {
                    0 if ffi::PQisBusy(self.raw) == 0 => match ffi::PQgetResult(self.raw) {
                        result if result.is_null() && !is_pipeline => return Ok(kept),
                        result if result.is_null() && Instant::now() < deadline && !self.is_broken() => {}
                        result if result.is_null() => return Err(self.failure()),
                        result if ffi::PQresultStatus(result) == ffi::ExecStatusType::PGRES_PIPELINE_SYNC => {
                            ffi::PQclear(result);
                            is_pipeline = false;
                            if ffi::PQexitPipelineMode(self.raw) == 0 {
                                return Err(self.failure());
                            }
                        }
                        result => {
                            let reply = Reply(result);
                            if kept.last().is_none_or(|last| last.refusal().is_none()) {
                                kept.push(reply);
                            }
                        }
                    },
                    unsent @ (0 | 1) => self.wait(unsent == 1, deadline)?,
                    _ => return Err(self.failure()),
                }
            }
        }
    }

    fn is_broken(&self) -> bool {
        // SAFETY: the connection is alive.
        unsafe { ffi::PQstatus(self.raw) == ffi::ConnStatusType::CONNECTION_BAD }
    }

    /// Returns early on a signal.
    fn wait(&mut self, to_write: bool, deadline: Instant) -> Result<()> {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            bail!(Unavailable, "Postgres did not answer within {:?}", self.limit);
        };
        self.receive(to_write, left)
    }

    /// Takes in what the server has sent, having waited for some of it at most so long.
    fn receive(&mut self, to_write: bool, limit: Duration) -> Result<()> {
        // SAFETY: the connection is alive.
        unsafe {
            let end = ffi::PQgetCurrentTimeUSec() + crate::time::micros(limit);
            ffi::PQsocketPoll(ffi::PQsocket(self.raw), 1, to_write.into(), end);
            if ffi::PQconsumeInput(self.raw) == 0 { Err(self.failure()) } else { Ok(()) }
        }
    }

    fn failure(&self) -> Error {
        // SAFETY: the connection owns the text.
        let message = unsafe { borrowed_text(ffi::PQerrorMessage(self.raw)) };
        error!(Unavailable, "Postgres: {}", message.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.unshared = None;
        if !self.is_inherited() {
            // SAFETY: the connection is ours, and is not used again.
            unsafe { ffi::PQfinish(self.raw) }
        }
    }
}

pub struct Reply(*mut ffi::PGresult);

pub struct Refusal {
    /// `ERROR` or `FATAL`, in any language. It is empty if the error is libpq's own.
    pub severity: String,
    pub sqlstate: String,
    pub message: String,
}

impl Reply {
    pub fn refusal(&self) -> Option<Refusal> {
        use ffi::ExecStatusType::{PGRES_COMMAND_OK, PGRES_EMPTY_QUERY, PGRES_TUPLES_OK};
        // SAFETY: the result is alive, and owns the texts.
        unsafe {
            if matches!(ffi::PQresultStatus(self.0), PGRES_COMMAND_OK | PGRES_TUPLES_OK | PGRES_EMPTY_QUERY)
                || self.begins_copy()
            {
                return None;
            }
            let field = |code: u8| borrowed_text(ffi::PQresultErrorField(self.0, code.into()));
            let message = Some(field(ffi::PG_DIAG_MESSAGE_PRIMARY)).filter(|message| !message.is_empty());
            Some(Refusal {
                severity: field(ffi::PG_DIAG_SEVERITY_NONLOCALIZED),
                sqlstate: field(ffi::PG_DIAG_SQLSTATE),
                message: message.unwrap_or_else(|| borrowed_text(ffi::PQresultErrorMessage(self.0))),
            })
        }
    }

    pub fn parameter_types(&self) -> Vec<u32> {
        // SAFETY: the result is alive.
        unsafe { (0..ffi::PQnparams(self.0)).map(|index| ffi::PQparamtype(self.0, index)).collect() }
    }

    pub fn column_types(&self) -> Vec<u32> {
        // SAFETY: the result is alive.
        unsafe { (0..ffi::PQnfields(self.0)).map(|index| ffi::PQftype(self.0, index)).collect() }
    }

    pub fn row_count(&self) -> usize {
        // SAFETY: the result is alive.
        unsafe { ffi::PQntuples(self.0) as usize }
    }

    /// `None` for NULL, and outside the result.
    pub fn value(&self, row: usize, column: usize) -> Option<&[u8]> {
        let (row, column) = (row as c_int, column as c_int);
        // SAFETY: the result owns the bytes, and calls a place that it does not have NULL.
        unsafe {
            (ffi::PQgetisnull(self.0, row, column) == 0).then(|| {
                let length = ffi::PQgetlength(self.0, row, column) as usize;
                std::slice::from_raw_parts(ffi::PQgetvalue(self.0, row, column).cast(), length)
            })
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // SAFETY: the result is ours, and is not used again.
        unsafe { ffi::PQclear(self.0) }
    }
}
