//! How a table function is declared, what it is given, and what it returns. No C API here.

use super::Stream;
use super::logical_type::LogicalType;
use crate::data::{Batch, Column, FromValue, Row, Type, Value};
use crate::error::{Context, Result, error};
use arrow::buffer::BooleanBuffer;
use std::any::Any;

/// The declared type of an argument. DuckDB casts to it.
#[derive(Clone)]
pub enum Parameter {
    Any,
    Typed(Type),
}

impl From<Type> for Parameter {
    fn from(ty: Type) -> Self {
        Self::Typed(ty)
    }
}

impl Parameter {
    pub(super) fn logical_type(&self) -> Result<LogicalType> {
        match self {
            Self::Any => Ok(LogicalType::any()),
            Self::Typed(ty) => LogicalType::new(ty),
        }
    }
}

pub type Handler<S, T> = fn(&S, &Call) -> Result<T>;

/// A table function over the shared state `S`. `run` is called when a statement executes, never when it is bound.
pub struct TableFunction<S> {
    pub name: &'static str,
    pub about: &'static str,
    pub example: &'static str,
    pub arguments: Vec<(&'static str, Parameter)>,
    pub options: Vec<(&'static str, Parameter)>,
    pub columns: Vec<(&'static str, Type)>,
    pub(super) bind: Option<Handler<S, Bound>>,
    pub(super) run: Handler<S, Output>,
}

impl<S> TableFunction<S> {
    pub fn new(name: &'static str, run: Handler<S, Output>) -> Self {
        let (arguments, options, columns) = Default::default();
        Self { name, about: "", example: "", arguments, options, columns, bind: None, run }
    }

    pub fn about(self, about: &'static str) -> Self {
        Self { about, ..self }
    }

    pub fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    /// Adds a positional argument.
    pub fn argument(mut self, name: &'static str, ty: impl Into<Parameter>) -> Self {
        self.arguments.push((name, ty.into()));
        self
    }

    /// Adds a named argument.
    pub fn option(mut self, name: &'static str, ty: impl Into<Parameter>) -> Self {
        self.options.push((name, ty.into()));
        self
    }

    /// Adds result columns of one type.
    pub fn returns(mut self, names: &[&'static str], ty: Type) -> Self {
        self.columns.extend(names.iter().map(|name| (*name, ty.clone())));
        self
    }

    /// Runs it without a statement. The arguments have their declared types.
    pub fn call(&self, state: &S, arguments: Vec<(&'static str, Column)>) -> Result<Output> {
        let arguments = arguments.into_iter().map(|(name, column)| (name, Ok(column))).collect();
        (self.run)(state, &Call { arguments, state: None, time_zone: None })
    }

    /// For a function whose columns depend on its arguments. `bind` must change nothing.
    pub fn binds(self, bind: Handler<S, Bound>) -> Self {
        Self { bind: Some(bind), ..self }
    }
}

/// The columns of one call's result.
pub struct Bound {
    pub(super) columns: Vec<(String, LogicalType)>,
    pub(super) types: Vec<Type>,
    pub(super) row_count: Option<usize>,
    pub(super) state: Option<Box<dyn Any + Send + Sync>>,
}

impl Bound {
    pub fn new(columns: &[(impl AsRef<str>, Type)]) -> Result<Self> {
        let logical = columns.iter().map(|(name, ty)| Ok((name.as_ref().to_owned(), LogicalType::new(ty)?)));
        let types = columns.iter().map(|(_, ty)| ty.clone()).collect();
        Ok(Self { columns: logical.collect::<Result<_>>()?, types, row_count: None, state: None })
    }

    /// The columns of `batch`, and its length as a hint to the optimizer.
    pub fn like(batch: &Batch) -> Result<Self> {
        let columns: Vec<_> =
            batch.names.iter().zip(&batch.columns).map(|(name, column)| (name, column.ty.clone())).collect();
        Ok(Self { row_count: Some(batch.len()), ..Self::new(&columns)? })
    }

    pub(super) fn of_logical_types(columns: Vec<(String, LogicalType)>) -> Self {
        let types = columns.iter().map(|(_, ty)| ty.describe()).collect();
        Self { columns, types, row_count: None, state: None }
    }

    /// A hint to the optimizer.
    pub fn with_row_count(self, row_count: usize) -> Self {
        Self { row_count: Some(row_count), ..self }
    }

    /// Leaves `state` for the run, which gets it from [`Call::state`].
    pub fn with_state(self, state: impl Any + Send + Sync) -> Self {
        Self { state: Some(Box::new(state)), ..self }
    }
}

/// The arguments of one call.
pub struct Call {
    /// An argument that cannot be read fails when it is asked for. An error at bind would quote the statement.
    pub(super) arguments: Vec<(&'static str, Result<Column>)>,
    pub(super) state: Option<Box<dyn Any + Send + Sync>>,
    pub time_zone: Option<String>,
}

impl Call {
    /// An argument by name. An option that was left out is NULL, so ask for an `Option`.
    pub fn get<T: FromValue>(&self, name: &str) -> Result<T> {
        let value = self.column(name)?.map_or(Ok(Value::Null), |column| column.value(0));
        value.and_then(T::from_value).context(|| format!("argument {name}"))
    }

    pub fn get_or<T: FromValue>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get::<Option<T>>(name)?.unwrap_or(default))
    }

    /// An option that is false unless it is given.
    pub fn flag(&self, name: &str) -> Result<bool> {
        self.get_or(name, false)
    }

    /// An argument of any type, as a column of one row.
    pub fn column(&self, name: &str) -> Result<Option<Column>> {
        let argument = self.arguments.iter().find(|(given, _)| *given == name);
        argument.map(|(_, column)| column.clone()).transpose().context(|| format!("argument {name}"))
    }

    pub fn state<T: Any>(&self) -> Result<&T> {
        let state = self.state.as_ref().and_then(|state| state.downcast_ref());
        state.ok_or_else(|| error!(Internal, "bind left no such state"))
    }
}

/// A function's result, in the columns that it declared or bound.
pub enum Output {
    Rows(Vec<Row>),
    Batches(Box<dyn Iterator<Item = Result<Batch>> + Send>),
    /// Batches, each with the rows of it that are to be given. Only the columns that the query uses are copied.
    Selections(Box<dyn Iterator<Item = (Batch, BooleanBuffer)> + Send>),
    /// The results of queries, one after another. Each is dropped before the next is started.
    Streams(Box<dyn Iterator<Item = Result<Stream>> + Send>),
}

impl Output {
    pub fn row(row: Row) -> Self {
        Self::Rows(vec![row])
    }

    pub fn batch(batch: Batch) -> Self {
        Self::Batches(Box::new(std::iter::once(Ok(batch))))
    }
}
