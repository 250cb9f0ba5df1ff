//! The protocol by which writes pass through a log into a lake. docs/design.md explains it.
//!
//! It reaches the outside only through the traits in [`ports`] and the [`clock::Clock`]. The extension implements them
//! with DuckLake, Postgres and SQLite, and the crate in `sim/` in memory, with faults.
//!
//! A module imports only those in the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `write`, `flush`, `trim` | A call's rows into the log; entries into the lake; flushed entries out of the log. |
//! | `commit`, `lookup` | The one routine by which anything is committed to the lake; reading rows by key. |
//! | `recovery`, `expiry` | Putting lost files back; the snapshots that must not expire. |
//! | `node` | What one process knows of a lake, and how it goes on after a lost connection. |
//! | `log`, `locks`, `lease` | Group commit, conditions, gaps and lost LSNs; waiting for locks; who flushes. |
//! | `ports` | What the protocol needs from the log's store and from the lake. |
//! | `rows` | Rows by key, and the writes that depend on them. |
//! | `admission`, `entry`, `watermark` | Whether a write may be appended; what it then is; how far the lake has got. |
//! | `clock` | Time, and waits that end. |
//! | `error`, `ids` | The error type; numbers that must not be mixed up. |
//!
//! A simulation runs all its tasks on one thread, and switches between them inside the ports. So no code here waits for
//! a mutex that is held across a call of a port: it takes such a one with [`clock::take_turn`].

pub mod admission;
pub mod clock;
pub mod commit;
pub mod entry;
pub mod error;
pub mod expiry;
pub mod flush;
pub mod ids;
pub mod lease;
pub mod locks;
pub mod log;
pub mod lookup;
pub mod node;
pub mod ports;
pub mod recovery;
pub mod rows;
mod trim;
pub mod watermark;
pub mod write;
