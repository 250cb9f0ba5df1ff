//! Checking a lake, and mending it.

use super::{Function, named_lake};
use crate::data::{Type, row};
use crate::error::Result;
use crate::host::{Call, Connection, Output, Parameter};
use crate::runtime::Database;
use crate::storage::Access;
use crate::store::Store;

pub fn functions() -> Vec<Function> {
    let checks = |function: Function| {
        function
            .argument("lake", Type::Varchar)
            .option("s3", Parameter::Any)
            .option("token", Type::Varchar)
            .returns(&["kind", "object", "detail"], Type::Varchar)
    };
    vec![
        checks(Function::new("lakefront_verify", verify))
            .about("A row for each problem in the lake's files, catalog or WAL, and none if it is sound.")
            .example("FROM lakefront_verify('lake')"),
        checks(Function::new("lakefront_repair", repair))
            .about("Mends what the WAL can mend, and says what it cannot.")
            .example("CALL lakefront_repair('lake', dry_run => true)")
            .option("dry_run", Type::Boolean)
            .returns(&["mended"], Type::Boolean)
            .returns(&["action"], Type::Varchar)
            .returns(&["dry_run"], Type::Boolean),
    ]
}

fn verify(database: &Database, call: &Call) -> Result<Output> {
    let problems = with_storage(database, call, crate::verify::verify)?;
    Ok(Output::Rows(problems.into_iter().map(|problem| row![problem.kind, problem.object, problem.detail]).collect()))
}

fn repair(database: &Database, call: &Call) -> Result<Output> {
    let dry_run = call.flag("dry_run")?;
    let repair = |store: &Store, connection: &Connection, access: &Access| {
        crate::verify::repair(store, connection, access, dry_run)
    };
    let rows = with_storage(database, call, repair)?.into_iter().map(|(problem, outcome)| {
        let (mended, Ok(action) | Err(action)) = (outcome.is_ok(), outcome);
        row![problem.kind, problem.object, problem.detail, mended, action, dry_run]
    });
    Ok(Output::Rows(rows.collect()))
}

/// Without keys of the call's own, DuckDB's secrets are used.
fn with_storage<T>(
    database: &Database,
    call: &Call,
    work: impl FnOnce(&Store, &Connection, &Access) -> Result<T>,
) -> Result<T> {
    let lake = named_lake(database, call)?;
    let access = Access { s3: call.get("s3")?, token: call.get("token")? };
    lake.with(|store, connection| {
        lake.retire_refused_keys(connection);
        work(store, connection, &access)
    })
}
