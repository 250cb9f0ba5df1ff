//! Runs the real protocol, from `core/`, against a server, a lake and clocks that exist only in memory.
//!
//! A seed decides everything: the deployment, what each process does, how long each request takes, and the faults. So a
//! seed that fails, fails again in the same way. docs/contributing.md says how to run one.
//!
//! | Modules | Job |
//! |---|---|
//! | `run` | One seed from start to end, and many seeds. |
//! | `actors`, `calls`, `tasks` | What processes do; their writes and gets; the writes that block no thread. |
//! | `faults` | What goes wrong. |
//! | `log_store`, `coordination`, `lake` | The core's ports, as requests over a process's `link`. |
//! | `world`, `server`, `invariants` | Everything that exists; what of it is in the database; what must always hold. |
//! | `scheduler` | Tasks that take turns on one thread. |
//! | [`contract`] | What every store of the log must do, the real ones too. |

mod actors;
mod calls;
pub mod contract;
mod coordination;
mod faults;
mod invariants;
mod lake;
mod link;
mod log_store;
mod run;
mod scheduler;
mod server;
mod tasks;
mod world;

pub use run::{Failure, Report, explore, run};
pub use world::Guardrail;
