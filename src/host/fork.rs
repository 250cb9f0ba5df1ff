//! Living through `fork`. A child gets a copy of all memory and descriptors, and none of the other threads.
//!
//! So a mutex that one of our threads held would stay locked there, a lock on a file would outlive the parent, and a
//! socket would have two users. A fork therefore waits for our queries, the child gives up our descriptors, and it is
//! refused whatever the parent had in use.

use crate::error::{Result, bail};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const PAUSE: Duration = Duration::from_micros(200);
const ADVICE: &str = "start the process with 'spawn' instead of 'fork', or fork before lakefront_open";

/// How many threads are in a [`Section`].
static IN_SECTIONS: AtomicUsize = AtomicUsize::new(0);
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
/// How many forks lie between this process and the one that loaded us.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
static HAS_INHERITED_FILE_LOCKS: AtomicBool = AtomicBool::new(false);

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

pub(super) fn generation() -> usize {
    GENERATION.load(SeqCst)
}

/// A stretch of work that a fork waits for, until this is dropped. Every query of ours is one.
pub struct Section(std::marker::PhantomData<*const ()>);

impl Section {
    pub fn enter() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            IN_SECTIONS.fetch_add(1, SeqCst);
            while FORKS_UNDER_WAY.load(SeqCst) > 0 {
                IN_SECTIONS.fetch_sub(1, SeqCst);
                std::thread::sleep(PAUSE);
                IN_SECTIONS.fetch_add(1, SeqCst);
            }
        }
        Self(std::marker::PhantomData)
    }

    /// Whether this thread is in one, and so whether a callback from DuckDB comes from a query of ours.
    pub(super) fn is_entered() -> bool {
        DEPTH.get() > 0
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            IN_SECTIONS.fetch_sub(1, SeqCst);
        }
    }
}

/// Which process a database's lakefront belongs to. A child takes over one in which nothing was in use.
pub(super) struct Owner {
    generation: AtomicUsize,
    uses: AtomicUsize,
}

/// While this exists, a forked child is refused the database.
pub struct InUse(Arc<Owner>);

impl Owner {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { generation: generation().into(), uses: 0.into() })
    }

    pub fn check(&self) -> Result<()> {
        if self.generation.load(SeqCst) != generation() {
            // Another thread of the child may have taken over, and begun a use, since the line above.
            if self.uses.load(SeqCst) > 0 && self.generation.load(SeqCst) != generation() {
                bail!(
                    Closed,
                    "this connection was inherited through fork while lakefront was in use, and belongs to the \
                     parent process: {ADVICE}"
                );
            }
            self.generation.store(generation(), SeqCst);
        }
        Ok(())
    }

    pub fn begin_use(self: &Arc<Self>) -> InUse {
        self.uses.fetch_add(1, SeqCst);
        InUse(self.clone())
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.uses.fetch_sub(1, SeqCst);
    }
}

/// SQLite notes in memory which locks its process holds. A child believes those notes, and so takes no locks of its own.
pub(super) fn check_can_lock_files() -> Result<()> {
    if HAS_INHERITED_FILE_LOCKS.load(SeqCst) {
        bail!(
            Invalid,
            "this process was forked while a lake with a file catalog was open, so it cannot lock one safely: {ADVICE}"
        );
    }
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn watch() {}

#[cfg(not(unix))]
pub(super) fn unshare_socket(_descriptor: i32) -> Option<crate::disk::Unshared> {
    None
}

/// A forked child would hold the socket open after this process has closed it, unless the result is still there.
#[cfg(unix)]
pub fn keep_from_children(socket: &impl std::os::fd::AsRawFd) -> Option<crate::disk::Unshared> {
    unshare_socket(socket.as_raw_fd())
}

#[cfg(not(unix))]
pub fn keep_from_children<S>(_socket: &S) -> Option<crate::disk::Unshared> {
    None
}

#[cfg(unix)]
pub(super) use handlers::{unshare_socket, watch};

#[cfg(unix)]
mod handlers {
    use super::*;
    use crate::disk::{Descriptors, Unshared, Use};
    use crate::host::posix_locks;
    use std::sync::{MutexGuard, Once};
    use std::time::Instant;

    /// A query may be waiting for the thread that forks, as for Python's lock.
    const LONGEST_WAIT: Duration = Duration::from_secs(1);

    type Frozen = (posix_locks::Frozen, MutexGuard<'static, Descriptors>);

    thread_local!(static FROZEN: Cell<Option<Frozen>> = const { Cell::new(None) });

    pub fn watch() {
        static ONCE: Once = Once::new();
        // SAFETY: DuckDB never unloads an extension, so the functions stay.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
    }

    extern "C" fn before() {
        FORKS_UNDER_WAY.fetch_add(1, SeqCst);
        let started = Instant::now();
        while IN_SECTIONS.load(SeqCst) > Section::is_entered().into() && started.elapsed() < LONGEST_WAIT {
            std::thread::sleep(PAUSE);
        }
        let _ = FROZEN.try_with(|frozen| frozen.set(Some((posix_locks::freeze(), Unshared::all()))));
    }

    extern "C" fn in_parent() {
        let _ = FROZEN.try_with(Cell::take);
        FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        FORKS_UNDER_WAY.store(0, SeqCst);
        IN_SECTIONS.store(Section::is_entered().into(), SeqCst);
        let Ok(Some((locks, mut descriptors))) = FROZEN.try_with(Cell::take) else { return };
        for (descriptor, used_as) in std::mem::take(&mut *descriptors) {
            HAS_INHERITED_FILE_LOCKS.fetch_or(used_as == Use::LockedFile, SeqCst);
            if used_as == Use::LockedFile || socket_inode(descriptor).map(Use::Socket) == Some(used_as) {
                give_up(descriptor);
            }
        }
        drop(descriptors);
        posix_locks::forget_inherited(locks, give_up);
    }

    pub fn unshare_socket(descriptor: libc::c_int) -> Option<Unshared> {
        socket_inode(descriptor).map(|inode| Unshared::socket(descriptor, inode))
    }

    fn socket_inode(descriptor: libc::c_int) -> Option<u64> {
        // SAFETY: the call takes any descriptor, and only fills in `found`, for which zeros are valid.
        unsafe {
            let mut found: libc::stat = std::mem::zeroed();
            let is_socket =
                libc::fstat(descriptor, &raw mut found) == 0 && found.st_mode & libc::S_IFMT == libc::S_IFSOCK;
            is_socket.then_some(found.st_ino as _)
        }
    }

    /// Lets go of what a descriptor refers to. Its number stays taken, since its owner may yet close it.
    fn give_up(descriptor: libc::c_int) {
        // SAFETY: the child has no other thread that could be using the descriptor.
        unsafe {
            let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY);
            if null < 0 {
                libc::close(descriptor);
                return;
            }
            libc::dup2(null, descriptor);
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            libc::close(null);
        }
    }
}
