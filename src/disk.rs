//! The local file system: syncing and locking.

use crate::error::{Context, Result};
use lakefront_core::ports::Mode;
use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The longest name of a file or folder.
pub const NAME_BYTES: usize = 255;

/// Makes a file's content, or a folder's entries, survive power loss.
pub fn sync_path(path: &Path) -> Result<()> {
    // Windows cannot open a folder, and syncs only what is open for writing.
    if cfg!(windows) && path.is_dir() {
        return Ok(());
    }
    let file = File::options().read(true).write(cfg!(windows)).open(path);
    file.and_then(|file| file.sync_all()).context(|| format!("cannot sync {}", path.display()))
}

/// Creates a folder and any missing parents, so that they survive power loss.
pub fn create_folder(path: &Path) -> Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    std::fs::create_dir_all(path).context(|| format!("cannot create the folder {}", path.display()))?;
    missing.iter().filter_map(|folder| folder.parent()).filter(|parent| parent.is_dir()).try_for_each(sync_path)
}

/// `path` with `suffix` added to its last part.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The folder that a data path names, unless it is a URL.
pub fn local_path(path: &str) -> Option<&Path> {
    let path = path.strip_prefix("file://").unwrap_or(path);
    (!path.contains("://")).then(|| Path::new(path))
}

/// The descriptors that a forked child gives up.
pub type Descriptors = BTreeSet<(i32, Use)>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    LockedFile,
    /// With its inode. libpq closes a broken socket by itself, and the number may then be given to anything.
    Socket(u64),
}

static UNSHARED: Mutex<Descriptors> = Mutex::new(BTreeSet::new());

/// Keeps a descriptor from forked children, in which its locks would outlive this process. Drop it before closing that.
pub struct Unshared(Option<(i32, Use)>);

impl Unshared {
    pub fn all() -> MutexGuard<'static, Descriptors> {
        UNSHARED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// No fork comes between `open` and the listing.
    pub fn lock_file(open: impl FnOnce() -> std::io::Result<File>) -> std::io::Result<(Self, File)> {
        let mut all = Self::all();
        let file = open()?;
        #[cfg(unix)]
        let descriptor = Some((std::os::fd::AsRawFd::as_raw_fd(&file), Use::LockedFile));
        #[cfg(not(unix))]
        let descriptor = None;
        all.extend(descriptor);
        Ok((Self(descriptor), file))
    }

    pub fn socket(descriptor: i32, inode: u64) -> Self {
        Self::all().insert((descriptor, Use::Socket(inode)));
        Self(Some((descriptor, Use::Socket(inode))))
    }
}

impl Drop for Unshared {
    fn drop(&mut self) {
        self.0.map(|descriptor| Self::all().remove(&descriptor));
    }
}

/// Held until it is dropped or its process dies. It excludes other threads as well as other processes.
pub struct FileLock {
    // Declared first, so that it is dropped before the file is closed.
    _unshared: Unshared,
    file: File,
}

impl FileLock {
    /// Creates the file if it is missing. Returns `None` if someone else holds it.
    pub fn try_new(path: &Path, mode: Mode) -> Result<Option<Self>> {
        let subject = || format!("cannot lock {}", path.display());
        let open = || File::options().create(true).truncate(false).write(true).open(path);
        let lock = Unshared::lock_file(open).map(|(_unshared, file)| Self { _unshared, file }).context(subject)?;
        match if mode == Mode::Shared { lock.file.try_lock_shared() } else { lock.file.try_lock() } {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause).context(subject),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing would leave the lock with a child that is about to run another program.
        let _ = self.file.unlock();
    }
}

/// An absolute path without links, `..` or DuckDB's `~`, whether or not its last parts exist.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let at_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = std::path::absolute(at_home.as_deref().unwrap_or(path))?;
    // On Windows the canonical form is one that DuckDB cannot read.
    let known = path.ancestors().filter(|_| cfg!(unix)).find_map(|known| {
        let (real, rest) = (known.canonicalize().ok()?, path.strip_prefix(known).ok()?);
        Some(real.components().chain(rest.components()).collect())
    });
    Ok(known.unwrap_or(path))
}
