//! Comparing versions row by row, and bringing them together.

use super::Function;
use super::versions::{access, reaching_storage, repository};
use crate::data::{Type, row};
use crate::error::Result;
use crate::host::{Bound, Call, Connection, Output};
use crate::repo::{CONFLICT_COLUMNS, Merge, OnConflict, Status};
use crate::runtime::Database;

pub fn functions() -> Vec<Function> {
    let on_working_catalog = |name, run| Function::new(name, run).argument("lake", Type::Varchar);
    let merges = |name, run| {
        on_working_catalog(name, run)
            .argument("ref", Type::Varchar)
            .option("on_conflict", Type::Varchar)
            .option("dry_run", Type::Boolean)
            .returns(&CONFLICT_COLUMNS, Type::Varchar)
    };
    let functions = [
        merges("lakefront_merge", |database, call| merge(database, call, false))
            .about(
                "Brings the changes of a branch, a tag or a version into a working catalog, and lists the conflicts.",
            )
            .example("CALL lakefront_merge('lake', 'main')"),
        merges("lakefront_revert", |database, call| merge(database, call, true))
            .about("Undoes one version's changes in a working catalog, keeps later ones, and lists the conflicts.")
            .example("CALL lakefront_revert('lake', 'main~2')"),
        on_working_catalog("lakefront_working_status", status)
            .about(
                "The branch and version of a working catalog, whether the branch has moved, and what is uncommitted.",
            )
            .example("FROM lakefront_working_status('lake')")
            .returns(&["repo", "branch", "version", "head"], Type::Varchar)
            .returns(&["moved", "changed"], Type::Boolean)
            .returns(&["uncommitted", "merged"], Type::list(Type::Varchar)),
        Function::new("lakefront_repo_changes", changes)
            .about("Lists the rows of a table that differ between two versions.")
            .example("FROM lakefront_repo_changes('census', 'towns', 'main~1', 'main')")
            .argument("repo", Type::Varchar)
            .argument("table", Type::Varchar)
            .argument("a", Type::Varchar)
            .argument("b", Type::Varchar)
            .binds(bind_changes),
    ];
    functions.map(reaching_storage).into()
}

fn merge(database: &Database, call: &Call, reverts: bool) -> Result<Output> {
    let merge = Merge {
        source: call.get("ref")?,
        reverts,
        on_conflict: OnConflict::parse(&call.get_or("on_conflict", "fail".to_owned())?)?,
        dry_run: call.flag("dry_run")?,
        access: access(call)?,
    };
    merge.run(database, &call.get::<String>("lake")?).map(Output::batch)
}

fn status(database: &Database, call: &Call) -> Result<Output> {
    let status = Status::of(database, &call.get::<String>("lake")?, &access(call)?)?;
    let moved = status.has_branch_moved();
    let Status { repository, branch, version, head, merged, changed, uncommitted } = status;
    Ok(Output::row(row![repository, branch, version, head, moved, changed, uncommitted, merged]))
}

fn with_changes<T>(connection: &Connection, call: &Call, work: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let (table, old, new): (String, String, String) = (call.get("table")?, call.get("a")?, call.get("b")?);
    repository(call)?.with_changes(connection, &table, [&old, &new], work)
}

fn bind_changes(database: &Database, call: &Call) -> Result<Bound> {
    let connection = &*database.pool.get()?;
    with_changes(connection, call, |query| connection.describe(query))
}

fn changes(database: &Database, call: &Call) -> Result<Output> {
    let connection = database.pool.get_for_stream()?;
    with_changes(&connection, call, |query| connection.keep(query))?;
    Ok(Output::Streams(Box::new(std::iter::once(connection.stream_kept()))))
}
