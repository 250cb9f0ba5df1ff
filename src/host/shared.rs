//! What our connections to one database, and the functions that we gave it, have in common.

use super::fork::Owner;
use super::interrupt::Interrupts;
use super::stage::Stage;
use super::{Connection, Pool};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock, Weak};

pub(super) struct Shared {
    pub stage: Arc<Stage>,
    pub owner: Arc<Owner>,
    pub interrupts: Arc<Interrupts>,
    pub pool: OnceLock<Weak<Pool>>,
    /// For [`Connection::batch_in_time_zone`]. It is opened when it is first needed.
    pub empty_database: Mutex<Option<Connection>>,
}

impl Shared {
    pub fn new(stage: Arc<Stage>) -> Arc<Self> {
        let (interrupts, pool, empty_database) = Default::default();
        Arc::new(Self { stage, owner: Owner::new(), interrupts, pool, empty_database })
    }
}
