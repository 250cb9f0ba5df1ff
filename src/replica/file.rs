//! A replica's file: telling it from other files, noticing that it is gone or damaged, and putting a new one in its place.
//!
//! A new file is built beside the path and renamed, so whatever lies at the path was once a whole replica. The marker
//! `<path>.lakefront` says so even when the file can no longer be read, and is the lock that keeps other replicas out.

use super::state::State;
use super::tables;
use crate::disk::{self, FileLock};
use crate::error::{Context, Error, Result, bail, error};
use crate::host::Connection;
use crate::store::Store;
use crate::symptom::Symptom;
use crate::time::now_micros;
use crate::{fault, sql};
use lakefront_core::ports::Mode;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const MARKER: &str = ".lakefront";
const DRAFT: &str = ".lakefront-new-";
/// What a DuckDB file holds before its first block.
const HEADER_BYTES: u64 = 3 * 4096;
/// How soon a replica tries again to get its path back from the readers of the file that it replaces.
const MOVE_RETRY: Duration = Duration::from_secs(2);

pub struct ReplicaFile {
    path: PathBuf,
    lock: FileLock,
    place: Place,
}

enum Place {
    /// There is no file to trust.
    Nowhere,
    /// At the path, where it last looked like this.
    Home(Metadata),
    /// In a draft, until the replica can move in. That is next tried at the given time.
    Draft(PathBuf, Instant),
}

pub fn attach(connection: &Connection, path: &str, name: &str, options: &str) -> Result<()> {
    connection.attach(&attach_sql(path, name, options))
}

fn attach_sql(path: &str, name: &str, options: &str) -> String {
    // Older storage has no VARIANT or GEOMETRY.
    let storage = if options.contains("READ_ONLY") { "" } else { ", STORAGE_VERSION 'v1.5.0'" };
    let (path, name) = (sql::literal(path), sql::identifier(name));
    format!("ATTACH OR REPLACE {path} AS {name} (TYPE duckdb, {options}{storage})")
}

/// Runs `work` on a file that is attached out of the user's sight.
fn with_attached<T>(
    connection: &Connection,
    path: &Path,
    mode: &str,
    work: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    let name = format!("__lakefront_replica_{}", uuid::Uuid::new_v4().simple());
    attach(connection, &path.to_string_lossy(), &name, &format!("{mode}, HIDDEN true"))?;
    let outcome = crate::error::guard(|| work(&name));
    let detached = connection.detach(&name);
    outcome.and_then(|value| detached.map(|()| value))
}

impl ReplicaFile {
    /// Fails, and changes nothing, if the path holds anything but a replica.
    pub fn claim(store: &Store, connection: &Connection, path: &Path) -> Result<Self> {
        let shown = path.display();
        let is_catalogs = |catalog: &Path| {
            let rest = path.to_string_lossy().strip_prefix(&*catalog.to_string_lossy()).map(String::from);
            rest.is_some_and(|rest| ["", ".wal", "-wal", "-shm"].contains(&&*rest) || rest.starts_with(MARKER))
        };
        let foreign =
            |why: &str| error!(Invalid, "{shown} is not a replica{why}, and is left as it is: choose another path");
        if path.exists() && !path.is_file() || store.lake().catalog.file().is_some_and(is_catalogs) {
            return Err(foreign(""));
        }
        let was_ours = disk::beside(path, MARKER).exists();
        let lock = was_ours.then(|| take_lock(path)).transpose()?;
        let mut place = Place::Nowhere;
        if let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.len() > 0) {
            let look = |mode| with_attached(connection, path, mode, |database| inspect(connection, database, path));
            let found = match look("READ_ONLY") {
                // After a crash, DuckDB has to write in order to replay the making of an index.
                Err(cause) if was_ours && Symptom::ReplayFailed.is_in(&cause) => look("READ_WRITE"),
                found => found,
            };
            match found {
                Ok(true) => place = Place::Home(metadata),
                Ok(false) => return Err(foreign("")),
                Err(cause) if is_damage(&cause) && was_ours => {}
                Err(cause) if is_damage(&cause) => return Err(foreign(", or is a damaged one that you may delete")),
                Err(cause) => return Err(cause).context(|| format!("cannot open {shown}")),
            }
        }
        let file = Self { path: path.into(), lock: lock.map_or_else(|| take_lock(path), Ok)?, place };
        file.remove_drafts();
        Ok(file)
    }

    pub fn attach_if_sound(&mut self, connection: &Connection, name: &str) -> Result<()> {
        if !matches!(self.place, Place::Home(_)) {
            return Ok(());
        }
        let mut outcome = attach(connection, &self.path.to_string_lossy(), name, "READ_WRITE");
        if outcome.is_ok() {
            outcome = tables::renew_indexes(connection, name).inspect_err(|_| drop(connection.detach(name)));
        }
        if outcome.as_ref().is_err_and(is_damage) {
            (self.place, outcome) = (Place::Nowhere, Ok(()));
        }
        outcome
    }

    /// Whether the database attached as `name` still has its file. This reads none of it.
    pub fn is_sound(&mut self, connection: &Connection, name: &str) -> bool {
        let seen = match &self.place {
            Place::Nowhere => return false,
            Place::Draft(draft, _) => return draft.exists(),
            Place::Home(seen) => seen,
        };
        // A checkpoint may shorten the file too.
        let is_whole =
            |now: &Metadata| now.len() >= seen.len() || !is_cut_short(connection, name, now.len()).unwrap_or(true);
        let now = self.path.metadata().ok().filter(|now| is_same_file(now, seen) && is_whole(now));
        self.place = now.map_or(Place::Nowhere, Place::Home);
        matches!(self.place, Place::Home(_))
    }

    /// Has `build` fill a new database. If the old one `is_attached`, the new one takes over its name at once.
    pub fn replace<T>(
        &mut self,
        connection: &Connection,
        name: &str,
        is_attached: bool,
        build: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        self.place = Place::Nowhere;
        if !disk::beside(&self.path, MARKER).exists() {
            self.lock = take_lock(&self.path)?;
        }
        let draft = self.new_draft();
        let built = with_attached(connection, &draft, "READ_WRITE", build).and_then(|value| {
            fault::point("replica.after_build")?;
            if is_attached {
                attach(connection, &draft.to_string_lossy(), name, "READ_WRITE")?;
                self.place = Place::Draft(draft.clone(), Instant::now());
            } else {
                self.install(name, &draft, |statement| connection.attach(statement))?;
            }
            Ok(value)
        });
        built.inspect_err(|_| remove_database(&draft))
    }

    pub fn is_due_to_move_in(&self) -> bool {
        matches!(&self.place, Place::Draft(_, next_try) if *next_try <= Instant::now())
    }

    /// DuckDB can swap one attached file for another unseen, but not for one at the same path. So the replica lives in
    /// its draft until no transaction reads the old file any more, and then in a copy. Returns whether it has moved.
    pub fn move_in(&mut self, connection: &Connection, name: &str) -> Result<bool> {
        let (true, Place::Draft(draft, _)) = (self.is_due_to_move_in(), &self.place) else { return Ok(false) };
        let (draft, copy) = (draft.clone(), self.new_draft());
        let mut attempt = || {
            connection.execute(&format!("CHECKPOINT {}", sql::identifier(name)))?;
            fs::copy(&draft, &copy).context(|| format!("cannot write {}", copy.display()))?;
            // A reader may hold the old file for long, and the follower does not wait for that.
            self.install(name, &copy, |statement| connection.execute(statement))
        };
        let Err(cause) = attempt() else {
            self.remove_drafts();
            return Ok(true);
        };
        remove_database(&copy);
        self.place = Place::Draft(draft, Instant::now() + MOVE_RETRY);
        let is_in_use = Symptom::FileIsAttached.is_in(&cause) || Symptom::CheckpointBlocked.is_in(&cause);
        if is_in_use { Ok(false) } else { Err(cause) }
    }

    fn install(&mut self, name: &str, draft: &Path, run: impl Fn(&str) -> Result<()>) -> Result<()> {
        let subject = || format!("cannot replace {}", self.path.display());
        disk::sync_path(draft)?;
        // Nothing proves that what lies there is not the user's.
        if self.path.metadata().is_ok_and(|old| old.len() > 0) {
            fs::rename(&self.path, disk::beside(&self.path, &format!(".damaged-{}", now_micros()))).context(subject)?;
        }
        remove_database(&self.path);
        fault::point("replica.before_rename")?;
        fs::rename(draft, &self.path).context(subject)?;
        fault::point("replica.after_rename")?;
        run(&attach_sql(&self.path.to_string_lossy(), name, "READ_WRITE"))
            .inspect_err(|_| remove_database(&self.path))?;
        // If it is gone again already, the next sync sees to that.
        self.place = self.path.metadata().map_or(Place::Nowhere, Place::Home);
        Ok(())
    }

    fn new_draft(&self) -> PathBuf {
        disk::beside(&self.path, &format!("{DRAFT}{}", uuid::Uuid::new_v4().simple()))
    }

    /// One that cannot be removed is only in the way.
    fn remove_drafts(&self) {
        let prefix = disk::beside(&self.path, DRAFT).to_string_lossy().into_owned();
        let files = self.path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        files.map(|file| file.path()).filter(|file| file.to_string_lossy().starts_with(&prefix)).for_each(|file| {
            let _ = fs::remove_file(file);
        });
    }
}

fn take_lock(path: &Path) -> Result<FileLock> {
    path.parent().map_or(Ok(()), disk::create_folder)?;
    FileLock::try_new(&disk::beside(path, MARKER), Mode::Exclusive)?.ok_or_else(|| {
        error!(Unavailable, "{} is in use by another replica: give each process a path of its own", path.display())
    })
}

/// Neither file need exist.
fn remove_database(path: &Path) {
    let _ = [disk::beside(path, ".wal"), path.into()].map(fs::remove_file);
}

pub fn is_damage(cause: &Error) -> bool {
    Symptom::DamagedDatabase.is_in(cause) || *cause == super::state::damaged()
}

/// Whether a database is a replica. DuckDB checks a block only as it reads it, so every column is read.
fn inspect(connection: &Connection, database: &str, path: &Path) -> Result<bool> {
    let Some(state) = State::load(connection, database)? else { return Ok(false) };
    for table in state.tables.values() {
        let outcome = connection.execute(&format!("SELECT bit_xor(hash(COLUMNS(*))) FROM {}", table.path(database)));
        // The first sync replaces a table that is missing.
        outcome.or_else(|cause| if is_damage(&cause) { Err(cause) } else { Ok(()) })?;
    }
    if is_cut_short(connection, database, path.metadata()?.len())? {
        bail!(Corrupt, "Corrupt database file: it is cut short");
    }
    Ok(true)
}

fn is_cut_short(connection: &Connection, database: &str, len: u64) -> Result<bool> {
    // The total also counts free blocks that DuckDB has itself cut off the end.
    let query = "SELECT used_blocks * block_size FROM pragma_database_size() WHERE database_name =";
    let blocks: Option<u64> = connection.value(&format!("{query} {}", sql::literal(database)))?;
    Ok(blocks.is_some_and(|blocks| len < HEADER_BYTES + blocks))
}

#[cfg(unix)]
fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    one.ino() == other.ino()
}

/// Elsewhere an open file cannot be replaced.
#[cfg(not(unix))]
fn is_same_file(_: &Metadata, _: &Metadata) -> bool {
    true
}
