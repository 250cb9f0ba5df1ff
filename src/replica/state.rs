//! What a replica holds, as it is stored in its schema `_lakefront`. It changes in the same transactions as the rows.

use crate::data::Table;
use crate::error::{Error, Result, bail, error};
use crate::host::Connection;
use crate::ids::{Lsn, TableId};
use crate::live::Pin;
use crate::symptom::Symptom;
use crate::{sql, system_tables};
use lakefront_core::ports::Snapshot;
use std::collections::BTreeMap;
use std::sync::Arc;

const FORMAT: i64 = 1;

/// The replica is `snapshot`, with the entries above `watermark` and up to `lsn` laid over it.
pub struct State {
    pub lake_id: Option<String>,
    pub snapshot: Snapshot,
    pub watermark: Lsn,
    pub lsn: Lsn,
    /// The times of the snapshot and of the last entry. A lake that was restored from a backup uses their numbers again.
    pub snapshot_time: i64,
    pub entry_time: Option<i64>,
    pub tables: BTreeMap<TableId, Arc<Table>>,
}

pub fn damaged() -> Error {
    error!(Corrupt, "the replica's schema {} is damaged", system_tables::SCHEMA)
}

impl State {
    pub fn is_at(&self, pin: &Pin) -> bool {
        (self.snapshot.id, self.lsn) == (pin.position.snapshot.id, pin.end)
    }

    /// `None` if the database is no replica.
    pub fn load(connection: &Connection, database: &str) -> Result<Option<Self>> {
        let (replica, tables) = (system_tables::table(database, "replica"), system_tables::table(database, "tables"));
        let format: Option<i64> = match connection.value(&format!("SELECT format FROM {replica}")) {
            Err(cause) if Symptom::NoSuchTable.is_in(&cause) => return Ok(None),
            format => format?,
        };
        if let Some(format) = format.filter(|format| *format > FORMAT) {
            bail!(
                Invalid,
                "the replica has format {format}, from a newer lakefront (this one reads {FORMAT}): upgrade, or delete it"
            );
        }

        let columns = "lake_id, snapshot_id, schema_version, watermark, lsn, snapshot_time, entry_time";
        let query = format!("SELECT {columns}, (SELECT coalesce(list(definition), []) FROM {tables}) FROM {replica}");
        let row = connection.rows(&query).map_err(|_| damaged())?.pop().ok_or_else(damaged)?;
        let table = |json: &String| Table::from_json(json).map(|table| (table.id, Arc::new(table))).ok_or_else(damaged);
        Ok(Some(Self {
            lake_id: row.get(0)?,
            snapshot: Snapshot { id: row.get(1)?, schema_version: row.get(2)? },
            watermark: row.get(3)?,
            lsn: row.get(4)?,
            snapshot_time: row.get(5)?,
            entry_time: row.get(6)?,
            tables: row.get::<Vec<String>>(7)?.iter().map(table).collect::<Result<_>>()?,
        }))
    }

    /// `old` is what the database holds so far.
    pub fn save(&self, connection: &Connection, database: &str, old: Option<&Self>, has_wal: bool) -> Result<()> {
        let [replica, tables, position] =
            ["replica", "tables", "position"].map(|name| system_tables::table(database, name));
        let mut script = String::new();
        if old.is_none() {
            script += &format!(
                "CREATE SCHEMA IF NOT EXISTS {};
                 CREATE OR REPLACE TABLE {replica} (
                     format BIGINT, lake_id VARCHAR, has_wal BOOLEAN, snapshot_id BIGINT, schema_version BIGINT,
                     watermark BIGINT, lsn BIGINT, snapshot_time BIGINT, entry_time BIGINT
                 );
                 INSERT INTO {replica} (format) VALUES ({FORMAT});
                 CREATE OR REPLACE TABLE {tables} (definition VARCHAR);
                 CREATE OR REPLACE VIEW {position} AS SELECT CASE WHEN has_wal THEN lsn END AS lsn, snapshot_id FROM {};",
                sql::path(&[database, system_tables::SCHEMA]),
                sql::path(&[system_tables::SCHEMA, "replica"]),
            );
        }
        if old.is_none_or(|old| !self.has_tables_of(old)) {
            let definitions = sql::list(self.tables.values().map(|table| sql::literal(&table.to_json())));
            script += &format!("DELETE FROM {tables}; INSERT INTO {tables} SELECT unnest([{definitions}]::VARCHAR[]);");
        }
        let Self { snapshot: Snapshot { id, schema_version }, watermark, lsn, snapshot_time, .. } = self;
        let lake_id = self.lake_id.as_deref().map_or("NULL".into(), sql::literal);
        let entry_time = self.entry_time.map_or("NULL".into(), |time| time.to_string());
        connection.execute(&format!(
            "{script} UPDATE {replica} SET lake_id = {lake_id}, has_wal = {has_wal}, snapshot_id = {id},
                 schema_version = {schema_version}, watermark = {watermark}, lsn = {lsn},
                 snapshot_time = {snapshot_time}, entry_time = {entry_time}"
        ))
    }

    pub fn has_tables_of(&self, other: &Self) -> bool {
        self.tables.values().map(|table| table.layout).eq(other.tables.values().map(|table| table.layout))
    }
}
