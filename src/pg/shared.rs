//! Connections for statements that may take long and leave nothing behind. All lakes of one database share them.

use super::{Session, Settings};
use crate::data::{Row, Value};
use crate::error::Result;
use crate::ids::ConnectionNumber;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

/// Each but the first connects only when all before it are busy.
const MOST: usize = 4;

/// The same settings lead elsewhere if a variable or a service file has changed.
const IDENTITY: &str = "SELECT ROW(current_database(), current_user, pg_postmaster_start_time())::TEXT";

static ALL: Mutex<Vec<Weak<Sessions>>> = Mutex::new(Vec::new());

struct Sessions {
    key: (Settings, String),
    /// Each with the number of its callers.
    sessions: [(Session, AtomicUsize); MOST],
}

/// One lake's use of them.
pub struct SharedSessions {
    main: Arc<Session>,
    sessions: Mutex<Option<Arc<Sessions>>>,
    /// For each, the last of its connections that is known to lead where `main` does.
    checked: Mutex<[ConnectionNumber; MOST]>,
}

impl SharedSessions {
    pub fn beside(main: Arc<Session>) -> Self {
        Self { main, sessions: Mutex::default(), checked: Mutex::default() }
    }

    /// As [`Session::query`].
    pub fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let Sessions { sessions, .. } = &*self.sessions()?;
        let number = (0..MOST).min_by_key(|number| sessions[*number].1.load(Ordering::SeqCst)).unwrap_or_default();
        let (session, callers) = &sessions[number];
        callers.fetch_add(1, Ordering::SeqCst);
        let rows = session.query(sql, parameters);
        callers.fetch_sub(1, Ordering::SeqCst);
        let (rows, connection) = (rows?, session.connection());
        // If a new connection leads to another server, the main one is dead too. This finds that out.
        if self.checked.lock()[number] != connection {
            self.main.query("SELECT 1", &[])?;
            self.checked.lock()[number] = connection;
        }
        Ok(rows)
    }

    fn sessions(&self) -> Result<Arc<Sessions>> {
        if let Some(known) = self.sessions.lock().clone() {
            return Ok(known);
        }
        let key = (self.main.settings().clone(), self.main.value(IDENTITY, &[])?);
        let mut all = ALL.lock();
        all.retain(|sessions| sessions.strong_count() > 0);
        let found = all.iter().filter_map(Weak::upgrade).find(|sessions| sessions.key == key).unwrap_or_else(|| {
            let sessions = std::array::from_fn(|_| (Session::new(key.0.clone()), AtomicUsize::new(0)));
            let new = Arc::new(Sessions { key, sessions });
            all.push(Arc::downgrade(&new));
            new
        });
        Ok(self.sessions.lock().get_or_insert(found).clone())
    }
}
