//! Reading a live view right after its table was made or renamed. Nothing tells us of that commit, so the view is late.
//!
//! DuckDB then asks for a replacement, and tells only the last part of the name. The views are made at that point, but
//! the reader's transaction is too old to see them. So it gets a query that finds out, in that transaction, which view
//! it has missed, if any.

use crate::data::{Type, Value};
use crate::error::{Result, bail};
use crate::host::{ScalarCall, ScalarFunction};
use crate::live::{Reader, database_name};
use crate::runtime::{Database, OpenLake};
use crate::sql;
use std::cell::Cell;
use std::sync::Arc;

/// While a statement is only being prepared, `current_query` raises an internal error.
const STATEMENT: &str = "CASE WHEN current_query_id() < 18446744073709551615 THEN current_query() END";

thread_local! {
    /// The next missing table is the one that was named to make DuckDB give its own error.
    static IS_DECLINED: Cell<bool> = const { Cell::new(false) };
}

struct View {
    lake: Arc<OpenLake>,
    schema: String,
    name: String,
}

pub fn replace(database: &Database, name: &str) -> Option<String> {
    // DuckLake looks for tables that its catalog may lack in most of its reads.
    if IS_DECLINED.take() || name.starts_with("ducklake_") || new_views(database, name).is_empty() {
        return None;
    }
    let arguments = format!("{}, {STATEMENT}, current_connection_id(), current_transaction_id()", sql::literal(name));
    Some(format!("FROM query(__lakefront_new_view({arguments}))"))
}

/// The views of that name in lakes whose views have just changed, or now do.
fn new_views(database: &Database, name: &str) -> Vec<View> {
    let mut found = Vec::new();
    for lake in database.lakes() {
        let schema = lake.with(|store, connection| store.schema(connection));
        let tables = schema.iter().filter(|_| lake.live.views.have_just_changed()).flat_map(|all| all.tables.values());
        let named = tables.filter(|table| table.name.eq_ignore_ascii_case(name));
        found.extend(named.map(|table| View {
            lake: lake.clone(),
            schema: table.schema.clone(),
            name: table.name.clone(),
        }));
    }
    found
}

pub fn scalar() -> ScalarFunction<Database> {
    let texts = ["table", "statement"].map(|name| (name, Type::Varchar.into()));
    let numbers = ["connection", "transaction"].map(|name| (name, Type::UBigInt.into()));
    let arguments = texts.into_iter().chain(numbers).collect();
    ScalarFunction { name: "__lakefront_new_view", arguments, optional: 0, returns: Type::Varchar, run: missed_view }
}

fn missed_view(database: &Database, call: &ScalarCall) -> Result<Value> {
    let name: String = call.get("table")?;
    let statement = bare(&call.get::<Option<String>>("statement")?.unwrap_or_default());
    let is_qualified = has_name(&statement, &bare(&format!(".{name}")));
    let mut missed = Vec::new();
    for view in new_views(database, &name) {
        let live = database_name(&view.lake.store.lake().name);
        // A transaction that did not look among the live views before they were made sees them.
        let is_unseen = call.caller_sees(&live, &view.schema, &view.name)? == Some(false);
        let follows = |parent: &str| has_name(&statement, &bare(&format!("{parent}.{name}")));
        if is_unseen && (!is_qualified || follows(&view.schema) || view.schema == "main" && follows(&live)) {
            missed.push(view);
        }
    }
    let reader = Reader { connection: call.get("connection")?, transaction: call.get("transaction")? };
    let read = |View { lake, schema, name }: &View| {
        lake.with(|store, connection| lake.live.table_sql(store, connection, reader, schema, name))
    };
    let doubt = format!("several live views named {name} are newer than this transaction: run it again");
    Ok(Value::Text(match &missed[..] {
        [] => {
            IS_DECLINED.set(true);
            format!("FROM {}", sql::path(&["system", "main", &name]))
        }
        [view] => read(view)?,
        // It is only being prepared, and needs no more than the columns: DuckDB binds it anew before it runs.
        views if statement.is_empty() => {
            let all = views.iter().map(|view| Ok(format!("({})", read(view)?))).collect::<Result<Vec<_>>>()?;
            format!("FROM ({}) WHERE error({})", all.join(" UNION ALL BY NAME "), sql::literal(&doubt))
        }
        _ => bail!(Conflict, "{doubt}"),
    }))
}

/// SQL in lower case, without quotes around its names or space around their dots.
fn bare(text: &str) -> String {
    text.to_lowercase().replace('"', "").split('.').map(str::trim).collect::<Vec<_>>().join(".")
}

/// Whether `name` is in `text`, and not just as part of a longer word.
fn has_name(text: &str, name: &str) -> bool {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    text.match_indices(name).any(|(start, _)| {
        (name.starts_with('.') || !text[..start].ends_with(is_word)) && !text[start + name.len()..].starts_with(is_word)
    })
}
