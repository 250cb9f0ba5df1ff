//! Claims that end by themselves. Unlike a lock, one is not kept by a process that is frozen.

use super::Log;
use crate::data::row;
use crate::error::Result;
use crate::time::micros;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Hold {
    /// Its owner flushes and maintains the lake.
    Lease,
    /// Nobody does.
    Pause,
}

impl Hold {
    fn name(self) -> &'static str {
        match self {
            Self::Lease => "lease",
            Self::Pause => "pause",
        }
    }
}

impl Log {
    /// Takes or renews a hold for `duration`, unless another owner has it. A duration of zero gives it up.
    pub fn hold(&self, hold: Hold, owner: &str, duration: Duration) -> Result<bool> {
        let sql = "
            INSERT INTO {p}holds AS held VALUES ($1, $2, {now} + $3)
            ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
            WHERE held.owner = excluded.owner OR held.expires_at <= {now}
            RETURNING 1";
        Ok(!self.rows(sql, row![hold.name(), owner, micros(duration)])?.is_empty())
    }

    /// Who has a hold, and for how much longer.
    pub fn holder(&self, hold: Hold) -> Result<Option<(String, Duration)>> {
        let rows = self.rows("SELECT owner, expires_at - {now} FROM {p}holds WHERE name = $1", row![hold.name()])?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (owner, left) = (row.get(0)?, row.get::<i64>(1)?);
        Ok((left > 0).then(|| (owner, Duration::from_micros(left as u64))))
    }
}
