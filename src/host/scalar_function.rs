//! Scalar functions: how they are declared, registered and called.

use super::context::ClientContext;
use super::handle::{Owned, boxed, c_message, c_string, drop_boxed};
use super::interrupt::too_late;
use super::logical_type::LogicalType;
use super::vector_read::read_vector;
use super::vector_write::write_vector;
use super::{Connection, Parameter, Shared, guard};
use crate::data::{Column, FromValue, Type, Value};
use crate::error::{Context, Result, bail};
use crate::time::is_interrupted;
use libduckdb_sys as ffi;
use std::sync::Arc;

/// A volatile function over the shared state `S`: DuckDB calls `run` once for each row, NULL arguments included.
pub struct ScalarFunction<S> {
    pub name: &'static str,
    pub arguments: Vec<(&'static str, Parameter)>,
    /// How many of the last arguments may be left out, all together.
    pub optional: usize,
    pub returns: Type,
    pub run: fn(&S, &ScalarCall) -> Result<Value>,
}

/// The arguments of one row.
pub struct ScalarCall<'a> {
    arguments: &'a [(&'static str, Parameter)],
    input: ffi::duckdb_data_chunk,
    row: usize,
    caller: &'a ClientContext,
    pub time_zone: Option<&'a str>,
}

impl ScalarCall<'_> {
    /// An argument by name. One that was left out is NULL.
    pub fn get<T: FromValue>(&self, name: &str) -> Result<T> {
        self.column(name)?.value(0).and_then(T::from_value).context(|| format!("argument {name}"))
    }

    /// Whether the caller's transaction finds that table or view. `None` if it finds no such database.
    pub fn caller_sees(&self, database: &str, schema: &str, name: &str) -> Result<Option<bool>> {
        self.caller.sees(database, schema, name)
    }

    /// An argument of any type, as a column of one row.
    pub fn column(&self, name: &str) -> Result<Column> {
        // SAFETY: the chunk outlives this call, is flat, and has this row and the columns that it counts.
        unsafe {
            let given = ffi::duckdb_data_chunk_get_column_count(self.input) as usize;
            let Some(position) = self.arguments.iter().take(given).position(|(declared, _)| *declared == name) else {
                return Ok(Column::nulls(&Type::Null, 1));
            };
            let vector = ffi::duckdb_data_chunk_get_vector(self.input, position as u64);
            read_vector(vector, self.row..self.row + 1).context(|| format!("argument {name}"))
        }
    }
}

type Registered<S> = Arc<(Arc<S>, ScalarFunction<S>, Arc<Shared>)>;

struct Caller {
    context: Arc<ClientContext>,
    time_zone: Option<String>,
}

pub(super) fn register<S: Send + Sync>(
    connection: &Connection,
    state: Arc<S>,
    function: ScalarFunction<S>,
) -> Result<()> {
    let registered: Registered<S> = Arc::new((state, function, connection.shared.clone()));
    let function = &registered.1;
    let name = c_string(function.name)?;
    let mut counts = vec![function.arguments.len() - function.optional, function.arguments.len()];
    counts.dedup();
    // SAFETY: the setters copy their arguments. The callback and the extra info are for the same `S`.
    unsafe {
        let set =
            Owned::new(ffi::duckdb_create_scalar_function_set(name.as_ptr()), ffi::duckdb_destroy_scalar_function_set);
        for count in counts {
            let overload = Owned::new(ffi::duckdb_create_scalar_function(), ffi::duckdb_destroy_scalar_function);
            let raw = overload.raw();
            ffi::duckdb_scalar_function_set_name(raw, name.as_ptr());
            for (_, parameter) in &function.arguments[..count] {
                ffi::duckdb_scalar_function_add_parameter(raw, parameter.logical_type()?.raw());
            }
            ffi::duckdb_scalar_function_set_return_type(raw, LogicalType::new(&function.returns)?.raw());
            ffi::duckdb_scalar_function_set_volatile(raw);
            ffi::duckdb_scalar_function_set_special_handling(raw);
            ffi::duckdb_scalar_function_set_init(raw, Some(on_init));
            ffi::duckdb_scalar_function_set_function(raw, Some(on_call::<S>));
            ffi::duckdb_scalar_function_set_extra_info(
                raw,
                boxed(registered.clone()),
                Some(drop_boxed::<Registered<S>>),
            );
            ffi::duckdb_add_scalar_function_to_set(set.raw(), raw);
        }
        if ffi::duckdb_register_scalar_function_set(connection.raw(), set.raw()) != ffi::DuckDBSuccess {
            bail!(Internal, "DuckDB refused to register {}", function.name);
        }
    }
    Ok(())
}

unsafe extern "C" fn on_init(info: ffi::duckdb_init_info) {
    // SAFETY: `info` is alive during the callback, and the context that it gives is ours.
    unsafe {
        let outcome = guard(|| {
            let context =
                ClientContext::new(|context| ffi::duckdb_scalar_function_init_get_client_context(info, context));
            let caller = Caller { time_zone: context.setting(c"TimeZone"), context: Arc::new(context) };
            ffi::duckdb_scalar_function_init_set_state(info, boxed(caller), Some(drop_boxed::<Caller>));
            Ok(())
        });
        if let Err(error) = outcome {
            ffi::duckdb_scalar_function_init_set_error(info, c_message(&error).as_ptr());
        }
    }
}

unsafe extern "C" fn on_call<S>(
    info: ffi::duckdb_function_info,
    input: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
) {
    // SAFETY: the pointers are what `register` and `on_init` boxed. `output` has the declared type and a row for each.
    unsafe {
        let outcome = guard(|| {
            let (state, function, shared) = &**ffi::duckdb_scalar_function_get_extra_info(info).cast::<Registered<S>>();
            shared.owner.check()?;
            let Some(caller) = ffi::duckdb_scalar_function_get_state(info).cast::<Caller>().as_ref() else {
                bail!(Invalid, "{} cannot be used outside a query", function.name);
            };
            let (arguments, time_zone) = (&function.arguments, caller.time_zone.as_deref());
            let run = |row| {
                let call = ScalarCall { arguments, input, row, caller: &caller.context, time_zone };
                // After the first row, an interrupt leaves earlier ones written.
                let was_cut_short = || row > 0 && is_interrupted();
                let outcome = (!was_cut_short()).then(|| (function.run)(state, &call));
                outcome
                    .filter(|outcome| outcome.is_ok() || !was_cut_short())
                    .unwrap_or_else(|| Err(too_late(function.name)))
            };
            let rows = 0..ffi::duckdb_data_chunk_get_size(input) as usize;
            let values = shared.interrupts.watch(&caller.context, function.name, || rows.map(run).collect())?;
            write_vector(output, &Column::from_values(&function.returns, values)?)
        });
        if let Err(error) = outcome {
            ffi::duckdb_scalar_function_set_error(info, c_message(&error).as_ptr());
        }
    }
}
