//! The write path `'wal'`: a call is an entry of the log.

use super::{Submission, WritePath, Written};
use crate::ducklake::Schema;
use crate::error::Result;
use crate::host::{Connection, OnDemand, Pool};
use crate::ids::Lsn;
use crate::store::port::{Port, Via};
use crate::store::{Checked, Store};
use crate::system_tables::PathKind;
use lakefront_core::admission::{Identity, Progress};
use lakefront_core::log::Executor;
use lakefront_core::write::Call;
use std::cell::RefCell;
use std::sync::Arc;

pub struct ThroughLog;

impl WritePath for ThroughLog {
    fn kind(&self) -> PathKind {
        PathKind::Wal
    }

    fn write(&self, store: &Store, pool: &Arc<Pool>, submission: Submission) -> Result<Written> {
        let (held, Submission { identity, patience, check, load }) = (&RefCell::default(), submission);
        let check = &|schema: &Schema| flushable(schema, check(&OnDemand::new(pool, held.take()), schema)?);
        store.node.session(Port::new(store, Via::Pool(pool, held))).write(Call { identity, patience, check, load })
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

impl Store {
    /// A write for a task, if it needs nothing but its commit. `None` says that nothing was written, and that
    /// [`WritePath::write`] has to take over.
    pub async fn write_at_once(
        &self,
        identity: &Identity,
        check: impl FnOnce(&Schema) -> Result<Checked>,
        executor: &impl Executor,
    ) -> Option<Result<Written>> {
        if !self.path.uses_log() || identity.key.is_some() && !self.log_database.is_known_to_have_idempotency_keys() {
            return None;
        }
        self.node.write_at_once(self.stamp(), identity, |schema| flushable(schema, check(schema)?), executor).await
    }
}

fn flushable(schema: &Schema, checked: Checked) -> Result<Checked> {
    checked.steps.iter().try_for_each(|step| schema.check_flushable(&step.table)).map(|()| checked)
}
