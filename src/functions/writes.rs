//! Writes, producers and dead letters.

use super::{Function, named_lake, on_lake};
use crate::data::{Column, Op, Type, Value, row};
use crate::dead_letters;
use crate::error::{Error, Result};
use crate::host::{Bound, Call, Handler, Output, Parameter, ScalarCall, ScalarFunction};
use crate::ids::Lsn;
use crate::runtime::Database;
use crate::write::{self, Options, Step, Verb, Write};

pub fn functions() -> Vec<Function> {
    let to_table = |name, verb, run: Handler<Database, Output>| {
        writes(
            Function::new(name, run)
                .argument("lake", Type::Varchar)
                .argument("table", Type::Varchar)
                .argument("rows", Parameter::Any),
            Some(verb),
        )
    };
    let producers =
        |function: Function| function.returns(&["producer"], Type::Varchar).returns(&["sequence", "lsn"], Type::BigInt);
    vec![
        to_table("lakefront_insert", Verb::All(Op::Insert), |database, call| {
            write_rows(database, call, Verb::All(Op::Insert))
        })
        .about("Appends rows to a table without a key. Also a scalar function, for a query's rows.")
        .example("CALL lakefront_insert('lake', 'events', {kind: 'click'})"),
        to_table("lakefront_upsert", Verb::All(Op::Upsert), |database, call| {
            write_rows(database, call, Verb::All(Op::Upsert))
        })
        .about("Replaces or adds whole rows by key. Also a scalar function, for a query's rows.")
        .example("CALL lakefront_upsert('lake', 'orders', {id: 1, status: 'en route'})"),
        to_table("lakefront_update", Verb::All(Op::Update), |database, call| {
            write_rows(database, call, Verb::All(Op::Update))
        })
        .about("Sets the named columns of rows that exist. Also a scalar function, for a query's rows.")
        .example("CALL lakefront_update('lake', 'orders', {id: 1, status: 'delivered'})"),
        to_table("lakefront_delete", Verb::All(Op::Delete), |database, call| {
            write_rows(database, call, Verb::All(Op::Delete))
        })
        .about("Removes rows by key. Also a scalar function, for a query's rows.")
        .example("CALL lakefront_delete('lake', 'orders', [{id: 1}, {id: 2}])"),
        to_table("lakefront_apply", Verb::Apply, |database, call| write_rows(database, call, Verb::Apply))
            .about("Applies a stream of changes in order. Each row says what it does. Also a scalar function.")
            .example("CALL lakefront_apply('lake', 'orders', [{op: 'c', id: 3}, {op: 'd', id: 1}])"),
        writes(
            Function::new("lakefront_truncate", |database, call| write_rows(database, call, Verb::All(Op::Truncate)))
                .argument("lake", Type::Varchar)
                .argument("table", Type::Varchar),
            Some(Verb::All(Op::Truncate)),
        )
        .about("Empties a table, at its place among the writes.")
        .example("CALL lakefront_truncate('lake', 'events')"),
        to_table("lakefront_add", Verb::Add, |database, call| write_rows(database, call, Verb::Add))
            .about("Adds to the named numbers of rows, by key. Also a scalar function, for a query's rows.")
            .example("CALL lakefront_add('lake', 'stock', {sku: 'a', qty: -2}, at_least => 0)"),
        writes(
            Function::new("lakefront_write", write_batch)
                .argument("lake", Type::Varchar)
                .argument("batch", Parameter::Any),
            None,
        )
        .about("Makes several writes, to any tables, as one: all of them or none.")
        .example("CALL lakefront_write('lake', {orders: {upsert: [{id: 4}]}, events: {insert: [{kind: 'new'}]}})"),
        producers(Function::new("lakefront_producers", |database, call| {
            on_lake(database, call, write::producers).map(Output::Rows)
        }))
        .about("Where each producer resumes.")
        .example("FROM lakefront_producers('lake')")
        .argument("lake", Type::Varchar),
        producers(Function::new("lakefront_reset_producer", reset_producer))
            .about("Forgets a producer, so that it can start from any sequence. Returns where it stood.")
            .example("CALL lakefront_reset_producer('lake', 'kafka-0')")
            .argument("lake", Type::Varchar)
            .argument("producer", Type::Varchar),
        Function::new("lakefront_dead_letters", list_dead_letters)
            .about("The bad rows that writes have rejected, and the writes that a change of schema made impossible to apply.")
            .example("FROM lakefront_dead_letters('lake')")
            .argument("lake", Type::Varchar)
            .returns(&["lsn"], Type::BigInt)
            .returns(&["table_name", "op"], Type::Varchar)
            .returns(&["rows"], Type::Json)
            .returns(&["error"], Type::Varchar),
        Function::new("lakefront_purge_dead_letters", purge_dead_letters)
            .about("Deletes the dead letters up to an LSN, or all of them.")
            .example("CALL lakefront_purge_dead_letters('lake', up_to => 42)")
            .argument("lake", Type::Varchar)
            .option("up_to", Type::BigInt)
            .returns(&["row_count"], Type::BigInt),
    ]
}

/// Adds what writes take and return.
fn writes(function: Function, verb: Option<Verb>) -> Function {
    Options::declared(verb)
        .fold(function, |function, (name, ty)| function.option(name, ty))
        .returns(&["lsn", "row_count"], Type::BigInt)
        .returns(&["duplicate"], Type::Boolean)
        .binds(|_, call| {
            let columns = [
                ("lsn", Type::BigInt),
                ("row_count", Type::BigInt),
                ("duplicate", Type::Boolean),
                ("rejected", Type::BigInt),
            ];
            // An error here would quote the statement. The run meets it again.
            let may_reject =
                call.get("on_error").and_then(|on_error| Options { on_error, ..Options::default() }.may_reject());
            Bound::new(&columns[..if may_reject == Ok(true) { 4 } else { 3 }])
        })
}

pub fn scalars() -> Vec<ScalarFunction<Database>> {
    let scalar = |name, run| {
        let [lake, table, producer] = ["lake", "table", "producer"].map(|name| (name, Type::Varchar.into()));
        let arguments = vec![lake, table, ("rows", Parameter::Any), producer, ("sequence", Type::BigInt.into())];
        ScalarFunction { name, arguments, optional: 2, returns: Type::BigInt, run }
    };
    vec![
        scalar("lakefront_insert", |database, call| write_scalar(database, call, Verb::All(Op::Insert))),
        scalar("lakefront_upsert", |database, call| write_scalar(database, call, Verb::All(Op::Upsert))),
        scalar("lakefront_update", |database, call| write_scalar(database, call, Verb::All(Op::Update))),
        scalar("lakefront_delete", |database, call| write_scalar(database, call, Verb::All(Op::Delete))),
        scalar("lakefront_apply", |database, call| write_scalar(database, call, Verb::Apply)),
        scalar("lakefront_add", |database, call| write_scalar(database, call, Verb::Add)),
    ]
}

pub(super) fn column_or_null(call: &Call, name: &str) -> Result<Column> {
    Ok(call.column(name)?.unwrap_or_else(|| Column::nulls(&Type::Null, 1)))
}

fn write_rows(database: &Database, call: &Call, verb: Verb) -> Result<Output> {
    write_steps(database, call, || Ok(vec![Step::new(call.get("table")?, verb, column_or_null(call, "rows")?)]))
}

fn write_batch(database: &Database, call: &Call) -> Result<Output> {
    write_steps(database, call, || write::parse_batch(&column_or_null(call, "batch")?, write::Bounds::NONE))
}

fn write_steps(database: &Database, call: &Call, steps: impl FnOnce() -> Result<Vec<Step>>) -> Result<Output> {
    let options = Options {
        producer: call.get("producer")?,
        sequence: call.get("sequence")?,
        first_sequence: call.get("first_sequence")?,
        idempotency_key: call.get("idempotency_key")?,
        at_least: call.get("at_least")?,
        evolve: call.get("evolve")?,
        key: call.get("key")?,
        on_error: call.get("on_error")?,
        format: call.get("format")?,
        ignore_unknown: call.get("ignore_unknown")?,
        set_nulls: call.get("set_nulls")?,
        op_column: call.get("op_column")?,
    };
    let written =
        named_lake(database, call)?.write_after_statement(|| Write::new(steps()?, options, call.time_zone.clone()))?;
    Ok(Output::row(row![written.lsn, written.row_count, written.duplicate, written.rejected]))
}

/// A query's rows all have the same columns, so a NULL in one is meant.
fn write_scalar(database: &Database, call: &ScalarCall, verb: Verb) -> Result<Value> {
    let (lake, table) = (database.get(&call.get::<String>("lake")?)?, call.get("table")?);
    let (producer, sequence) = (call.get("producer")?, call.get("sequence")?);
    let options = Options { producer, sequence, set_nulls: Some(true), ..Options::default() };
    let steps = || Ok::<_, Error>(vec![Step::new(table, verb, call.column("rows")?)]);
    Ok(lake.write_after_statement(|| Write::new(steps()?, options, call.time_zone.map(String::from)))?.lsn.into())
}

fn reset_producer(database: &Database, call: &Call) -> Result<Output> {
    let producer: String = call.get("producer")?;
    on_lake(database, call, |store, connection| write::reset_producer(store, connection, &producer)).map(Output::Rows)
}

fn list_dead_letters(database: &Database, call: &Call) -> Result<Output> {
    let lake = named_lake(database, call)?;
    Ok(Output::Batches(Box::new(
        lake.with(|store, _| dead_letters::list(store, &database.pool, &lake.pending_letters))?,
    )))
}

fn purge_dead_letters(database: &Database, call: &Call) -> Result<Output> {
    // `max(lsn)` of no dead letters is NULL, and must not purge those that have come since.
    let up_to: i64 = if call.column("up_to")?.is_some() { call.get_or("up_to", 0)? } else { i64::MAX };
    let up_to = Lsn(up_to.max(0) as u64);
    let lake = named_lake(database, call)?;
    let count = lake.with(|store, connection| dead_letters::purge(store, connection, &lake.pending_letters, up_to))?;
    Ok(Output::row(row![count]))
}
