//! The SQL surface, which the Python package calls too. Each function reads its arguments, calls one method, and shapes the rows.

pub mod direct;
mod feeds;
mod help;
mod keys;
mod lakes;
mod live;
mod merges;
mod mirrors;
mod namespaces;
mod new_views;
mod operations;
mod python_values;
mod replicas;
mod serving;
mod verify;
mod versions;
mod writes;

use crate::coerce::Caster;
use crate::data::{Column, FromValue, Type};
use crate::error::{Context, Result};
use crate::host::{Call, Connection, Host, TableFunction};
use crate::runtime::{Database, OpenLake};
use crate::store::Store;
use std::sync::Arc;

type Function = TableFunction<Database>;

/// The functions that users call, in the order of `lakefront_help`.
fn public() -> Vec<Function> {
    [
        lakes::functions(),
        keys::functions(),
        writes::functions(),
        serving::functions(),
        verify::functions(),
        versions::functions(),
        merges::functions(),
        operations::functions(),
        namespaces::functions(),
        feeds::functions(),
        replicas::functions(),
        mirrors::functions(),
        help::functions(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn register(host: &Host, database: &Arc<Database>) -> Result<()> {
    public()
        .into_iter()
        .chain([live::pending()])
        .try_for_each(|function| host.add_table_function(database, function))?;
    let mut scalars =
        writes::scalars().into_iter().chain(live::scalars()).chain([new_views::scalar(), direct::database_id()]);
    scalars.try_for_each(|function| host.add_scalar_function(database, function))?;
    let database = database.clone();
    host.add_replacement_scan(move |name| new_views::replace(&database, name))
}

/// The open lake that the argument `lake` names.
fn named_lake(database: &Database, call: &Call) -> Result<Arc<OpenLake>> {
    database.get(&call.get::<String>("lake")?)
}

/// Runs `work` on that lake.
fn on_lake<T>(database: &Database, call: &Call, work: impl FnOnce(&Store, &Connection) -> Result<T>) -> Result<T> {
    named_lake(database, call)?.with(work)
}

/// An argument that is declared `ANY`, cast to `ty`. DuckDB casts a named argument from text, but not a positional one.
fn cast_argument<T: FromValue>(database: &Database, call: &Call, name: &str, ty: &Type) -> Result<T> {
    let (connection, given) = (database.pool.get()?, call.column(name)?.unwrap_or_else(|| Column::nulls(ty, 1)));
    let caster = Caster { time_zone: call.time_zone.as_deref(), ..Caster::new(&*connection) };
    let cast = caster.cast(&given, ty).map_err(|bad| bad.cause);
    cast.and_then(|column| T::from_value(column.value(0)?)).context(|| format!("argument {name}"))
}
