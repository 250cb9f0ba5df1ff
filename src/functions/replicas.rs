//! Replicas.

use super::Function;
use crate::data::Type;
use crate::error::Result;
use crate::host::{Call, Output};
use crate::replica::Options;
use crate::runtime::Database;

pub fn functions() -> Vec<Function> {
    let returns_synced = |function: Function| {
        function.returns(&["mode"], Type::Varchar).returns(&["row_count", "lsn", "snapshot_id"], Type::BigInt)
    };
    vec![
        returns_synced(Function::new("lakefront_replicate", replicate))
            .about("Attaches a local database of native tables, indexed by key, and keeps it equal to the live views.")
            .example("CALL lakefront_replicate('lake', 'near', path => 'near.duckdb')")
            .argument("lake", Type::Varchar)
            .argument("name", Type::Varchar)
            .option("path", Type::Varchar)
            .option("tables", Type::list(Type::Varchar))
            .option("follow", Type::Boolean),
        returns_synced(Function::new("lakefront_sync", |database, call| {
            Ok(Output::row(database.sync_replica(&call.get::<String>("name")?)?.row()))
        }))
        .about("Returns once a replica holds all earlier writes and commits.")
        .example("CALL lakefront_sync('near')")
        .argument("name", Type::Varchar),
        Function::new("lakefront_replicas", |database, _| Ok(Output::Rows(database.replicas())))
            .about("A row for each replica of this database: where it stands, and what went wrong.")
            .example("FROM lakefront_replicas()")
            .returns(&["name", "lake", "path"], Type::Varchar)
            .returns(&["follow"], Type::Boolean)
            .returns(&["lsn", "snapshot_id"], Type::BigInt)
            .returns(&["last_error"], Type::Varchar),
    ]
}

fn replicate(database: &Database, call: &Call) -> Result<Output> {
    let options = Options {
        path: Options::parse_path(call.get("path")?)?,
        tables: call.get("tables")?,
        follow: call.get_or("follow", true)?,
    };
    let (lake, name): (String, String) = (call.get("lake")?, call.get("name")?);
    Ok(Output::row(database.replicate(&lake, &name, options)?.row()))
}
