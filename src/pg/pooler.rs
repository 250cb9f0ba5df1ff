//! Whether a pooler gives a connection a session of its own. In transaction mode it lends sessions out in turn, so a
//! lock of ours would be a stranger's a moment later, and would outlive our process.

use super::Settings;
use crate::error::{Result, bail};
use crate::host::libpq::Connection;
use std::time::Duration;

/// In a busy pool it is luck which session comes next, so one look is not enough.
const ROUNDS: usize = 6;

/// Marks the session. Its connection must find the mark every time, and a second connection never.
pub(super) fn check_session_mode(connection: &mut Connection, settings: &Settings) -> Result<()> {
    let mark = uuid::Uuid::new_v4().to_string();
    let finds_mark = |connection: &mut Connection| -> Result<bool> {
        let reply = connection.script("SELECT current_setting('lakefront.session', true)")?;
        if let Some(refusal) = reply.refusal() {
            bail!(Unavailable, "Postgres: {}", refusal.message);
        }
        Ok(reply.value(0, 0) == Some(mark.as_bytes()))
    };
    // A proxy that pools until a client sets something, as Amazon's does, keeps the session for us from here on.
    connection.script(&format!("SET lakefront.session = '{mark}'"))?;
    // If the pool has no room for another, then it does not lend out our session, which is idle.
    let mut other = settings.connect().ok();
    other.iter_mut().for_each(|other| other.limit = Duration::from_secs(2));
    for _ in 0..ROUNDS {
        let is_shared = other.as_mut().map(finds_mark).transpose().inspect_err(|_| other = None);
        if matches!(is_shared, Ok(Some(true))) || !finds_mark(connection)? || !finds_mark(connection)? {
            bail!(
                Invalid,
                "Postgres is behind a pooler in transaction mode, through which no lock holds: \
                 connect directly or in session mode, at least in the option wal"
            );
        }
    }
    Ok(())
}
