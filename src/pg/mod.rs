//! A blocking Postgres client, on libpq, that reconnects. It knows nothing of lakes.

mod client;
mod conninfo;
mod pooler;
mod session;
mod values;

pub use conninfo::{Settings, remember_password};
pub use session::{Failure, Session};
