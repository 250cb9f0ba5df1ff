//! How much of the log a snapshot holds. It changes in the same commits as the rows.
//!
//! As a rule that is one LSN. A table that cannot be flushed is held back at a lower one, so that the others go on.

use super::books::{FORMAT, FORMAT_WITH_HOLDS, SCHEMA, table};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::sql;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watermark {
    /// The snapshot holds the entries up to here, less those of `held`, and none after it.
    pub lsn: u64,
    /// By table id. An entry is in the lake whole or not at all, so every table of one that waits is here.
    pub held: BTreeMap<i64, Held>,
}

/// A table that is behind the others. As JSON, this is part of the books' format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Held {
    /// The snapshot holds the table's entries up to here.
    pub lsn: u64,
    /// What waits above that, up to the watermark.
    pub rows: u64,
    pub bytes: u64,
}

impl Watermark {
    pub fn at(lsn: u64) -> Self {
        Self { lsn, held: BTreeMap::new() }
    }

    /// The LSN above which a table's entries are pending.
    pub fn of(&self, table_id: i64) -> u64 {
        self.held.get(&table_id).map_or(self.lsn, |held| held.lsn)
    }

    /// The LSN up to which nothing is pending, for any table.
    pub fn floor(&self) -> u64 {
        self.held.values().map(|held| held.lsn).min().unwrap_or(self.lsn)
    }

    /// `lake` is the name of an attachment.
    pub fn read(connection: &Connection, lake: &str, snapshot: i64) -> Result<Self> {
        let at = format!("AT (VERSION => {snapshot})");
        let rows = connection.rows(&format!("FROM {} {at}", table(lake, "watermark")))?;
        let lsns = rows.iter().map(|row| row.get(0)).collect::<Result<Vec<u64>>>()?;
        let held = if lsns.len() == 2 { read_held(connection, lake, &at)? } else { BTreeMap::new() };
        match lsns.iter().max() {
            Some(&lsn) if lsns.len() == 1 || !held.is_empty() => Ok(Self { lsn, held }),
            _ => bail!(
                Corrupt,
                "{SCHEMA}.watermark has {} rows instead of one: by plain SQL, leave one with the last flushed LSN",
                lsns.len()
            ),
        }
    }

    /// The fence: it fails unless the lake is still at `self`, and of two transactions that do this at once, one fails
    /// to commit.
    pub fn move_to(&self, connection: &Connection, lake: &str, new: &Self) -> Result<()> {
        let (watermark, settings) = (table(lake, "watermark"), table(lake, "settings"));
        let update = format!("UPDATE {watermark} SET lsn = {} WHERE lsn = {}", new.lsn, self.lsn);
        let is_held_alike = self.held.is_empty() || read_held(connection, lake, "")? == self.held;
        if !is_held_alike || connection.value::<u64>(&update)? != 1 {
            bail!(Conflict, "another process has flushed meanwhile");
        }
        if new.held == self.held {
            return Ok(());
        }
        // A lakefront that knows only format 1 would pass over what is held. The second row stops one that is running.
        let (floor, held) = (new.floor(), sql::literal(&serde_json::json!(new.held).to_string()));
        let insert = match new.held.is_empty() {
            true => format!("INSERT INTO {settings} VALUES ('format', '{FORMAT}')"),
            false => format!(
                "INSERT INTO {settings} VALUES ('format', '{FORMAT_WITH_HOLDS}'), ('held', {held});
                 INSERT INTO {watermark} VALUES ({floor})"
            ),
        };
        connection.execute(&format!(
            "DELETE FROM {watermark} WHERE lsn < {}; DELETE FROM {settings} WHERE name IN ('format', 'held'); {insert}",
            new.lsn
        ))
    }
}

fn read_held(connection: &Connection, lake: &str, at: &str) -> Result<BTreeMap<i64, Held>> {
    let query = format!("SELECT value FROM {} {at} WHERE name = 'held'", table(lake, "settings"));
    let json = connection.value::<Option<String>>(&query)?.unwrap_or("{}".into());
    serde_json::from_str(&json).map_err(|cause| error!(Corrupt, "{SCHEMA}.settings has a bad held: {cause}"))
}
