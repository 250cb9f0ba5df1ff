//! DuckDB's C API and libpq's, made safe. This is the only module with `unsafe` code.
//!
//! It knows nothing of lakes. It offers connections, functions, data in and out, threads, and a hook at exit. It keeps
//! the host's settings, forks and closed files from harming those. No panic crosses it: every callback and thread runs
//! under [`guard`].

#![allow(unsafe_code)]

mod call;
mod connection;
mod context;
mod direct;
mod entry;
mod fork;
mod handle;
mod holders;
mod interrupt;
pub mod libpq;
mod logical_type;
mod on_demand;
mod pool;
mod posix_locks;
mod process;
mod python;
mod replacement;
mod scalar_function;
mod settings;
mod shared;
mod stage;
mod stream;
mod table_function;
mod time_zone;
mod vector_read;
mod vector_write;

use crate::error::guard;
pub use call::{Bound, Call, Handler, Output, Parameter, TableFunction};
pub use connection::Connection;
pub(crate) use direct::direct_entry_points;
pub use direct::{DirectCall, RawCall, answer, free_answer};
pub(crate) use entry::entry_point;
pub use entry::{Host, enter};
pub use fork::{InUse, Section, keep_from_children};
pub use on_demand::{Connect, NoConnection, OnDemand};
pub use pool::{Pool, PooledConnection};
pub use posix_locks::{keep_duckdb_lock, keep_sqlite_locks};
#[cfg(feature = "failpoints")]
pub use process::raise;
pub use process::{STACK_BYTES, Signal, at_exit, open_file_limit, spawn};
pub use python::at_python_exit;
pub use scalar_function::{ScalarCall, ScalarFunction};
pub use settings::{Required, Requirement};
use shared::Shared;
pub use stream::Stream;
