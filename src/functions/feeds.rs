//! The WAL feed, and consumers.

use super::{Function, named_lake, on_lake};
use crate::data::{Table, Type, row};
use crate::error::Result;
use crate::feed::consumers::{self, Polled, Subscription};
use crate::feed::{Entries, Limits};
use crate::host::{Bound, Call, Output};
use crate::runtime::{Database, OpenLake};
use lakefront_core::ports::Source;
use std::sync::Arc;

/// What bind leaves for the run: the table whose columns the result has.
type Described = Option<Arc<Table>>;

pub fn functions() -> Vec<Function> {
    let of_consumer =
        |name, run| Function::new(name, run).argument("lake", Type::Varchar).argument("consumer", Type::Varchar);
    vec![
        Function::new("lakefront_wal", wal)
            .about("The writes after an LSN, as they were made. With the table NULL, those of the whole lake.")
            .example("FROM lakefront_wal('lake', 'orders', after => 41, wait => '5 seconds')")
            .argument("lake", Type::Varchar)
            .argument("table", Type::Varchar)
            .option("after", Type::BigInt)
            .option("wait", Type::Interval)
            .option("max_rows", Type::BigInt)
            .binds(bind_wal),
        of_consumer("lakefront_subscribe", subscribe)
            .about("Makes a durable cursor over a table's changes, or with the table NULL over the whole lake's.")
            .example("CALL lakefront_subscribe('lake', 'billing', 'orders', source => 'wal')")
            .argument("table", Type::Varchar)
            .option("source", Type::Varchar)
            .option("after", Type::BigInt)
            .option("max_lag", Type::Interval)
            .returns(&["consumer", "source", "table_name"], Type::Varchar)
            .returns(&["position"], Type::BigInt)
            .returns(&["created"], Type::Boolean),
        of_consumer("lakefront_poll", poll)
            .about("The changes that a consumer has not acknowledged, by whole snapshots or entries.")
            .example("FROM lakefront_poll('lake', 'billing', wait => '5 seconds', max_rows => 1000)")
            .option("wait", Type::Interval)
            .option("max_rows", Type::BigInt)
            .binds(bind_poll),
        of_consumer("lakefront_ack", ack)
            .about("Moves a consumer past a snapshot or an LSN.")
            .example("CALL lakefront_ack('lake', 'billing', 42)")
            .argument("position", Type::BigInt)
            .returns(&["consumer"], Type::Varchar)
            .returns(&["position"], Type::BigInt),
        Function::new("lakefront_consumers", |database, call| {
            on_lake(database, call, consumers::list).map(Output::Rows)
        })
        .about("A row for each consumer: where it stands, and how far that is behind.")
        .example("FROM lakefront_consumers('lake')")
        .argument("lake", Type::Varchar)
        .returns(&["consumer", "source", "table_name"], Type::Varchar)
        .returns(&["position", "behind"], Type::BigInt)
        .returns(&["lag", "max_lag"], Type::Interval)
        .returns(&["expired"], Type::Boolean),
        of_consumer("lakefront_unsubscribe", unsubscribe)
            .about("Removes a consumer, and with it its hold on snapshots or entries.")
            .example("CALL lakefront_unsubscribe('lake', 'billing')")
            .returns(&["consumer"], Type::Varchar)
            .returns(&["removed"], Type::Boolean),
    ]
}

fn limits(call: &Call) -> Result<Limits> {
    Limits::new(call.get("wait")?, call.get("max_rows")?)
}

fn pages(database: &Database, lake: Arc<OpenLake>, mut entries: Entries) -> Output {
    let pool = database.pool.clone();
    let next =
        move || lake.named(pool.get().and_then(|connection| entries.next_page(&lake.store, &connection))).transpose();
    Output::Batches(Box::new(std::iter::from_fn(next)))
}

fn bind_wal(database: &Database, call: &Call) -> Result<Bound> {
    let name: Option<String> = call.get("table")?;
    on_lake(database, call, |store, connection| {
        let table: Described = name.map(|name| store.schema(connection)?.find(&name).cloned()).transpose()?;
        Ok(Entries::describe(store, table.as_deref())?.with_state(table))
    })
}

fn wal(database: &Database, call: &Call) -> Result<Output> {
    let (lake, table) = (named_lake(database, call)?, call.state::<Described>()?.clone());
    let entries = lake.named(Entries::open(&lake.store, &database.pool, table, call.get("after")?, limits(call)?))?;
    Ok(pages(database, lake, entries))
}

fn subscribe(database: &Database, call: &Call) -> Result<Output> {
    let wanted = Subscription {
        name: call.get("consumer")?,
        table: call.get("table")?,
        source: call.get::<Option<String>>("source")?.as_deref().map_or(Ok(Source::Lake), Source::parse)?,
        after: call.get("after")?,
        max_lag: call.get("max_lag")?,
    };
    let (consumer, created) =
        on_lake(database, call, |store, connection| consumers::subscribe(store, connection, &wanted))?;
    let table = consumer.table.map(|(_, name)| name);
    Ok(Output::row(row![consumer.name, consumer.cursor.source().name(), table, consumer.cursor.number(), created]))
}

fn bind_poll(database: &Database, call: &Call) -> Result<Bound> {
    let name: String = call.get("consumer")?;
    let (bound, table) = on_lake(database, call, |store, connection| consumers::describe(store, connection, &name))?;
    Ok(bound.with_state(table))
}

fn poll(database: &Database, call: &Call) -> Result<Output> {
    let (lake, table) = (named_lake(database, call)?, call.state::<Described>()?.clone());
    let name: String = call.get("consumer")?;
    Ok(match lake.named(consumers::poll(&lake.store, &database.pool, &name, table, limits(call)?))? {
        Polled::Entries(entries) => pages(database, lake, entries),
        Polled::Snapshots(snapshots) => Output::Streams(Box::new(snapshots.streams(database.pool.clone()))),
    })
}

fn ack(database: &Database, call: &Call) -> Result<Output> {
    let (name, position): (String, _) = (call.get("consumer")?, call.get("position")?);
    let position = on_lake(database, call, |store, connection| consumers::ack(store, connection, &name, position))?;
    Ok(Output::row(row![name, position]))
}

fn unsubscribe(database: &Database, call: &Call) -> Result<Output> {
    let name: String = call.get("consumer")?;
    let removed = on_lake(database, call, |store, _| consumers::unsubscribe(store, &name))?;
    Ok(Output::row(row![name, removed]))
}
