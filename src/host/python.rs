//! Hearing that a Python host is about to end.
//!
//! Python takes itself apart long before the C library runs exit hooks, and from then on it kills any other thread
//! that asks for its lock.

use std::sync::OnceLock;

static HOOK: OnceLock<fn()> = OnceLock::new();

/// Has `hook` run among Python's `atexit` functions, without its lock. In any other host this does nothing.
pub fn at_python_exit(hook: fn()) {
    extern "C" fn run_hook() {
        // The program may have called lakefront on other threads only.
        super::process::lead_exit();
        let _ = crate::error::guard(|| Ok(HOOK.get().map(|hook| hook())));
    }
    if HOOK.set(hook).is_ok() {
        let address = run_hook as extern "C" fn() as usize;
        run(&format!("__import__('atexit').register(__import__('ctypes').CFUNCTYPE(None)({address}))\0"));
    }
}

#[cfg(unix)]
fn run(script: &str) -> Option<()> {
    use std::ffi::{CStr, c_char, c_int, c_void};
    use std::mem::transmute;

    // SAFETY: these are the signatures of Python's functions, and `script` ends with a NUL.
    unsafe {
        let find = |name: &CStr| Some(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())).filter(|found| !found.is_null());
        let is_running = transmute::<*mut c_void, extern "C" fn() -> c_int>(find(c"Py_IsInitialized")?);
        let lock = transmute::<*mut c_void, extern "C" fn() -> c_int>(find(c"PyGILState_Ensure")?);
        let unlock = transmute::<*mut c_void, extern "C" fn(c_int)>(find(c"PyGILState_Release")?);
        let run = transmute::<*mut c_void, extern "C" fn(*const c_char) -> c_int>(find(c"PyRun_SimpleString")?);
        (is_running() != 0).then(|| {
            let state = lock();
            run(script.as_ptr().cast());
            unlock(state);
        })
    }
}

#[cfg(not(unix))]
fn run(_script: &str) -> Option<()> {
    None
}
