//! For work that mostly needs no query, and so takes a connection only when it does.

use super::{Connection, Pool, PooledConnection};
use crate::error::{Result, bail};
use std::cell::OnceCell;
use std::sync::Arc;

pub trait Connect {
    fn connection(&self) -> Result<&Connection>;
}

impl Connect for Connection {
    fn connection(&self) -> Result<&Connection> {
        Ok(self)
    }
}

pub struct OnDemand<'a> {
    pool: &'a Arc<Pool>,
    held: OnceCell<PooledConnection>,
}

impl<'a> OnDemand<'a> {
    pub fn new(pool: &'a Arc<Pool>, held: Option<PooledConnection>) -> Self {
        Self { pool, held: held.map(OnceCell::from).unwrap_or_default() }
    }
}

impl Connect for OnDemand<'_> {
    fn connection(&self) -> Result<&Connection> {
        match self.held.get() {
            Some(connection) => Ok(connection),
            None => self.pool.get().map(|connection| &**self.held.get_or_init(|| connection)),
        }
    }
}

/// For a thread that must not block.
pub struct NoConnection;

impl Connect for NoConnection {
    fn connection(&self) -> Result<&Connection> {
        bail!(Unavailable, "this needs a query")
    }
}
