//! The two ways that a write can take into a lake. All that differs between them is behind [`WritePath`].

mod lake;
mod wal;

use super::{Checked, Load, Store};
use crate::ducklake::Schema;
use crate::error::Result;
use crate::host::{Connect, Connection, Pool};
use crate::ids::Lsn;
use crate::system_tables::PathKind;
use lakefront_core::admission::{Identity, Progress};
use std::sync::Arc;
use std::time::Duration;

pub type Written = lakefront_core::write::Written<Schema>;

/// Makes a call's steps for a schema. It is called again if the schema has changed meanwhile.
pub type Check<'a> = &'a dyn Fn(&dyn Connect, &Schema) -> Result<Checked>;

/// One call, as a write path sees it.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub identity: &'a Identity,
    /// How long it waits for room in the backlog.
    pub patience: Duration,
    pub check: Check<'a>,
    pub load: Load<'a>,
}

pub trait WritePath: Send + Sync {
    fn kind(&self) -> PathKind;

    /// Returns once the write is durable.
    fn write(&self, store: &Store, pool: &Arc<Pool>, submission: Submission) -> Result<Written>;

    /// In the order of their names.
    fn producers(&self, store: &Store, connection: &Connection) -> Result<Vec<(String, Progress)>>;

    fn forget_producer(&self, store: &Store, connection: &Connection, name: &str) -> Result<()>;

    /// An LSN as users are shown it: not at all, if their writes have none.
    fn show(&self, lsn: Lsn) -> Option<Lsn>;

    /// Fails unless writes can be read from the log.
    fn check_has_feed(&self) -> Result<()>;

    /// Whether the log gets entries, and the watermark moves.
    fn uses_log(&self) -> bool;
}

pub(super) fn of_kind(kind: PathKind) -> &'static dyn WritePath {
    match kind {
        PathKind::Wal => &wal::ThroughLog,
        PathKind::Lake => &lake::Direct,
    }
}
