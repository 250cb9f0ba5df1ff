//! The C functions by which the Python package calls in without a statement. `python/lakefront/_direct.py` is their other side.

use super::guard;
use crate::error::Result;
use crate::time;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use std::ffi::{CStr, CString, c_char};

/// The arguments, as C has them.
pub struct RawCall {
    pub request: *const c_char,
    pub rows: *const u8,
    pub row_bytes: usize,
    pub table: *mut FFI_ArrowArrayStream,
    pub is_interrupted: Option<unsafe extern "C" fn() -> bool>,
}

pub struct DirectCall<'a> {
    /// JSON that says what to do.
    pub request: &'a [u8],
    /// A write's rows as JSON, unless they are in `table`.
    pub rows: &'a [u8],
    pub table: Option<ArrowArrayStreamReader>,
}

/// Exports `lakefront_call`, which hands its arguments to `$handler`, and `lakefront_free` for its result.
macro_rules! direct_entry_points {
    ($handler:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn lakefront_call(
            request: *const std::ffi::c_char,
            rows: *const u8,
            row_bytes: usize,
            table: *mut arrow::ffi_stream::FFI_ArrowArrayStream,
            is_interrupted: Option<unsafe extern "C" fn() -> bool>,
        ) -> *mut std::ffi::c_char {
            // SAFETY: only the Python package calls this, which is built with it.
            unsafe {
                $crate::host::answer(
                    $crate::host::RawCall { request, rows, row_bytes, table, is_interrupted },
                    $handler,
                )
            }
        }

        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn lakefront_free(answer: *mut std::ffi::c_char) {
            // SAFETY: as above.
            unsafe { $crate::host::free_answer(answer) }
        }
    };
}

pub(crate) use direct_entry_points;

/// Returns JSON for [`free_answer`]: an array of rows, or an object with an error's `kind` and `message`.
///
/// # Safety
/// `request` must be a C string, and `rows` must point to `row_bytes` bytes. `table` must be null or a live stream, which
/// is taken over. `is_interrupted` must be safe to call on this thread.
pub unsafe fn answer(call: RawCall, handler: fn(DirectCall) -> Result<serde_json::Value>) -> *mut c_char {
    let RawCall { request, rows, row_bytes, table, is_interrupted } = call;
    // SAFETY: the contract above.
    let outcome = guard(|| unsafe {
        let table = (!table.is_null()).then(|| ArrowArrayStreamReader::from_raw(table)).transpose();
        let table = table.map_err(|cause| crate::error::error!(Invalid, "the Arrow data cannot be read: {cause}"))?;
        let (request, rows) = (CStr::from_ptr(request).to_bytes(), std::slice::from_raw_parts(rows, row_bytes));
        let ask = Box::new(move || is_interrupted.is_some_and(|ask| ask()));
        time::interruptible(ask, || handler(DirectCall { request, rows, table }))
    });
    let answer =
        outcome.unwrap_or_else(|cause| serde_json::json!({"kind": cause.kind.name(), "message": cause.redacted()}));
    // JSON escapes every NUL.
    CString::new(answer.to_string()).unwrap_or_default().into_raw()
}

/// # Safety
/// `answer` must come from [`answer`], and is not used again.
pub unsafe fn free_answer(answer: *mut c_char) {
    // SAFETY: the contract above.
    drop(unsafe { CString::from_raw(answer) });
}
