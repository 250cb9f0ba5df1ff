//! The lakes that share a Postgres database.

use super::Function;
use crate::data::Type;
use crate::ducklake::Catalog;
use crate::error::{Context, Result};
use crate::host::{Call, Output, Parameter};
use crate::maintain::namespaces;
use crate::runtime::Database;

pub fn functions() -> Vec<Function> {
    let lake = |function: Function| {
        function
            .returns(&["namespace", "data_path"], Type::Varchar)
            .returns(&["table_count", "pending_rows"], Type::BigInt)
    };
    vec![
        lake(Function::new("lakefront_namespaces", |_, call| Ok(Output::Rows(namespaces::list(&catalog(call)?)?))))
            .about("A row for each lake in a Postgres database.")
            .example("FROM lakefront_namespaces('postgres:dbname=shop')")
            .argument("catalog", Type::Varchar),
        lake(Function::new("lakefront_drop_namespace", drop_namespace))
            .about("Removes one lake's schema and the files that it names. A dry run unless dry_run => false.")
            .example("CALL lakefront_drop_namespace('postgres:dbname=shop', 'tenant_7', dry_run => false)")
            .argument("catalog", Type::Varchar)
            .argument("namespace", Type::Varchar)
            .option("dry_run", Type::Boolean)
            .option("s3", Parameter::Any)
            .returns(&["file_count", "file_bytes"], Type::BigInt)
            .returns(&["dry_run"], Type::Boolean),
    ]
}

fn catalog(call: &Call) -> Result<Catalog> {
    Catalog::parse(&call.get::<String>("catalog")?)
}

fn drop_namespace(database: &Database, call: &Call) -> Result<Output> {
    let (name, dry_run) = (call.get::<String>("namespace")?, call.get_or("dry_run", true)?);
    let dropped = namespaces::drop(&*database.pool.get()?, &catalog(call)?, &name, call.get("s3")?, dry_run);
    dropped.map(Output::row).context(|| format!("cannot drop namespace '{name}'"))
}
