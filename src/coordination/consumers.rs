//! Consumers' cursors, in the table `consumers`. It is beside the log, so that moving a cursor makes no snapshot.

use crate::data::{Row, row};
use crate::error::Result;
use crate::ids::TableId;
use crate::log::Database;
use crate::time::micros;
use lakefront_core::ports::{Consumer, Consumers, Cursor, Source};
use std::time::Duration;

const COLUMNS: &str = "name, source, table_id, table_name, position, max_lag, {now} - current_at";

/// The stored position of a consumer that is cut off. No source ever gets this far.
const CUT_OFF: i64 = 1 << 62;

#[derive(Clone)]
pub struct ConsumerTable(pub Database);

fn from_row(row: &Row) -> Result<Consumer> {
    let position = row.get(4)?;
    Ok(Consumer {
        name: row.get(0)?,
        table: row.get::<Option<TableId>>(2)?.zip(row.get(3)?),
        cursor: Cursor::new(Source::parse(&row.get::<String>(1)?)?, position),
        is_cut_off: position == CUT_OFF,
        max_lag: row.micros(5)?,
        lag: row.micros(6)?,
    })
}

impl Consumers for ConsumerTable {
    fn all(&self) -> Result<Vec<Consumer>> {
        self.0
            .rows(&format!("SELECT {COLUMNS} FROM {{p}}consumers ORDER BY name"), row![])?
            .iter()
            .map(from_row)
            .collect()
    }

    fn oldest(&self, source: Source) -> Result<Option<Cursor>> {
        let sql = "SELECT min(position) FROM {p}consumers WHERE source = $1 AND {now} - current_at <= max_lag";
        Ok(self.0.value::<Option<i64>>(sql, row![source.name()])?.map(|number| Cursor::new(source, number)))
    }

    fn cut_off(&self, consumer: &Consumer) -> Result<()> {
        let sql = "UPDATE {p}consumers SET position = $3 WHERE name = $1 AND position = $2";
        self.0.run(sql, row![&consumer.name, consumer.cursor.number(), CUT_OFF])
    }
}

impl ConsumerTable {
    pub fn find(&self, name: &str) -> Result<Option<Consumer>> {
        let rows = self.0.rows(&format!("SELECT {COLUMNS} FROM {{p}}consumers WHERE name = $1"), row![name])?;
        rows.first().map(from_row).transpose()
    }

    /// Returns false, and changes nothing, if the name is taken.
    pub fn add(&self, consumer: &Consumer) -> Result<bool> {
        let Consumer { name, table, cursor, max_lag, lag, .. } = consumer.clone();
        let ((table_id, table_name), source) = (table.unzip(), cursor.source().name());
        let sql = "
            INSERT INTO {p}consumers VALUES ($1, $2, $3, $4, $5, $6, {now} - $7) ON CONFLICT DO NOTHING RETURNING 1";
        let values = row![name, source, table_id, table_name, cursor.number(), micros(max_lag), micros(lag)];
        Ok(!self.0.rows(sql, values)?.is_empty())
    }

    /// A consumer never moves back.
    pub fn advance(&self, name: &str, cursor: Cursor, lag: Duration) -> Result<()> {
        let sql = "UPDATE {p}consumers SET position = $2, current_at = {now} - $3 WHERE name = $1 AND position <= $2";
        self.0.run(sql, row![name, cursor.number(), micros(lag)])
    }

    pub fn set_max_lag(&self, name: &str, max_lag: Duration) -> Result<()> {
        self.0.run("UPDATE {p}consumers SET max_lag = $2 WHERE name = $1", row![name, micros(max_lag)])
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.0.run("DELETE FROM {p}consumers WHERE name = $1", row![name])
    }
}
