//! Repositories and working catalogs.

use super::Function;
use crate::data::{Row, Type, row};
use crate::error::{Result, bail};
use crate::host::{Bound, Call, Output, Parameter};
use crate::repo::{Checkout, Commit, RefKind, Repository, Retention};
use crate::runtime::Database;
use crate::storage::Access;
use std::io::IsTerminal;
use std::time::Duration;

const DEFAULT_GRACE: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn functions() -> Vec<Function> {
    let on_repository = |name, run| Function::new(name, run).argument("repo", Type::Varchar);
    let on_ref = |name, run| {
        on_repository(name, run)
            .argument("name", Type::Varchar)
            .option("ref", Type::Varchar)
            .option("delete", Type::Boolean)
            .returns(&["name", "version"], Type::Varchar)
    };
    let functions = [
        on_repository("lakefront_repo_init", init)
            .about("Creates a repository of versions in a folder, under an s3:// prefix or at a URL.")
            .example("CALL lakefront_repo_init('census')")
            .returns(&["repo", "id"], Type::Varchar)
            .returns(&["created"], Type::Boolean),
        on_repository("lakefront_checkout", checkout)
            .about("Copies the catalog of a branch, a tag or a version into a working catalog at a path, and opens it.")
            .example("CALL lakefront_checkout('census', 'work.sqlite')")
            .argument("path", Type::Varchar)
            .option("name", Type::Varchar)
            .option("branch", Type::Varchar)
            .option("ref", Type::Varchar)
            .option("force", Type::Boolean)
            .returns(&["version", "attach_sql"], Type::Varchar),
        Function::new("lakefront_commit", commit)
            .about("Publishes the last snapshot of a working catalog as a new version of its branch.")
            .example("CALL lakefront_commit('lake', 'Add the figures of 2025')")
            .argument("lake", Type::Varchar)
            .argument("message", Type::Varchar)
            .option("author", Type::Varchar)
            .option("branch", Type::Varchar)
            .option("progress", Type::Boolean)
            .returns(&["version"], Type::Varchar)
            .returns(&["seq"], Type::BigInt)
            .returns(&["changed"], Type::Boolean),
        on_repository("lakefront_repo_attach", attach)
            .about("Attaches a branch, a tag or a version as a read-only lake.")
            .example("CALL lakefront_repo_attach('census', 'census', ref => 'v1')")
            .argument("name", Type::Varchar)
            .option("ref", Type::Varchar)
            .returns(&["version", "attach_sql"], Type::Varchar),
        on_repository("lakefront_repo_log", log)
            .about("Lists a version and those before it, newest first.")
            .example("FROM lakefront_repo_log('census')")
            .option("ref", Type::Varchar)
            .returns(&["version"], Type::Varchar)
            .returns(&["seq"], Type::BigInt)
            .returns(&["created_at"], Type::TimestampTz)
            .returns(&["author", "message"], Type::Varchar)
            .returns(&["expired"], Type::Boolean),
        on_repository("lakefront_repo_refs", refs)
            .about("Lists the branches and tags of a repository.")
            .example("FROM lakefront_repo_refs('census')")
            .returns(&["name", "kind", "version"], Type::Varchar),
        on_repository("lakefront_repo_diff", diff)
            .about("Lists how the tables, columns, keys, views and row counts of two versions differ.")
            .example("FROM lakefront_repo_diff('census', 'v1', 'main')")
            .argument("a", Type::Varchar)
            .argument("b", Type::Varchar)
            .returns(&["table_name", "change", "column_name", "old_value", "new_value"], Type::Varchar)
            .returns(&["old_row_count", "new_row_count"], Type::BigInt),
        on_ref("lakefront_repo_branch", |_, call| set_ref(call, RefKind::Branch))
            .about("Makes, moves or deletes a branch.")
            .example("CALL lakefront_repo_branch('census', 'draft', ref => 'main')")
            .option("force", Type::Boolean)
            .option("previous", Type::Boolean)
            .binds(|_, call| {
                let columns = ["name", "version", "previous"].map(|name| (name, Type::Varchar));
                Bound::new(&columns[..if call.flag("previous")? { 3 } else { 2 }])
            }),
        on_ref("lakefront_repo_tag", |_, call| set_ref(call, RefKind::Tag))
            .about("Makes or deletes a tag, which never moves and keeps its version from expiring.")
            .example("CALL lakefront_repo_tag('census', 'v1')"),
        on_repository("lakefront_repo_expire", expire)
            .about("Expires the versions that no ref or rule keeps, and lists those that it spared.")
            .example("CALL lakefront_repo_expire('census', keep => 10, since => '30 days')")
            .option("keep", Type::BigInt)
            .option("since", Type::Varchar)
            .option("dry_run", Type::Boolean)
            .returns(&["version"], Type::Varchar)
            .returns(&["seq"], Type::BigInt)
            .returns(&["created_at"], Type::TimestampTz)
            .returns(&["expired"], Type::Boolean)
            .returns(&["reason"], Type::Varchar)
            .returns(&["dry_run"], Type::Boolean),
        on_repository("lakefront_repo_gc", gc)
            .about("Lists the data files that no unexpired version names, and with dry_run => false deletes them.")
            .example("CALL lakefront_repo_gc('census', dry_run => false)")
            .option("grace", Type::Interval)
            .option("dry_run", Type::Boolean)
            .returns(&["path"], Type::Varchar)
            .returns(&["bytes"], Type::BigInt)
            .returns(&["dry_run"], Type::Boolean),
    ];
    functions.map(reaching_storage).into()
}

pub(super) fn reaching_storage(function: Function) -> Function {
    function.option("s3", Parameter::Any).option("token", Type::Varchar)
}

pub(super) fn access(call: &Call) -> Result<Access> {
    Ok(Access { s3: call.get("s3")?, token: call.get("token")? })
}

pub(super) fn repository(call: &Call) -> Result<Repository> {
    Repository::open(&call.get::<String>("repo")?, &access(call)?)
}

fn source(call: &Call) -> Result<Option<String>> {
    call.get("ref")
}

fn rows<T>(items: impl IntoIterator<Item = T>, row: impl FnMut(T) -> Row) -> Result<Output> {
    Ok(Output::Rows(items.into_iter().map(row).collect()))
}

fn init(_: &Database, call: &Call) -> Result<Output> {
    let (repository, created) = Repository::init(&call.get::<String>("repo")?, &access(call)?)?;
    Ok(Output::row(row![repository.root(), repository.id(), created]))
}

fn checkout(database: &Database, call: &Call) -> Result<Output> {
    let checkout = Checkout {
        path: call.get("path")?,
        name: call.get_or("name", "lake".to_owned())?,
        branch: call.get("branch")?,
        source: source(call)?,
        force: call.flag("force")?,
    };
    let (version, attach_sql) = checkout.run(database, &repository(call)?)?;
    Ok(Output::row(row![version, attach_sql]))
}

fn commit(database: &Database, call: &Call) -> Result<Output> {
    let commit = Commit {
        message: call.get("message")?,
        author: call.get("author")?,
        branch: call.get("branch")?,
        report_progress: call.get_or("progress", std::io::stderr().is_terminal())?,
        access: access(call)?,
    };
    let committed = commit.run(database, &call.get::<String>("lake")?)?;
    Ok(Output::row(row![committed.version, committed.seq, committed.changed]))
}

fn attach(database: &Database, call: &Call) -> Result<Output> {
    let name: String = call.get("name")?;
    let (version, attach_sql) = repository(call)?.attach(&*database.pool.get()?, &name, source(call)?.as_deref())?;
    Ok(Output::row(row![version, attach_sql]))
}

fn log(_: &Database, call: &Call) -> Result<Output> {
    rows(repository(call)?.log(source(call)?.as_deref())?, |(version, expired)| {
        let author = version.author.map(|author| author.text());
        row![version.id, version.seq, version.created_at, author, version.message, expired]
    })
}

fn refs(_: &Database, call: &Call) -> Result<Output> {
    let refs = repository(call)?.refs()?;
    let named = refs.iter().filter_map(|(name, version)| Some((RefKind::of(name)?, version)));
    rows(named, |((kind, name), version)| row![name, kind.word(), version])
}

fn diff(database: &Database, call: &Call) -> Result<Output> {
    let (old, new): (String, String) = (call.get("a")?, call.get("b")?);
    rows(repository(call)?.diff(&*database.pool.get()?, &old, &new)?, |found| {
        let ([old_value, new_value], [old_rows, new_rows]) = (found.values, found.row_counts);
        row![found.table, found.change, found.column, old_value, new_value, old_rows, new_rows]
    })
}

fn set_ref(call: &Call, kind: RefKind) -> Result<Output> {
    let name: String = call.get("name")?;
    let (version, previous) = match (call.flag("delete")?, source(call)?) {
        (true, None) => repository(call)?.delete_ref(kind, &name).map(|id| (id.clone(), Some(id)))?,
        (true, Some(_)) => {
            bail!(Invalid, "give ref => to make the {0}, or delete => to delete it, not both", kind.word())
        }
        (false, source) => repository(call)?.create_ref(kind, &name, source.as_deref(), call.flag("force")?)?,
    };
    Ok(Output::row(row![name, version, previous]))
}

fn expire(database: &Database, call: &Call) -> Result<Output> {
    let since = call.get::<Option<String>>("since")?;
    let since = since.map(|text| Retention::parse_since(&*database.pool.get()?, &text, call.time_zone.as_deref()));
    let (retention, dry_run) =
        (Retention { keep: call.get("keep")?, since: since.transpose()? }, call.flag("dry_run")?);
    rows(repository(call)?.expire(&retention, dry_run)?, |verdict| {
        let version = verdict.version;
        row![version.id, version.seq, version.created_at, verdict.expired, verdict.reason, dry_run]
    })
}

fn gc(database: &Database, call: &Call) -> Result<Output> {
    let grace = call.get_or("grace", DEFAULT_GRACE)?;
    let dry_run = call.get_or("dry_run", true)?;
    rows(repository(call)?.gc(&*database.pool.get()?, grace, dry_run)?, |file| row![file.key, file.size, dry_run])
}
