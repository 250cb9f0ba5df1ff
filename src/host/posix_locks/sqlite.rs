//! SQLite lets a program replace its system calls. Ours turn its locks on a protected file into OFD locks.
//!
//! SQLite counts on all its descriptors of a file sharing their locks, so they all lock through one more, the holder.
//! That one is opened anew, not duplicated: a child inherits SQLite's memory maps, which keep an open file alive.

use crate::disk::{Unshared, beside};
use libc::{c_int, c_void};
use rusqlite::ffi::{sqlite3_syscall_ptr, sqlite3_vfs};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::mem::transmute;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

type FindVfs = unsafe extern "C" fn(*const c_char) -> *mut sqlite3_vfs;
type Fcntl = unsafe extern "C" fn(c_int, c_int, ...) -> c_int;
type Close = unsafe extern "C" fn(c_int) -> c_int;
type OurFcntl = unsafe extern "C" fn(c_int, c_int, *mut c_void) -> c_int;

/// A process has several copies of SQLite, each of which needs its own holders: ours, and DuckDB's extension's.
const COPIES: usize = 4;
const HOOKS: [(OurFcntl, Close); COPIES] =
    [(fcntl::<0>, close::<0>), (fcntl::<1>, close::<1>), (fcntl::<2>, close::<2>), (fcntl::<3>, close::<3>)];

/// By copy, the calls that ours replaced.
static REPLACED: [OnceLock<(Fcntl, Close)>; COPIES] = [const { OnceLock::new() }; COPIES];
static STATE: Mutex<State> =
    Mutex::new(State { protected: BTreeSet::new(), copies: Vec::new(), open: BTreeMap::new() });

pub struct State {
    protected: BTreeSet<PathBuf>,
    /// The address of each copy's file system.
    copies: Vec<usize>,
    /// By copy and descriptor, the holder of its locks. A file that is not protected has none.
    open: BTreeMap<(usize, c_int), Option<Arc<Holder>>>,
}

struct Holder {
    // Declared first, so that it is dropped before the file is closed.
    _unshared: Unshared,
    file: File,
    identity: (u64, u64),
}

pub type Frozen = MutexGuard<'static, State>;

pub fn freeze() -> Frozen {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The holders are given up by then, so this releases no lock of the parent's.
pub fn forget_inherited(mut state: Frozen) {
    state.open.clear();
}

pub fn protect(file: &Path) {
    // Finding a file system takes a mutex under which SQLite calls `close`, so it must come before ours.
    // SAFETY: each is `sqlite3_vfs_find`, of a library that is never unloaded.
    let found: Vec<_> = copies().map(|find| unsafe { find(c"unix".as_ptr()) }).filter(|vfs| !vfs.is_null()).collect();
    let mut state = freeze();
    state.protected.extend([file.to_owned(), beside(file, "-shm")]);
    for vfs in found {
        if !state.copies.contains(&(vfs as usize)) && state.copies.len() < COPIES {
            // SAFETY: SQLite's own file systems are static.
            unsafe { install(vfs, state.copies.len()) };
            state.copies.push(vfs as usize);
        }
    }
}

/// If the host program exports a SQLite, the loader has DuckDB's extension call that one instead of its own.
fn copies() -> impl Iterator<Item = FindVfs> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let scanners: BTreeSet<_> = files.filter(|file| file.ends_with("/sqlite_scanner.duckdb_extension")).collect();
    // SAFETY: nothing is loaded that was not, and the symbol has this signature in every SQLite.
    let theirs: Vec<_> = unsafe {
        let open =
            |file| libc::dlopen(CString::new(file).unwrap_or_default().as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let scanners = scanners.into_iter().map(open).filter(|library| !library.is_null());
        let libraries = scanners.chain([libc::RTLD_DEFAULT]);
        let find =
            |library| transmute::<*mut c_void, Option<FindVfs>>(libc::dlsym(library, c"sqlite3_vfs_find".as_ptr()));
        libraries.filter_map(find).collect()
    };
    std::iter::once(rusqlite::ffi::sqlite3_vfs_find as FindVfs).chain(theirs)
}

/// # Safety
/// `vfs` must be a SQLite's file system "unix".
unsafe fn install(vfs: *mut sqlite3_vfs, copy: usize) -> Option<()> {
    // SAFETY: the contract above. SQLite keeps each call as a plain pointer, and casts it back to the type of its name.
    unsafe {
        let (get, set) = ((*vfs).xGetSystemCall?, (*vfs).xSetSystemCall?);
        let replaced = |name: &CStr| get(vfs, name.as_ptr());
        let fcntl = transmute::<sqlite3_syscall_ptr, Option<Fcntl>>(replaced(c"fcntl"))?;
        let close = transmute::<sqlite3_syscall_ptr, Option<Close>>(replaced(c"close"))?;
        REPLACED[copy].set((fcntl, close)).ok()?;
        set(vfs, c"close".as_ptr(), transmute::<Close, sqlite3_syscall_ptr>(HOOKS[copy].1));
        set(vfs, c"fcntl".as_ptr(), transmute::<OurFcntl, sqlite3_syscall_ptr>(HOOKS[copy].0));
    }
    Some(())
}

impl State {
    fn holder(&mut self, copy: usize, descriptor: c_int) -> std::io::Result<Option<Arc<Holder>>> {
        if let Some(known) = self.open.get(&(copy, descriptor)) {
            return Ok(known.clone());
        }
        let link = PathBuf::from(format!("/proc/self/fd/{descriptor}"));
        let mut holder = None;
        if link.read_link().is_ok_and(|path| self.protected.contains(&path)) {
            let identity = link.metadata().map(|found| (found.dev(), found.ino()))?;
            let mut holders = self.open.range((copy, 0)..(copy + 1, 0)).filter_map(|(_, holder)| holder.clone());
            holder = holders.find(|holder| holder.identity == identity);
            if holder.is_none() {
                let open = || File::options().read(true).write(true).open(&link).or_else(|_| File::open(&link));
                let (_unshared, file) = Unshared::lock_file(open)?;
                holder = Some(Arc::new(Holder { _unshared, file, identity }));
            }
        }
        self.open.insert((copy, descriptor), holder.clone());
        Ok(holder)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // Closing would leave the locks with a child that is about to run another program.
        let all = libc::flock { l_type: libc::F_UNLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        // SAFETY: the descriptor is open, and the call only reads `all`.
        unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLK, &all) };
    }
}

/// On 64-bit Linux, a variadic argument is passed as a declared one is.
unsafe extern "C" fn fcntl<const COPY: usize>(descriptor: c_int, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: SQLite passes what `fcntl` takes, which for these three commands is a `flock`.
    unsafe {
        let pass_on = || REPLACED[COPY].get().map_or(-1, |(fcntl, _)| fcntl(descriptor, command, argument));
        let ofd_command = match command {
            libc::F_GETLK => libc::F_OFD_GETLK,
            libc::F_SETLK => libc::F_OFD_SETLK,
            libc::F_SETLKW => libc::F_OFD_SETLKW,
            _ => return pass_on(),
        };
        let holder = freeze().holder(COPY, descriptor);
        let Ok(holder) = holder else {
            *libc::__errno_location() = libc::ENOLCK;
            return -1;
        };
        let Some(holder) = holder else { return pass_on() };
        let lock = argument.cast::<libc::flock>();
        (*lock).l_pid = 0;
        // DuckDB's copy may have taken this lock before the file was protected. Ours is never used before.
        if COPY > 0 && command != libc::F_GETLK && c_int::from((*lock).l_type) == libc::F_UNLCK {
            pass_on();
        }
        match libc::fcntl(holder.file.as_raw_fd(), ofd_command, lock) {
            // This kernel or file system has no OFD locks.
            -1 if *libc::__errno_location() == libc::EINVAL => pass_on(),
            outcome => outcome,
        }
    }
}

unsafe extern "C" fn close<const COPY: usize>(descriptor: c_int) -> c_int {
    // The last descriptor of a file takes the holder with it, and so the locks, as SQLite expects.
    freeze().open.remove(&(COPY, descriptor));
    // SAFETY: SQLite owns the descriptor.
    REPLACED[COPY].get().map_or(-1, |(_, close)| unsafe { close(descriptor) })
}

#[cfg(test)]
mod tests {
    /// Earlier ones can corrupt a database whose WAL is reset during a checkpoint.
    #[test]
    fn the_bundled_sqlite_is_3_51_3_or_later() {
        assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
    }
}
