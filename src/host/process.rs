//! Living in someone else's process: panics, threads and exit.

use crate::error::{Result, guard};

use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// Queries need as deep a stack as the main thread has, which is 8 MiB. With no more than that, a thread in a forked child
/// would get the stack, and so the id, of one of the parent's, which DuckDB still joins as an inherited database closes.
pub const STACK_BYTES: usize = 9 << 20;

/// Starts a thread that may run queries.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = std::thread::Builder::new().name(format!("lakefront-{name}")).stack_size(STACK_BYTES);
    Ok(thread.spawn(|| {
        // A loop that must outlive a panic guards each of its turns. This is for what remains.
        let _ = guard(|| {
            work();
            Ok(())
        });
    })?)
}

/// How many files and sockets this process may have open, if there is a limit.
pub fn open_file_limit() -> Option<usize> {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only fills in `limit`.
        let is_known = unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) } == 0;
        limit.rlim_cur.try_into().ok().filter(|_| is_known)
    }
    #[cfg(not(unix))]
    None
}

/// Wakes a sleeping thread, or tells it to stop.
///
/// parking_lot would list the sleeper in a table of the process, which a forked child would inherit without the thread.
#[derive(Default)]
pub struct Signal {
    state: Mutex<SignalState>,
    changed: Condvar,
}

#[derive(Default)]
struct SignalState {
    woken: bool,
    stopped: bool,
}

impl Signal {
    fn state(&self) -> MutexGuard<'_, SignalState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake(&self) {
        if !std::mem::replace(&mut self.state().woken, true) {
            self.changed.notify_all();
        }
    }

    pub fn stop(&self) {
        self.state().stopped = true;
        self.changed.notify_all();
    }

    pub fn is_stopped(&self) -> bool {
        self.state().stopped
    }

    /// Sleeps for at most `limit`. Returns false once the thread is to stop.
    pub fn sleep(&self, limit: Duration) -> bool {
        let slept = self.changed.wait_timeout_while(self.state(), limit, |state| !state.woken && !state.stopped);
        let (mut state, _) = slept.unwrap_or_else(PoisonError::into_inner);
        state.woken = false;
        !state.stopped
    }
}

static EXIT_HOOK: OnceLock<fn()> = OnceLock::new();

/// Has `hook` run at a normal exit, before the destructors of everything that is loaded by now. Calling this again,
/// with the same hook, moves it ahead of what was loaded since. So the hook may run more than once.
pub fn at_exit(hook: fn()) {
    EXIT_HOOK.get_or_init(|| hook);
    // SAFETY: DuckDB never unloads an extension, so the function is still there at exit.
    unsafe { libc::atexit(run_exit_hook) };
}

extern "C" fn run_exit_hook() {
    let _ = guard(|| Ok(EXIT_HOOK.get().map(|hook| hook())));
}

/// On the main thread, has the hook of [`at_exit`] run before all other exit handlers, however late they are added:
/// DuckDB and its extensions make static objects as they first need them, and the hook's queries use those.
pub(super) fn lead_exit() {
    struct Leader(bool);
    impl Drop for Leader {
        fn drop(&mut self) {
            if self.0 {
                run_exit_hook();
            }
        }
    }
    // `exit` destroys its thread's own objects first.
    thread_local!(static LEADER: Leader = Leader(is_main_thread()));
    let _ = LEADER.try_with(|_| ());
}

fn is_main_thread() -> bool {
    // SAFETY: the calls only return ids.
    #[cfg(target_os = "linux")]
    return unsafe { libc::syscall(libc::SYS_gettid) as libc::pid_t == libc::getpid() };
    // SAFETY: the call only returns a flag.
    #[cfg(target_os = "macos")]
    return unsafe { libc::pthread_main_np() == 1 };
    #[cfg(not(any(target_os = "linux", target_os = "macos")))]
    false
}

/// Sends a signal to this process.
#[cfg(feature = "failpoints")]
pub fn raise(signal: libc::c_int) {
    // SAFETY: the call takes any number.
    unsafe { libc::raise(signal) };
}
