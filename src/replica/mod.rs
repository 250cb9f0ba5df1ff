//! Replicas: a DuckDB database of native tables that equals the live views at one pin, and moves from pin to pin.

mod catch_up;
mod file;
mod follower;
mod lookalikes;
mod plan;
mod state;
mod tables;

use crate::data::{Row, Table, row};
use crate::error::{Error, Kind, Result, bail, error};
use crate::host::{Connection, Signal};
use crate::ids::{History, Lsn, SnapshotId, TableId};
use crate::live::Pin;
use crate::store::Store;
use crate::symptom::Symptom;
use crate::time::WAIT_LIMIT;
use crate::{disk, sql};
use catch_up::CatchUp;
use file::ReplicaFile;
use lakefront_core::log::Gaps;
use parking_lot::{Mutex, MutexGuard};
use plan::Plan;
use state::State;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// After this many changed rows, a replica looks for tables that consist mostly of deleted ones.
const BLOAT_CHECK_ROWS: u64 = 100_000;

#[derive(Clone, PartialEq)]
pub struct Options {
    /// `None` keeps it in memory.
    pub path: Option<PathBuf>,
    /// `None` is all, including those to come.
    pub tables: Option<Vec<String>>,
    pub follow: bool,
}

/// In rising order of cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    None,
    Incremental,
    /// It was built anew, or a table that it had was copied again.
    Rebuild,
}

#[derive(Clone, Copy)]
pub struct Synced {
    mode: Mode,
    row_count: u64,
    lsn: Option<Lsn>,
    snapshot_id: SnapshotId,
}

pub struct Replica {
    pub name: String,
    pub options: Options,
    /// Held for the length of a sync.
    inner: Mutex<Inner>,
    /// The last sync that succeeded, and the error of a later one.
    last: Mutex<(Option<Synced>, Option<Error>)>,
    signal: Signal,
}

struct Inner {
    file: Option<ReplicaFile>,
    /// The id of the database that is attached under the replica's name. The user may detach it, and attach another.
    oid: Option<i64>,
    /// What that database holds, once a sync has found it to be of this lake's history.
    state: Option<State>,
    history: History,
    rows_since_bloat_check: u64,
}

impl Options {
    /// Reads the option `path`.
    pub fn parse_path(path: Option<String>) -> Result<Option<PathBuf>> {
        let Some(path) = path.filter(|path| path != ":memory:") else { return Ok(None) };
        match disk::local_path(&path).filter(|_| !path.is_empty()) {
            Some(path) => disk::resolve(path).map(Some),
            None => {
                bail!(Invalid, "a replica's path is a local file: name one, or leave it out for a replica in memory")
            }
        }
    }
}

impl Synced {
    /// `mode, row_count, lsn, snapshot_id`.
    pub fn row(self) -> Row {
        row![format!("{:?}", self.mode).to_lowercase(), self.row_count, self.lsn, self.snapshot_id]
    }
}

impl Replica {
    /// Attaches it, and brings it up to date.
    pub fn open(store: &Store, connection: &Connection, name: &str, options: Options) -> Result<(Self, Synced)> {
        if name.is_empty() || oid(connection, name)?.is_some() {
            bail!(Invalid, "that name is empty, or is taken by an attached database: choose another");
        }
        let schema = store.schema(connection)?;
        options.tables.iter().flatten().try_for_each(|table| schema.find(table).map(drop))?;
        let mut file = options.path.as_ref().map(|path| ReplicaFile::claim(store, connection, path)).transpose()?;
        match &mut file {
            None => file::attach(connection, ":memory:", name, "READ_WRITE")?,
            Some(file) => file.attach_if_sound(connection, name)?,
        }
        let inner = Inner {
            file,
            oid: oid(connection, name)?,
            state: None,
            history: store.log().history(),
            rows_since_bloat_check: BLOAT_CHECK_ROWS,
        };
        let (last, signal) = Default::default();
        let replica = Self { name: name.into(), options, inner: Mutex::new(inner), last, signal };
        let synced = replica.sync(store, connection).inspect_err(|_| drop(replica.close(connection)))?;
        Ok((replica, synced))
    }

    /// Returns once it holds every write and commit that returned before the call.
    pub fn sync(&self, store: &Store, connection: &Connection) -> Result<Synced> {
        let mut inner = self.lock()?;
        let outcome = crate::error::guard(|| self.sync_locked(store, connection, &mut inner));
        let mut last = self.last.lock();
        *last = (outcome.as_ref().ok().copied().or(last.0), outcome.as_ref().err().cloned());
        outcome
    }

    fn sync_locked(&self, store: &Store, connection: &Connection, inner: &mut Inner) -> Result<Synced> {
        self.check_running()?;
        let pin = Pin::now(store, connection, Gaps::Await)?;
        // The lake may have moved backwards, and used the same numbers again.
        if std::mem::replace(&mut inner.history, pin.position.history) != pin.position.history {
            inner.state = None;
        }
        let synced = |(mode, row_count)| {
            let lsn = store.write_path().show(pin.end);
            Synced { mode, row_count, lsn, snapshot_id: pin.position.snapshot.id }
        };
        let is_sound = inner.file.as_mut().is_none_or(|file| file.is_sound(connection, &self.name));
        let is_home = inner.file.as_ref().is_none_or(|file| !file.is_due_to_move_in());
        if is_sound && is_home && inner.state.as_ref().is_some_and(|state| state.is_at(&pin)) {
            return Ok(synced((Mode::None, 0)));
        }
        if oid(connection, &self.name)? != inner.oid {
            bail!(Closed, "it has been detached: call lakefront_replicate again");
        }
        let tables = self.wanted_tables(&pin);
        let catch_up = CatchUp { replica: self, store, connection, database: &self.name, pin: &pin, tables: &tables };
        let in_place = is_sound.then(|| inner.sync_in_place(&catch_up));
        let Some(file) = &mut inner.file else {
            return in_place.ok_or_else(|| error!(Internal, "a replica in memory has no file"))?.map(synced);
        };
        let outcome = match in_place {
            Some(outcome) if !outcome.as_ref().is_err_and(file::is_damage) => outcome?,
            _ => {
                inner.state = None;
                let build = |database: &str| CatchUp { database, ..catch_up }.run(None, &Plan::default());
                let (state, row_count) = file.replace(connection, &self.name, inner.oid.is_some(), build)?;
                (inner.state, inner.oid) = (Some(state), oid(connection, &self.name)?);
                (Mode::Rebuild, row_count)
            }
        };
        if file.move_in(connection, &self.name)? {
            inner.oid = oid(connection, &self.name)?;
        }
        Ok(synced(outcome))
    }

    /// By name, so a table that is dropped and made again comes back.
    fn wanted_tables(&self, pin: &Pin) -> BTreeMap<TableId, Arc<Table>> {
        let schema = &pin.position.schema;
        let Some(names) = &self.options.tables else { return schema.tables.clone() };
        names.iter().flat_map(|name| schema.find(name)).map(|table| (table.id, table.clone())).collect()
    }

    fn lock(&self) -> Result<MutexGuard<'_, Inner>> {
        let inner = self.inner.try_lock_for(WAIT_LIMIT);
        inner.ok_or_else(|| error!(Unavailable, "it has been busy catching up for {WAIT_LIMIT:?}: try again"))
    }

    fn check_running(&self) -> Result<()> {
        if self.signal.is_stopped() {
            bail!(Closed, "it has been closed: call lakefront_replicate again");
        }
        Ok(())
    }

    /// `lsn, snapshot_id, last_error`.
    pub fn status(&self) -> Row {
        let (synced, error) = &*self.last.lock();
        row![synced.and_then(|at| at.lsn), synced.map(|at| at.snapshot_id), error.as_ref().map(Error::redacted)]
    }

    /// Whether the user has detached it.
    pub fn is_detached(&self, connection: &Connection) -> Result<bool> {
        self.inner.try_lock().map_or(Ok(false), |inner| Ok(oid(connection, &self.name)? != inner.oid))
    }

    /// Ends the follower, and a sync at its next step.
    pub fn stop(&self) {
        self.signal.stop();
    }

    pub fn close(&self, connection: &Connection) -> Result<()> {
        self.stop();
        let mut inner = self.lock()?;
        let _file = inner.file.take();
        if inner.oid.is_some() && oid(connection, &self.name)? == inner.oid.take() {
            connection.detach(&self.name)?;
        }
        Ok(())
    }
}

impl Inner {
    /// One transaction, so that readers see the old state until the new one is whole.
    fn sync_in_place(&mut self, catch_up: &CatchUp<'_>) -> Result<(Mode, u64)> {
        // After a failure only the database knows whether the commit was made.
        let (old, is_trusted) = match self.state.take() {
            Some(state) => (Some(state), true),
            None => (State::load(catch_up.connection, catch_up.database)?, false),
        };
        let step = |old: &State| {
            let Some(mut plan) = Plan::between(catch_up, old, is_trusted)? else { return Ok(None) };
            if self.rows_since_bloat_check >= BLOAT_CHECK_ROWS {
                plan.drop_bloated(catch_up)?;
            }
            let (new, row_count) = catch_up.run(Some(old), &plan)?;
            Ok(Some((plan.mode(old, &new, row_count), new, row_count)))
        };
        let stepped: Result<_> = old.as_ref().map_or(Ok(None), step);
        let (mode, state, row_count) = match stepped {
            Ok(Some(done)) => done,
            Err(cause) if Symptom::Conflict.is_in(&cause) => return Err(cause),
            // The other kinds say that changes are gone, or that the tables are not as they were left.
            Err(cause) if matches!(cause.kind, Kind::Unavailable | Kind::Denied | Kind::Closed) => return Err(cause),
            _ => {
                let (state, row_count) = catch_up.run(old.as_ref(), &Plan::default())?;
                (Mode::Rebuild, state, row_count)
            }
        };
        self.state = Some(state);
        let was_checked = self.rows_since_bloat_check >= BLOAT_CHECK_ROWS;
        self.rows_since_bloat_check = row_count + if was_checked { 0 } else { self.rows_since_bloat_check };
        Ok((mode, row_count))
    }
}

fn oid(connection: &Connection, name: &str) -> Result<Option<i64>> {
    let name = sql::literal(name);
    let query = format!("SELECT database_oid FROM duckdb_databases() WHERE lower(database_name) = lower({name})");
    connection.batch(&query)?.rows()?.first().map(|row| row.get(0)).transpose()
}
