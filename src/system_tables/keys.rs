//! The tables' keys, as they are stored.

use super::{FORMAT_WITH_ORDER, table};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, SnapshotId, TableId};
use crate::sql;
use std::collections::HashMap;

/// The `position` of the row that names the column `order_by`.
const ORDER_BY: i64 = -1;

#[derive(Clone, Default, PartialEq)]
pub struct StoredKey {
    pub columns: Vec<ColumnId>,
    pub order_by: Option<ColumnId>,
}

pub fn keys(connection: &Connection, lake: &str, snapshot: SnapshotId) -> Result<HashMap<TableId, StoredKey>> {
    let (stored, mut keys) = (table(lake, "keys"), HashMap::<_, StoredKey>::new());
    let query =
        format!("SELECT table_id, position, column_id FROM {stored} AT (VERSION => {snapshot}) ORDER BY position");
    for row in connection.rows(&query)? {
        let key = keys.entry(row.get(0)?).or_default();
        match row.get(1)? {
            ORDER_BY => key.order_by = row.get(2)?,
            _ => key.columns.push(row.get(2)?),
        }
    }
    Ok(keys)
}

/// A key without columns is none. The comment raises the schema's version, by which every process learns of the change.
pub fn set_key(connection: &Connection, lake: &str, table_id: TableId, key: &StoredKey) -> Result<()> {
    let (keys, settings) = (table(lake, "keys"), table(lake, "settings"));
    let mut script = format!("DELETE FROM {keys} WHERE table_id = {table_id};");
    if !key.columns.is_empty() {
        let rows = (0..).zip(&key.columns).chain(key.order_by.iter().map(|id| (ORDER_BY, id)));
        let rows = sql::list(rows.map(|(position, id)| format!("({table_id}, {position}, {id})")));
        script += &format!("INSERT INTO {keys} VALUES {rows};");
    }
    if key.order_by.is_some() {
        script += &format!("UPDATE {settings} SET value = '{FORMAT_WITH_ORDER}' WHERE name = 'format';");
    }
    connection.execute(&format!("{script} COMMENT ON TABLE {settings} IS 'Table {table_id} was the last to get a key'"))
}
