//! The watermark as it is stored: one row of `watermark` and, while tables are held back, a second and a setting.

use super::{FORMAT, FORMAT_WITH_HOLDS, FORMAT_WITH_ORDER, SCHEMA, table};
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::ids::{Lsn, SnapshotId, TableId};
use crate::sql;
use lakefront_core::watermark::{Held, Watermark};
use std::collections::BTreeMap;

pub fn read_watermark(connection: &Connection, lake: &str, snapshot: SnapshotId) -> Result<Watermark> {
    let at = format!("AT (VERSION => {snapshot})");
    let rows = connection.rows(&format!("FROM {} {at}", table(lake, "watermark")))?;
    let lsns = rows.iter().map(|row| row.get(0)).collect::<Result<Vec<Lsn>>>()?;
    let held = if lsns.len() == 2 { read_held(connection, lake, &at)? } else { BTreeMap::new() };
    match lsns.iter().max() {
        Some(&lsn) if lsns.len() == 1 || !held.is_empty() => Ok(Watermark { lsn, held }),
        _ => bail!(
            Corrupt,
            "{SCHEMA}.watermark has {} rows instead of one: by plain SQL, leave one with the last flushed LSN",
            lsns.len()
        ),
    }
}

/// The fence: it fails unless the lake is still at `old`, and of two transactions that do this at once, one fails
/// to commit.
pub fn move_watermark(connection: &Connection, lake: &str, old: &Watermark, new: &Watermark) -> Result<()> {
    let (watermark, settings) = (table(lake, "watermark"), table(lake, "settings"));
    let update = format!("UPDATE {watermark} SET lsn = {} WHERE lsn = {}", new.lsn, old.lsn);
    let is_held_alike = old.held.is_empty() || read_held(connection, lake, "")? == old.held;
    if !is_held_alike || connection.value::<u64>(&update)? != 1 {
        bail!(Conflict, "another process has flushed meanwhile");
    }
    if new.held == old.held {
        return Ok(());
    }
    // A lakefront that knows only format 1 would pass over what is held. The second row stops one that is running.
    let (floor, held) = (new.floor(), sql::literal(&serde_json::json!(new.held).to_string()));
    let (format, insert) = match new.held.is_empty() {
        true => (FORMAT, String::new()),
        false => (
            FORMAT_WITH_HOLDS,
            format!("INSERT INTO {settings} VALUES ('held', {held}); INSERT INTO {watermark} VALUES ({floor})"),
        ),
    };
    connection.execute(&format!(
        "DELETE FROM {watermark} WHERE lsn < {}; DELETE FROM {settings} WHERE name = 'held';
         UPDATE {settings} SET value = '{format}' WHERE name = 'format' AND value NOT IN ('{format}', '{FORMAT_WITH_ORDER}');
         {insert}",
        new.lsn
    ))
}

fn read_held(connection: &Connection, lake: &str, at: &str) -> Result<BTreeMap<TableId, Held>> {
    let query = format!("SELECT value FROM {} {at} WHERE name = 'held'", table(lake, "settings"));
    let json = connection.value::<Option<String>>(&query)?.unwrap_or("{}".into());
    serde_json::from_str(&json).map_err(|cause| error!(Corrupt, "{SCHEMA}.settings has a bad held: {cause}"))
}
