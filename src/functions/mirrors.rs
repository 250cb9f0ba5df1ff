//! Mirrors of Postgres.

use super::{Function, named_lake, on_lake};
use crate::data::{Type, row};
use crate::error::{Context, Result, bail};
use crate::host::{Call, Output};
use crate::mirror;
use crate::pg::Settings;
use crate::runtime::Database;

pub fn functions() -> Vec<Function> {
    let returns_tables = |function: Function| {
        function
            .returns(&["name", "table_name", "state"], Type::Varchar)
            .returns(&["lag"], Type::Interval)
            .returns(&["retained_bytes"], Type::BigInt)
            .returns(&["last_error"], Type::Varchar)
            .returns(&["copied_rows"], Type::BigInt)
    };
    vec![
        returns_tables(Function::new("lakefront_mirror", start))
            .about("Copies tables of a Postgres database and follows their changes. Returns once it has caught up.")
            .example("CALL lakefront_mirror('lake', 'shop', 'dbname=shop', tables => ['public.orders'])")
            .argument("lake", Type::Varchar)
            .argument("name", Type::Varchar)
            .argument("source", Type::Varchar)
            .option("tables", Type::list(Type::Varchar))
            .option("follow", Type::Boolean),
        returns_tables(Function::new("lakefront_mirrors", |database, call| {
            on_lake(database, call, mirror::list).map(Output::Rows)
        }))
        .about("A row for each mirrored table: how it stands, and what went wrong.")
        .example("FROM lakefront_mirrors('lake')")
        .argument("lake", Type::Varchar),
        Function::new("lakefront_drop_mirror", |database, call| {
            let (lake, name) = (named_lake(database, call)?, call.get::<String>("name")?);
            Ok(Output::row(row![lake.drop_mirror(&name, &source(database, call)?)?]))
        })
        .about("Ends a mirror, and drops its slot and publications in the source. The lake keeps the tables.")
        .example("CALL lakefront_drop_mirror('lake', 'shop', 'dbname=shop')")
        .argument("lake", Type::Varchar)
        .argument("name", Type::Varchar)
        .argument("source", Type::Varchar)
        .returns(&["existed"], Type::Boolean),
    ]
}

fn start(database: &Database, call: &Call) -> Result<Output> {
    let (name, tables): (String, Option<Vec<String>>) = (call.get("name")?, call.get("tables")?);
    let (lake, follows) = (named_lake(database, call)?, call.get_or("follow", true)?);
    lake.mirror(&name, source(database, call)?, tables.as_deref(), follows).map(Output::Rows)
}

fn source(database: &Database, call: &Call) -> Result<Settings> {
    if database.pool.global_setting(c"enable_external_access").as_deref() == Some("false") {
        bail!(Invalid, "enable_external_access is off, so no source can be reached: make the call before you set it");
    }
    mirror::parse_source(&call.get::<String>("source")?).context(|| "argument source")
}
