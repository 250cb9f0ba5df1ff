//! A blocking Postgres client that reads libpq's connection strings and reconnects. It knows nothing of lakes.

mod client;
mod conninfo;
mod session;
mod tls;

pub use conninfo::{Settings, remember_password};
pub use session::{Failure, Session};
