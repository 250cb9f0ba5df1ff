//! The table `holds`: the lease, the pause, and notices that one process posts for the others.

use crate::data::row;
use crate::error::Result;
use crate::log::{Database, LEASE_OWNER_PREFIX};
use crate::time::micros;
use lakefront_core::ports::{Hold, Holds};
use std::time::Duration;

#[derive(Clone)]
pub struct HoldTable(pub Database);

fn name(hold: Hold) -> &'static str {
    match hold {
        Hold::Lease => "lease",
        Hold::Pause => "pause",
    }
}

impl Holds for HoldTable {
    fn take(&self, hold: Hold, owner: &str, duration: Duration) -> Result<bool> {
        let sql = "
            INSERT INTO {p}holds AS held VALUES ($1, $2, {now} + $3)
            ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
            WHERE held.owner = excluded.owner OR held.expires_at <= {now}
            RETURNING 1";
        let owner = if matches!(hold, Hold::Lease) { format!("{LEASE_OWNER_PREFIX}{owner}") } else { owner.into() };
        Ok(!self.0.rows(sql, row![name(hold), owner, micros(duration)])?.is_empty())
    }

    fn time_left(&self, hold: Hold) -> Result<Option<Duration>> {
        let sql = "SELECT expires_at - {now} FROM {p}holds WHERE name = $1 AND expires_at > {now}";
        self.0.rows(sql, row![name(hold)])?.first().map(|row| row.micros(0)).transpose()
    }
}

/// How [`HoldTable::prolong_pause`] has moved the end of the pause.
pub struct Prolonged {
    from: i64,
    to: i64,
}

impl HoldTable {
    /// Pauses for at least `duration`, and keeps a pause that is longer.
    pub fn prolong_pause(&self, duration: Duration) -> Result<Prolonged> {
        let sql = "
            INSERT INTO {p}holds AS held VALUES ($1, '', {now} + $2) ON CONFLICT (name) DO UPDATE
            SET expires_at = CASE WHEN $3 > excluded.expires_at THEN $3 ELSE excluded.expires_at END
            WHERE held.expires_at = $3
            RETURNING expires_at";
        let pause = name(Hold::Pause);
        loop {
            let from: Option<i64> = self.0.value("SELECT expires_at FROM {p}holds WHERE name = $1", row![pause])?;
            let from = from.unwrap_or(0);
            if let Some(to) = self.0.value(sql, row![pause, micros(duration), from])? {
                return Ok(Prolonged { from, to });
            }
        }
    }

    /// Puts the end of the pause back, unless someone has set another since.
    pub fn undo(&self, Prolonged { from, to }: Prolonged) -> Result<()> {
        let sql = "UPDATE {p}holds SET expires_at = $2 WHERE name = $1 AND expires_at = $3";
        self.0.run(sql, row![name(Hold::Pause), from, to])
    }

    /// Replaces a notice, which is fresh for `duration`.
    pub fn post(&self, name: &str, text: &str, duration: Duration) -> Result<()> {
        let sql = "
            INSERT INTO {p}holds VALUES ($1, $2, {now} + $3)
            ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at";
        self.0.run(sql, row![name, text, micros(duration)])
    }

    /// A notice, and for how many microseconds it has not been fresh.
    pub fn notice(&self, name: &str) -> Result<Option<(String, i64)>> {
        let rows = self.0.rows("SELECT owner, {now} - expires_at FROM {p}holds WHERE name = $1", row![name])?;
        rows.first().map(|row| Ok((row.get(0)?, row.get(1)?))).transpose()
    }

    pub fn withdraw(&self, name: &str) -> Result<()> {
        self.0.run("DELETE FROM {p}holds WHERE name = $1", row![name])
    }
}
