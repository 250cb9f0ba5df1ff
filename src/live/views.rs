//! The database `<lake>_live`, with a view for each table. A view asks for its SQL each time it is read.

use super::Reader;
use crate::data::Table;
use crate::ducklake::{Schema, is_name_taken};
use crate::error::{Context, Error, Kind, Result};
use crate::host::Connection;
use crate::ids::TableId;
use crate::store::DatedSchema;
use crate::{sql, system_tables};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const READER: &str = "current_connection_id(), current_transaction_id()";
/// For how long after views were made a transaction may be found to have missed them.
const JUST_NOW: Duration = Duration::from_secs(10);

pub fn database_name(lake: &str) -> String {
    format!("{lake}_live")
}

pub struct Views {
    lake: String,
    database: String,
    /// What the views were made from.
    shown: Mutex<Option<DatedSchema>>,
    /// By table id, why DuckDB would not make a view.
    refused: Mutex<BTreeMap<TableId, Error>>,
    changed_at: Mutex<Instant>,
    /// The connection that is making views, and from what.
    creating: Mutex<Option<(u64, Arc<Schema>)>>,
}

impl Views {
    pub(super) fn new(lake: &str) -> Self {
        Self {
            lake: lake.into(),
            database: database_name(lake),
            shown: Mutex::default(),
            changed_at: Mutex::new(Instant::now()),
            refused: Mutex::default(),
            creating: Mutex::default(),
        }
    }

    pub fn attach(&self, connection: &Connection) -> Result<()> {
        let attach = format!("ATTACH ':memory:' AS {} (READ_WRITE)", sql::identifier(&self.database));
        connection.execute(&attach).context(|| format!("cannot attach its live views as {}", self.database))
    }

    /// The next `sync` then makes every view.
    pub fn attach_if_missing(&self, connection: &Connection) -> Result<()> {
        let mut shown = self.shown.lock();
        if !is_name_taken(connection, &self.database)? {
            self.attach(connection)?;
            *shown = None;
        }
        Ok(())
    }

    pub fn detach(&self, connection: &Connection) -> Result<()> {
        connection.detach(&self.database)
    }

    pub fn have_just_changed(&self) -> bool {
        self.changed_at.lock().elapsed() < JUST_NOW
    }

    pub fn are_current(&self, schema: &DatedSchema) -> bool {
        self.shown.lock().as_ref().is_some_and(|shown| shown.date() >= schema.date())
    }

    /// Fails while any table has no view.
    pub fn check_complete(&self) -> Result<()> {
        self.refused.lock().values().next().cloned().map_or(Ok(()), Err)
    }

    /// A view whose table has changed would read right as it is. It is made again so that it describes itself right.
    pub fn sync(&self, connection: &Connection, dated: &DatedSchema) -> Result<()> {
        let mut last = self.shown.lock();
        if last.as_ref().is_some_and(|shown| shown.date() >= dated.date()) {
            return Ok(());
        }
        let (schema, shown) = (&dated.schema, last.as_ref().map(|shown| &shown.schema));
        let is_in = |schema: &Schema, table: &Table| {
            schema.tables.get(&table.id).is_some_and(|same| same.layout == table.layout)
        };
        let lake = sql::literal(&self.lake);
        let create = |schema: &str, name: &str, call: String| {
            let (schema, view) = (sql::path(&[&self.database, schema]), sql::path(&[&self.database, schema, name]));
            format!("CREATE SCHEMA IF NOT EXISTS {schema}; CREATE OR REPLACE VIEW {view} AS FROM query({call});")
        };
        let mut refused = self.refused.lock().clone();
        let old = shown.iter().flat_map(|shown| shown.tables.values()).filter(|table| !is_in(schema, table));
        let mut statements: Vec<_> = old
            .filter(|table| refused.remove(&table.id).is_none())
            .map(|table| (None, format!("DROP VIEW IF EXISTS {};", table.path(&self.database))))
            .collect();
        for table in schema.tables.values().filter(|table| !shown.is_some_and(|shown| is_in(shown, table))) {
            let (schema, name) = (sql::literal(&table.schema), sql::literal(&table.name));
            let call = format!("__lakefront_view({lake}, {READER}, {schema}, {name})");
            statements.push((Some(table), create(&table.schema, &table.name, call)));
        }
        if shown.is_none() {
            statements.push((
                None,
                create(system_tables::SCHEMA, "position", format!("__lakefront_position({lake}, {READER})")),
            ));
        }
        if !statements.is_empty() {
            *self.creating.lock() = Some((connection.value("SELECT current_connection_id()")?, schema.clone()));
            let outcome = run(connection, statements, &mut refused);
            *self.creating.lock() = None;
            outcome?;
        }
        *self.changed_at.lock() = Instant::now();
        (*last, *self.refused.lock()) = (Some(dated.clone()), refused);
        Ok(())
    }

    /// `CREATE VIEW` binds its query. This gives it one that has the columns and reads nothing.
    pub(super) fn being_created(&self, reader: Reader, schema: &str, name: &str) -> Option<String> {
        let creating = self.creating.lock();
        let (_, tables) = creating.as_ref().filter(|(connection, _)| *connection == reader.connection)?;
        let fields = tables.get(schema, name)?.fields.iter();
        Some(format!(
            "SELECT {}",
            sql::list(fields.map(|field| format!("NULL::{} AS {}", field.ty, sql::identifier(&field.name))))
        ))
    }
}

/// Runs the statements as one transaction, less those that DuckDB refuses for a table, as in a schema named `pg_catalog`.
fn run(
    connection: &Connection,
    mut statements: Vec<(Option<&Arc<Table>>, String)>,
    refused: &mut BTreeMap<TableId, Error>,
) -> Result<()> {
    loop {
        let mut at = 0;
        let outcome = connection
            .transaction(|| statements.iter().try_for_each(|(_, sql)| connection.execute(sql).map(|()| at += 1)));
        match (outcome, statements.get(at)) {
            (Err(cause), Some((Some(table), _))) if cause.kind == Kind::Invalid => {
                let message = format!("table {table} has no live view, and shows only once it is flushed: {cause}");
                refused.insert(table.id, Error { message, ..cause });
                statements.remove(at);
            }
            (outcome, _) => return outcome,
        }
    }
}
