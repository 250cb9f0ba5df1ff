//! The one error type, and the removal of secrets from its text.

use parking_lot::Mutex;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What the caller can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The input is wrong. The same call will fail again.
    Invalid,
    /// A condition of a write does not hold. Nothing was written.
    ConditionFailed,
    /// Someone else got there first. Nothing was changed, and a retry may work.
    Conflict,
    /// A server, disk or lock cannot be had right now.
    Unavailable,
    /// The role lacks a right.
    Denied,
    /// A write or a commit was sent, and no answer came. It may have taken effect, so it must not simply be repeated.
    Unknown,
    /// Stored data is damaged, or gone.
    Corrupt,
    /// The lake or the database is shutting down.
    Closed,
    /// A bug in lakefront.
    Internal,
}

/// A cause that calls for an answer of its own, such as an HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoSuchTable,
    TooLarge,
    /// The rows may fit once their table has evolved.
    Drift,
    /// Too much is waiting. The same call will work once that has drained.
    Full,
    /// DuckDB has met its memory limit. Less work at once may fit.
    OutOfMemory,
}

impl Kind {
    /// One kind for each name.
    pub const NAMED: [Self; 7] = [
        Self::Invalid,
        Self::ConditionFailed,
        Self::Conflict,
        Self::Unavailable,
        Self::Unknown,
        Self::Corrupt,
        Self::Internal,
    ];

    /// As users are told it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::ConditionFailed => "condition_failed",
            Self::Conflict => "conflict",
            Self::Unavailable | Self::Denied | Self::Closed => "unavailable",
            Self::Unknown => "unknown_outcome",
            Self::Corrupt => "corrupt",
            Self::Internal => "internal",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub reason: Option<Reason>,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Builds an [`Error`]: `error!(Invalid, "no column {name}")`.
#[macro_export]
macro_rules! new_error {
    ($kind:ident, $($text:tt)*) => {
        $crate::error::Error::new($crate::error::Kind::$kind, format!($($text)*))
    };
}

/// Returns an [`Error`]: `bail!(Invalid, "no column {name}")`.
#[macro_export]
macro_rules! bail {
    ($($error:tt)*) => { return Err($crate::error::error!($($error)*)) };
}

pub use {bail, new_error as error};

impl Error {
    pub fn new(kind: Kind, message: String) -> Self {
        Self { kind, reason: None, message }
    }

    pub fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    /// The message as it may be shown: without any secret that [`remember_secret`] was given.
    pub fn redacted(&self) -> String {
        SECRETS.lock().iter().fold(self.message.clone(), |text, secret| text.replace(secret, "***"))
    }
}

/// Puts the subject of an error in front of its cause.
pub trait Context<T> {
    fn context<S: Display>(self, subject: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<S: Display>(self, subject: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| {
            let cause: Error = cause.into();
            Error { message: format!("{}: {cause}", subject()), ..cause }
        })
    }
}

/// How the message of a panic begins.
pub const BUG: &str = "lakefront has a bug, please report it: ";

/// Turns a panic into an error.
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(Internal, "{BUG}{}", text.unwrap_or("a panic")))
    })
}

static SECRETS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps a password or key out of every later message, including those that DuckDB or a server words.
pub fn remember_secret(secret: &str) {
    let mut secrets = SECRETS.lock();
    if !secret.is_empty() && !secrets.iter().any(|known| known == secret) {
        secrets.push(secret.to_owned());
        secrets.sort_by_key(|known| std::cmp::Reverse(known.len()));
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        error!(Unavailable, "{cause}")
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(cause: arrow_schema::ArrowError) -> Self {
        error!(Internal, "{cause}")
    }
}
