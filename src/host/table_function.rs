//! Registers a [`TableFunction`], and serves DuckDB's calls to it.

use super::connection::Chunk;
use super::context::ClientContext;
use super::handle::{Owned, boxed, c_message, c_string, drop_boxed};
use super::vector_read::read_value;
use super::vector_write::write_vector;
use super::{Bound, Call, Connection, Output, Shared, Stream, TableFunction, guard};
use crate::data::{Batch, Type};
use crate::error::{Result, bail};
use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use libduckdb_sys as ffi;
use parking_lot::Mutex;
use std::sync::Arc;

struct Registered<S> {
    shared: Arc<Shared>,
    state: Arc<S>,
    function: TableFunction<S>,
}

struct BindData {
    call: Call,
    caller: Arc<ClientContext>,
    columns: Vec<(String, Type)>,
}

/// One execution.
#[derive(Default)]
struct Scan {
    /// The result columns that the query uses.
    projection: Vec<usize>,
    output: Option<Output>,
    /// The batch being handed over, and how many of its rows have been.
    batch: (Batch, usize),
    /// Which of its rows are given, unless all are.
    selection: Option<BooleanBuffer>,
    /// The chunk that the output vectors point into, and its stream.
    chunk: Option<Chunk>,
    stream: Option<Stream>,
}

pub(super) fn register<S: Send + Sync>(
    connection: &Connection,
    state: Arc<S>,
    function: TableFunction<S>,
) -> Result<()> {
    let name = function.name;
    // SAFETY: the setters copy their arguments. The callbacks and the extra info are for the same `S`.
    unsafe {
        let owner = Owned::new(ffi::duckdb_create_table_function(), ffi::duckdb_destroy_table_function);
        let raw = owner.raw();
        ffi::duckdb_table_function_set_name(raw, c_string(name)?.as_ptr());
        for (_, parameter) in &function.arguments {
            ffi::duckdb_table_function_add_parameter(raw, parameter.logical_type()?.raw());
        }
        for (name, parameter) in &function.options {
            ffi::duckdb_table_function_add_named_parameter(
                raw,
                c_string(name)?.as_ptr(),
                parameter.logical_type()?.raw(),
            );
        }
        ffi::duckdb_table_function_supports_projection_pushdown(raw, function.bind.is_some());
        ffi::duckdb_table_function_set_bind(raw, Some(on_bind::<S>));
        ffi::duckdb_table_function_set_init(raw, Some(on_init));
        ffi::duckdb_table_function_set_function(raw, Some(on_scan::<S>));
        let registered = boxed(Registered { shared: connection.shared.clone(), state, function });
        ffi::duckdb_table_function_set_extra_info(raw, registered, Some(drop_boxed::<Registered<S>>));
        if ffi::duckdb_register_table_function(connection.raw(), raw) != ffi::DuckDBSuccess {
            bail!(Internal, "DuckDB refused to register {name}");
        }
    }
    Ok(())
}

unsafe extern "C" fn on_bind<S>(info: ffi::duckdb_bind_info) {
    // SAFETY: `info` is alive during the callback, and its extra info is what `register` boxed.
    unsafe {
        let outcome = guard(|| {
            // Of all callbacks, only this one is sure to run on the caller's thread.
            super::process::lead_exit();
            let Registered { shared, state, function } =
                &*ffi::duckdb_bind_get_extra_info(info).cast::<Registered<S>>();
            shared.owner.check()?;
            let caller = ClientContext::new(|context| ffi::duckdb_table_function_get_client_context(info, context));
            let mut call = Call { time_zone: caller.setting(c"TimeZone"), ..read_call(info, function)? };
            let bound = function.bind.map_or_else(|| Bound::new(&function.columns), |bind| bind(state, &call))?;
            for (name, ty) in &bound.columns {
                ffi::duckdb_bind_add_result_column(info, c_string(name)?.as_ptr(), ty.raw());
            }
            if let Some(row_count) = bound.row_count {
                ffi::duckdb_bind_set_cardinality(info, row_count as u64, false);
            }
            call.state = bound.state;
            let columns = bound.columns.into_iter().map(|(name, _)| name).zip(bound.types).collect();
            let bound = boxed(BindData { call, caller: Arc::new(caller), columns });
            ffi::duckdb_bind_set_bind_data(info, bound, Some(drop_boxed::<BindData>));
            Ok(())
        });
        if let Err(error) = outcome {
            ffi::duckdb_bind_set_error(info, c_message(&error).as_ptr());
        }
    }
}

unsafe fn read_call<S>(info: ffi::duckdb_bind_info, function: &TableFunction<S>) -> Result<Call> {
    let mut arguments = Vec::new();
    // SAFETY: the values are ours. An option that was left out is a null pointer.
    unsafe {
        let mut add = |name, value: ffi::duckdb_value| {
            if !value.is_null() {
                arguments.push((name, read_value(Owned::new(value, ffi::duckdb_destroy_value).raw())));
            }
        };
        for (position, (name, _)) in function.arguments.iter().enumerate() {
            add(*name, ffi::duckdb_bind_get_parameter(info, position as u64));
        }
        for (name, _) in &function.options {
            add(*name, ffi::duckdb_bind_get_named_parameter(info, c_string(name)?.as_ptr()));
        }
        Ok(Call { arguments, state: None, time_zone: None })
    }
}

unsafe extern "C" fn on_init(info: ffi::duckdb_init_info) {
    // SAFETY: `info` is alive during the callback.
    unsafe {
        let outcome = guard(|| {
            let columns = 0..ffi::duckdb_init_get_column_count(info);
            let projection = columns.map(|column| ffi::duckdb_init_get_column_index(info, column) as usize).collect();
            let scan = boxed(Mutex::new(Scan { projection, ..Scan::default() }));
            ffi::duckdb_init_set_init_data(info, scan, Some(drop_boxed::<Mutex<Scan>>));
            Ok(())
        });
        if let Err(error) = outcome {
            ffi::duckdb_init_set_error(info, c_message(&error).as_ptr());
        }
    }
}

unsafe extern "C" fn on_scan<S>(info: ffi::duckdb_function_info, output: ffi::duckdb_data_chunk) {
    // SAFETY: the three pointers are what `register`, `on_bind` and `on_init` boxed. `output` is a fresh chunk.
    unsafe {
        let outcome = guard(|| {
            let Registered { shared, state, function } =
                &*ffi::duckdb_function_get_extra_info(info).cast::<Registered<S>>();
            shared.owner.check()?;
            let bound = &*ffi::duckdb_function_get_bind_data(info).cast::<BindData>();
            let mut scan = (*ffi::duckdb_function_get_init_data(info).cast::<Mutex<Scan>>()).lock();
            if scan.output.is_none() {
                if function.bind.is_none() {
                    scan.projection = (0..bound.columns.len()).collect();
                }
                let run = || (function.run)(state, &bound.call);
                scan.output = Some(shared.interrupts.watch(&bound.caller, function.name, run)?);
            }
            let row_count = scan.fill(output, &bound.columns)?;
            ffi::duckdb_data_chunk_set_size(output, row_count as u64);
            Ok(())
        });
        if let Err(error) = outcome {
            ffi::duckdb_function_set_error(info, c_message(&error).as_ptr());
        }
    }
}

impl Scan {
    /// Puts the next rows in `output`, and returns their number. None means the end.
    unsafe fn fill(&mut self, output: ffi::duckdb_data_chunk, columns: &[(String, Type)]) -> Result<usize> {
        // SAFETY: `output` has a vector for each projected column, of the bound type, and each batch and stream is
        // checked to have the bound types.
        unsafe {
            loop {
                // An index past the columns stands for a row id, which DuckDB asks for only to count rows.
                let vectors = (0..).zip(&self.projection).filter(|(_, column)| **column < columns.len());
                let vectors = vectors.map(|(slot, column)| (ffi::duckdb_data_chunk_get_vector(output, slot), *column));
                let (batch, done) = &mut self.batch;
                let len = (batch.len() - *done).min(ffi::duckdb_vector_size() as usize);
                if len > 0 {
                    let start = std::mem::replace(done, *done + len);
                    let selection = self.selection.as_ref().map(|rows| BooleanArray::new(rows.slice(start, len), None));
                    let count = selection.as_ref().map_or(len, BooleanArray::true_count);
                    if count == 0 {
                        continue;
                    }
                    for (vector, column) in vectors {
                        let mut column = batch.columns[column].slice(start, len);
                        if let Some(selection) = selection.as_ref().filter(|_| count < len) {
                            column.values = arrow::compute::filter(&column.values, selection)?;
                        }
                        write_vector(vector, &column)?;
                    }
                    return Ok(count);
                }
                self.chunk = self.stream.as_mut().map_or(Ok(None), |stream| stream.result.next_chunk())?;
                if let Some(chunk) = &self.chunk {
                    for (vector, column) in vectors {
                        ffi::duckdb_vector_reference_vector(
                            vector,
                            ffi::duckdb_data_chunk_get_vector(chunk.raw(), column as u64),
                        );
                    }
                    return Ok(ffi::duckdb_data_chunk_get_size(chunk.raw()) as usize);
                }
                if !self.advance(columns)? {
                    return Ok(0);
                }
            }
        }
    }

    /// Moves to the next batch or stream, if there is one.
    fn advance(&mut self, columns: &[(String, Type)]) -> Result<bool> {
        (self.batch, self.stream) = Default::default();
        let bound = || columns.iter().map(|(_, ty)| ty);
        let fits = match &mut self.output {
            Some(Output::Rows(rows)) if !rows.is_empty() => {
                self.batch.0 = Batch::from_rows(columns, std::mem::take(rows))?;
                true
            }
            Some(Output::Batches(batches)) => {
                let Some(batch) = batches.next() else { return Ok(false) };
                self.batch.0 = batch?;
                self.batch.0.columns.iter().map(|column| &column.ty).eq(bound())
            }
            Some(Output::Selections(batches)) => {
                let Some((batch, selection)) = batches.next() else { return Ok(false) };
                (self.batch.0, self.selection) = (batch, Some(selection));
                self.batch.0.columns.iter().map(|column| &column.ty).eq(bound())
            }
            Some(Output::Streams(streams)) => {
                let Some(stream) = streams.next() else { return Ok(false) };
                self.stream.insert(stream?).types.iter().eq(bound())
            }
            _ => return Ok(false),
        };
        if !fits {
            (self.batch, self.stream) = Default::default();
            bail!(Conflict, "the result's columns have changed since the statement was prepared: run it anew");
        }
        Ok(true)
    }
}
