//! lakefront: a write-ahead log in front of DuckLake, as a DuckDB extension. docs/design.md explains the protocol.
//!
//! The protocol itself is the crate in `core/`. This crate gives it real stores and a real lake, and builds the product
//! around it. A module imports only those in the rows below its own, which a test checks.
//!
//! | Modules | Job |
//! |---|---|
//! | `functions` | The SQL surface, and direct calls from Python. |
//! | `http`, `repo` | The HTTP server; repositories of versions, working catalogs, and freezing one into the other. |
//! | `runtime` | The open lakes of a database, their threads and metrics, and shutdown. |
//! | `maintain`, `verify`, `replica`, `mirror` | Compaction and cleanup; mending damage; native copies; Postgres's tables. |
//! | `lookup` | Rows by key, from the pending entries and the lake. |
//! | `write`, `live`, `stored` | Checking rows and conditions; pending entries over the lake; rows by key in its files. |
//! | `feed`, `dead_letters` | Change feeds; what no longer fits. |
//! | `store` | An open lake: it joins the core to the lake, the log and a write path. |
//! | `pending` | Entries against the present schema, folded by key. |
//! | `ducklake`, `coordination`, `coerce` | A stock DuckLake and its quirks; locks, consumers and backups; casts. |
//! | `log`, `system_tables`, `storage` | The log in Postgres or SQLite; our tables in the lake; files, here or remote. |
//! | `pg`, `s3`, `fault` | A Postgres client; S3 options; fail points. |
//! | `host` | DuckDB's C API and libpq's, made safe. |
//! | `data` | Types, columns, values and tables. |
//! | `disk`, `sql`, `time` | Files, quoting, the real clock. |
//! | `symptom` | What other programs' error messages mean. |

mod coerce;
mod coordination;
mod data;
mod dead_letters;
mod disk;
mod ducklake;
mod fault;
mod feed;
mod functions;
mod host;
mod http;
mod live;
mod log;
mod lookup;
mod maintain;
mod mirror;
mod pending;
mod pg;
mod replica;
mod repo;
mod runtime;
mod s3;
mod sql;
mod storage;
mod store;
mod stored;
mod symptom;
mod system_tables;
mod time;
mod verify;
mod write;

use lakefront_core::{error, ids};

host::entry_point!(load);
host::direct_entry_points!(functions::direct::handle);

/// Runs on `LOAD`, once for each database.
fn load(host: &host::Host) -> error::Result<()> {
    host.add_flag(
        runtime::KEEP_ALIVE,
        c"Keeps lakes open until lakefront_close, even if the host has let go of the database",
    )?;
    let database = runtime::Database::new(host.pool.clone());
    functions::register(host, &database)?;
    database.start_monitor()
}
