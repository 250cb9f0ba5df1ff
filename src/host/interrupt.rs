//! Hearing that a caller was interrupted.
//!
//! The C API cannot ask that. But it can evaluate a constant expression in the caller's context, and DuckDB's optimizer
//! gives up in a context that is interrupted. So the question is an expression that plans a trivial query.

use super::context::ClientContext;
use super::fork::Section;
use super::handle::{Owned, boxed, drop_boxed, owned_text};
use super::logical_type::LogicalType;
use super::{Connection, guard};
use crate::data::Type;
use crate::error::{Error, Result, error};
use crate::time;
use libduckdb_sys as ffi;
use std::sync::{Arc, OnceLock};

/// Only the bind of a scalar function is handed expressions, so this one exists to be given the question.
const KEEPER: &std::ffi::CStr = c"__lakefront_keep";
const QUESTION: &str = "json_serialize_plan('SELECT 1', optimize := true)";

#[derive(Default)]
pub(super) struct Interrupts {
    question: OnceLock<Option<Owned<ffi::duckdb_expression>>>,
}

// SAFETY: an expression is only read once it is bound.
unsafe impl Sync for Interrupts {}

impl Interrupts {
    /// Without DuckDB's json extension this fails, and no interrupt is heard.
    pub fn listen(self: &Arc<Self>, connection: &Connection) {
        if self.question.get().is_none() {
            let keep = format!("SELECT {}({QUESTION})", KEEPER.to_string_lossy());
            let _ = self.register_keeper(connection).and_then(|()| connection.prepare(&keep));
            self.question.get_or_init(|| None);
        }
    }

    fn register_keeper(self: &Arc<Self>, connection: &Connection) -> Result<()> {
        unsafe extern "C" fn on_bind(info: ffi::duckdb_bind_info) {
            // SAFETY: the extra info is what was boxed below, and the argument is a copy of ours.
            let _ = guard(|| unsafe {
                let interrupts = &*ffi::duckdb_scalar_function_bind_get_extra_info(info).cast::<Arc<Interrupts>>();
                let argument = || ffi::duckdb_scalar_function_bind_get_argument(info, 0);
                let keep = || Some(Owned::new(argument(), ffi::duckdb_destroy_expression));
                Ok(Section::is_entered().then(|| interrupts.question.get_or_init(keep)).is_some())
            });
        }
        unsafe extern "C" fn on_call(
            info: ffi::duckdb_function_info,
            _: ffi::duckdb_data_chunk,
            _: ffi::duckdb_vector,
        ) {
            // SAFETY: `info` is alive during the callback.
            unsafe { ffi::duckdb_scalar_function_set_error(info, c"this is for lakefront's own use".as_ptr()) }
        }
        // SAFETY: the setters copy their arguments.
        unsafe {
            let function = Owned::new(ffi::duckdb_create_scalar_function(), ffi::duckdb_destroy_scalar_function);
            let raw = function.raw();
            ffi::duckdb_scalar_function_set_name(raw, KEEPER.as_ptr());
            ffi::duckdb_scalar_function_add_parameter(raw, LogicalType::any().raw());
            ffi::duckdb_scalar_function_set_return_type(raw, LogicalType::new(&Type::Boolean)?.raw());
            ffi::duckdb_scalar_function_set_volatile(raw);
            ffi::duckdb_scalar_function_set_bind(raw, Some(on_bind));
            ffi::duckdb_scalar_function_set_function(raw, Some(on_call));
            ffi::duckdb_scalar_function_set_extra_info(raw, boxed(self.clone()), Some(drop_boxed::<Arc<Self>>));
            ffi::duckdb_register_scalar_function(connection.raw(), raw);
        }
        Ok(())
    }

    /// Runs a caller's `function`. An interrupt ends its waits. If it succeeds all the same, DuckDB would throw its
    /// result away and say only "Interrupted!", so it fails with an error that says what happened.
    pub fn watch<T>(
        self: &Arc<Self>,
        caller: &Arc<ClientContext>,
        function: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // Our hidden functions write nothing, and are called so often that each moment counts.
        if function.starts_with("__") {
            return work();
        }
        let (interrupts, caller) = (self.clone(), caller.clone());
        time::interruptible(Box::new(move || interrupts.ask(&caller)), || match work() {
            Ok(_) if time::is_interrupted() => Err(too_late(function)),
            outcome => outcome,
        })
    }

    fn ask(&self, caller: &ClientContext) -> bool {
        let Some(Some(question)) = self.question.get() else { return false };
        // SAFETY: the caller's query is running, so its context is alive. The answer and the error are ours.
        unsafe {
            let mut answer = Owned::new(std::ptr::null_mut(), ffi::duckdb_destroy_value);
            let failure = ffi::duckdb_expression_fold(caller.raw(), question.raw(), answer.as_mut_ptr());
            let _failure = Owned::new(failure, ffi::duckdb_destroy_error_data);
            let has_text = !answer.raw().is_null() && !ffi::duckdb_is_null_value(answer.raw());
            has_text && owned_text(ffi::duckdb_get_varchar(answer.raw())).contains("Interrupted")
        }
    }
}

/// It has the words by which callers know every error after which something may have been written.
pub(super) fn too_late(function: &str) -> Error {
    error!(
        Unavailable,
        "the outcome of this statement is unknown, as it was interrupted: a call of {function} had completed, and \
         whatever that wrote is stored. Check before you repeat it"
    )
}
