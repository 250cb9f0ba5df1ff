//! DuckDB locks the whole of a database file, once. This adds an OFD lock on its first byte, through DuckDB's own
//! descriptor, so that it ends exactly when DuckDB closes the file.

use crate::error::{Result, bail};
use libc::c_int;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Linux's commands for the signal that belongs to an open file. DuckDB asks for none, so it can serve as a mark.
const F_SETSIG: c_int = 10;
const F_GETSIG: c_int = 11;
const MARK: c_int = libc::SIGURG;

/// The descriptors that were given a lock. DuckDB does not say when it closes one, so only those with the mark count.
static LOCKED: Mutex<BTreeSet<c_int>> = Mutex::new(BTreeSet::new());

pub type Frozen = MutexGuard<'static, BTreeSet<c_int>>;

pub fn freeze() -> Frozen {
    LOCKED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn protect(file: &Path, read_only: bool) -> Result<()> {
    let mut locked = freeze();
    for descriptor in descriptors_of(file) {
        let first_byte =
            |ty: c_int| libc::flock { l_type: ty as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 1, l_pid: 0 };
        // SAFETY: the calls touch no memory but the lock that they are given, and close nothing.
        unsafe {
            if !read_only && libc::fcntl(descriptor, libc::F_GETFL) & libc::O_ACCMODE != libc::O_RDWR {
                continue;
            }
            // The process's own POSIX lock would be in the way. It stays on the other bytes.
            libc::fcntl(descriptor, libc::F_SETLK, &first_byte(libc::F_UNLCK));
            if libc::fcntl(descriptor, libc::F_OFD_SETLK, &first_byte(libc::F_RDLCK)) == 0 {
                libc::fcntl(descriptor, F_SETSIG, MARK);
                locked.insert(descriptor);
            } else if std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock {
                bail!(
                    Unavailable,
                    "another process is writing to {}: close it there, and attach again",
                    file.display()
                );
            }
        }
    }
    Ok(())
}

fn descriptors_of(file: &Path) -> Vec<c_int> {
    let identity = |path: &Path| std::fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let Some(wanted) = identity(file) else { return Vec::new() };
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let same = open.filter(|entry| identity(&entry.path()) == Some(wanted));
    same.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn forget_inherited(mut locked: Frozen, give_up: fn(c_int)) {
    // SAFETY: the call only returns a number, for any descriptor.
    locked.iter().copied().filter(|descriptor| unsafe { libc::fcntl(*descriptor, F_GETSIG) } == MARK).for_each(give_up);
    locked.clear();
}
