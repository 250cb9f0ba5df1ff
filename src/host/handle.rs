//! Ownership of the C API's objects and strings.

use crate::error::{Error, Result, error};
use libduckdb_sys as ffi;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

/// A C API object that is destroyed when this is dropped.
pub struct Owned<T: Copy> {
    raw: T,
    destroy: unsafe fn(*mut T),
    is_leaked: AtomicBool,
}

/// The kinds of object that lakefront hands from thread to thread.
///
/// # Safety
/// The object must be usable, and destructible, on any thread, by one thread at a time.
pub unsafe trait Movable: Copy {}

// SAFETY: DuckDB guards a connection by a lock of its own, and keeps no state of it in a thread.
unsafe impl Movable for ffi::duckdb_connection {}
// SAFETY: it is a counted reference to its connection's context.
unsafe impl Movable for ffi::duckdb_prepared_statement {}
// SAFETY: it owns its rows or, while it streams them, a counted reference to its connection's context.
unsafe impl Movable for ffi::duckdb_result {}
// SAFETY: it is a reference to a context, which any of DuckDB's threads may be working for.
unsafe impl Movable for ffi::duckdb_client_context {}
// SAFETY: it is plain data, with atomic counts for the parts that it shares.
unsafe impl Movable for ffi::duckdb_data_chunk {}
// SAFETY: as for a chunk.
unsafe impl Movable for ffi::duckdb_logical_type {}
// SAFETY: as for a chunk.
unsafe impl Movable for ffi::duckdb_expression {}

// SAFETY: the contract of `Movable`, and an `Owned` is the object's only owner.
unsafe impl<T: Movable> Send for Owned<T> {}

impl<T: Copy> Owned<T> {
    /// # Safety
    /// The caller must own `raw`, and `destroy` must be its destructor.
    pub unsafe fn new(raw: T, destroy: unsafe fn(*mut T)) -> Self {
        Self { raw, destroy, is_leaked: AtomicBool::new(false) }
    }

    /// It will never be destroyed.
    pub fn leak(&self) {
        self.is_leaked.store(true, Ordering::Relaxed);
    }

    pub fn raw(&self) -> T {
        self.raw
    }

    pub fn as_mut_ptr(&mut self) -> *mut T {
        &raw mut self.raw
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        if !*self.is_leaked.get_mut() {
            // SAFETY: `new`'s contract, and this is the only call.
            unsafe { (self.destroy)(&raw mut self.raw) }
        }
    }
}

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(Invalid, "a name cannot hold a NUL character"))
}

/// An error as the host is told it.
pub fn c_message(error: &Error) -> CString {
    CString::new(error.redacted().replace('\0', "\\0")).unwrap_or_default()
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn borrowed_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the contract above.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `text` must be null or a C string that DuckDB allocated for the caller.
pub unsafe fn owned_text(text: *mut c_char) -> String {
    // SAFETY: the contract above.
    unsafe {
        let copy = borrowed_text(text);
        ffi::duckdb_free(text.cast());
        copy
    }
}

/// A pointer to this is also one to its value.
#[repr(C)]
struct Boxed<T> {
    value: T,
    generation: usize,
}

/// Hands `value` to DuckDB, which gives it back to [`drop_boxed`].
pub fn boxed<T: Send + Sync>(value: T) -> *mut c_void {
    Box::into_raw(Box::new(Boxed { value, generation: super::fork::generation() })).cast()
}

/// # Safety
/// `value` must come from [`boxed`] with the same `T`.
pub unsafe extern "C" fn drop_boxed<T>(value: *mut c_void) {
    // A destructor has nobody to report to.
    let _ = crate::error::guard(|| {
        // SAFETY: the contract above.
        let boxed = unsafe { Box::from_raw(value.cast::<Boxed<T>>()) };
        // A forked child would end its parent's transaction, over the socket that they share.
        if boxed.generation != super::fork::generation() {
            std::mem::forget(boxed);
        }
        Ok(())
    });
}
