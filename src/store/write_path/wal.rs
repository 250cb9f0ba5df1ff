//! The write path `'wal'`: a call is an entry of the log.

use super::{Check, WritePath, Written};
use crate::error::Result;
use crate::host::{Connection, Pool};
use crate::ids::Lsn;
use crate::store::Store;
use crate::store::port::{Port, Via};
use crate::system_tables::PathKind;
use lakefront_core::admission::{Progress, Sequence};
use std::cell::RefCell;
use std::sync::Arc;

pub struct ThroughLog;

impl WritePath for ThroughLog {
    fn kind(&self) -> PathKind {
        PathKind::Wal
    }

    fn write(&self, store: &Store, pool: &Arc<Pool>, sequence: Option<&Sequence>, check: Check) -> Result<Written> {
        let held = &RefCell::default();
        let port = || Port { store, via: Via::Pool(pool, held) };
        store.node.session(port()).write(sequence, |schema| {
            let steps = port().with(|connection| check(connection, schema))?;
            steps.iter().try_for_each(|step| schema.check_flushable(&step.table)).map(|()| steps)
        })
    }

    fn producers(&self, store: &Store, _: &Connection) -> Result<Vec<(String, Progress)>> {
        store.log().producers()
    }

    fn forget_producer(&self, store: &Store, _: &Connection, name: &str) -> Result<()> {
        store.log().set_producer(name, None)
    }

    fn show(&self, lsn: Lsn) -> Option<Lsn> {
        Some(lsn)
    }

    fn check_has_feed(&self) -> Result<()> {
        Ok(())
    }

    fn uses_log(&self) -> bool {
        true
    }
}
