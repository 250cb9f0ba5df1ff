//! DuckDB's C API and libpq's, made safe. This is the only module with `unsafe` code.
//!
//! It knows nothing of lakes. It offers connections, functions, data in and out, threads, and a hook at exit.
//! No panic crosses it: every callback and thread runs under [`guard`].

#![allow(unsafe_code)]

mod call;
mod connection;
mod entry;
mod handle;
pub mod libpq;
mod logical_type;
mod pool;
mod process;
mod python;
mod scalar_function;
mod stage;
mod stream;
mod table_function;
mod vector_read;
mod vector_write;

pub use call::{Bound, Call, Handler, Output, Parameter, TableFunction};
pub use connection::Connection;
pub use entry::Host;
pub use pool::{Lease, Pool};
#[cfg(feature = "failpoints")]
pub use process::raise;
pub use process::{Signal, at_exit, guard, spawn};
pub use python::at_python_exit;
pub use scalar_function::{ScalarCall, ScalarFunction};
pub use stream::Stream;
