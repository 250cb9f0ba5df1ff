//! A blocking Postgres client, on libpq, that reconnects. It knows nothing of lakes.

mod client;
mod conninfo;
mod pooler;
mod session;
mod shared;
mod values;

pub use conninfo::{Settings, remember_password};
pub use session::{Failure, Session};
pub use shared::SharedSessions;

/// The key of an advisory lock. It fits an `integer`, and is not negative.
pub fn advisory_key(namespace: &str, purpose: &str) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(format!("lakefront {purpose} {namespace}").as_bytes()) >> 33) as i64
}
