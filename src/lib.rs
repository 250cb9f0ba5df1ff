//! lakefront: a write-ahead log in front of DuckLake, as a DuckDB extension. docs/design.md explains the protocol.
//!
//! A module imports only those in the rows below its own. The entry point, which is in `host`, calls [`load`].
//!
//! | Modules | Job |
//! |---|---|
//! | `functions` | The SQL surface. |
//! | `repo` | Repositories of versions, and working catalogs. |
//! | `runtime` | The open lakes of a database, their threads, and shutdown. |
//! | `maintain`, `verify` | Compaction, expiry and cleanup; finding and mending damage. |
//! | `replica` | Native tables that follow the live views. |
//! | `write`, `live`, `feed` | Rows into an entry; pending entries over the lake; change feeds and consumers. |
//! | `flush` | Entries into the lake. |
//! | `pending` | Entries against the present schema, folded by key. |
//! | `store`, `fit` | A lake with its log and locks; casts, and what the lake cannot hold. |
//! | `lake`, `wal` | A stock DuckLake; the log in Postgres or SQLite. |
//! | `storage` | Files in a folder, on S3 or behind a URL; a data path, through DuckDB. |
//! | `pg`, `s3`, `fault` | A Postgres client; S3 options; fail points. |
//! | `host` | DuckDB's C API and libpq's, made safe. |
//! | `data`, `disk`, `error`, `sql`, `time` | Types and columns, files, errors, quoting, waiting. |

mod data;
mod disk;
mod error;
mod fault;
mod feed;
mod fit;
mod flush;
mod functions;
mod host;
mod lake;
mod live;
mod maintain;
mod pending;
mod pg;
mod replica;
mod repo;
mod runtime;
mod s3;
mod sql;
mod storage;
mod store;
mod time;
mod verify;
mod wal;
mod write;

/// Runs on `LOAD`, once for each database.
fn load(host: &host::Host) -> error::Result<()> {
    host.add_flag(runtime::KEEP_ALIVE, c"Keeps lakes open while the host has no connection to the database")?;
    let database = runtime::Database::new(host.pool.clone());
    functions::register(host, &database)?;
    database.start_monitor()
}
