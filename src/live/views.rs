//! The database `<lake>_live`, with a view for each table. A view asks for its SQL each time it is read.

use super::Reader;
use crate::data::Table;
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::lake::{Schema, books, is_name_taken};
use crate::sql;
use parking_lot::Mutex;
use std::sync::Arc;

const READER: &str = "current_connection_id(), current_transaction_id()";

pub fn database_name(lake: &str) -> String {
    format!("{lake}_live")
}

pub struct Views {
    lake: String,
    database: String,
    /// What the views were made from.
    shown: Mutex<Option<Arc<Schema>>>,
    /// The connection that is making views, and from what.
    creating: Mutex<Option<(u64, Arc<Schema>)>>,
}

impl Views {
    pub(super) fn new(lake: &str) -> Self {
        Self { lake: lake.into(), database: database_name(lake), shown: Mutex::default(), creating: Mutex::default() }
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

    pub fn are_current(&self, schema: &Schema) -> bool {
        self.shown.lock().as_ref().is_some_and(|shown| shown.version >= schema.version)
    }

    /// A view whose table has changed would read right as it is. It is made again so that it describes itself right.
    pub fn sync(&self, connection: &Connection, schema: &Arc<Schema>) -> Result<()> {
        let mut shown = self.shown.lock();
        if shown.as_ref().is_some_and(|shown| shown.version >= schema.version) {
            return Ok(());
        }
        let is_in = |schema: &Schema, table: &Table| {
            schema.tables.get(&table.id).is_some_and(|same| same.layout == table.layout)
        };
        let lake = sql::literal(&self.lake);
        let create = |schema: &str, name: &str, call: String| {
            let (schema, view) = (sql::path(&[&self.database, schema]), sql::path(&[&self.database, schema, name]));
            format!("CREATE SCHEMA IF NOT EXISTS {schema}; CREATE OR REPLACE VIEW {view} AS FROM query({call});")
        };
        let old = shown.iter().flat_map(|shown| shown.tables.values()).filter(|table| !is_in(schema, table));
        let mut script: String =
            old.map(|table| format!("DROP VIEW IF EXISTS {};", table.path(&self.database))).collect();
        for table in schema.tables.values().filter(|table| !shown.as_ref().is_some_and(|shown| is_in(shown, table))) {
            let (schema, name) = (sql::literal(&table.schema), sql::literal(&table.name));
            script +=
                &create(&table.schema, &table.name, format!("__lakefront_view({lake}, {READER}, {schema}, {name})"));
        }
        if shown.is_none() {
            script += &create(books::SCHEMA, "position", format!("__lakefront_position({lake}, {READER})"));
        }
        if !script.is_empty() {
            *self.creating.lock() = Some((connection.value("SELECT current_connection_id()")?, schema.clone()));
            let outcome = connection.transaction(|| connection.execute(&script));
            *self.creating.lock() = None;
            outcome?;
        }
        *shown = Some(schema.clone());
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
