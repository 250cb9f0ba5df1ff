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

/// How [`Log::prolong`] has moved the end of a hold.
pub struct Prolonged {
    hold: Hold,
    from: i64,
    to: i64,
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

    /// Makes a hold last for at least `duration`, whoever has it.
    pub fn prolong(&self, hold: Hold, duration: Duration) -> Result<Prolonged> {
        let sql = "
        INSERT INTO {p}holds AS held VALUES ($1, '', {now} + $2)
        ON CONFLICT (name) DO UPDATE SET expires_at = CASE WHEN $3 > excluded.expires_at THEN $3 ELSE excluded.expires_at END
        WHERE held.expires_at = $3
        RETURNING expires_at";
        loop {
            let from = self
                .value::<Option<i64>>("SELECT expires_at FROM {p}holds WHERE name = $1", row![hold.name()])?
                .unwrap_or(0);
            if let Some(to) = self.value(sql, row![hold.name(), micros(duration), from])? {
                return Ok(Prolonged { hold, from, to });
            }
        }
    }

    /// Puts the hold's end back, unless someone has set another since.
    pub fn undo(&self, Prolonged { hold, from, to }: Prolonged) -> Result<()> {
        self.run("UPDATE {p}holds SET expires_at = $2 WHERE name = $1 AND expires_at = $3", row![hold.name(), from, to])
    }

    /// Who has a hold, and for how much longer.
    pub fn holder(&self, hold: Hold) -> Result<Option<(String, Duration)>> {
        let rows = self.rows("SELECT owner, expires_at - {now} FROM {p}holds WHERE name = $1", row![hold.name()])?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (owner, left) = (row.get(0)?, row.get::<i64>(1)?);
        Ok((left > 0).then(|| (owner, Duration::from_micros(left as u64))))
    }
}
