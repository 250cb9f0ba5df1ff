//! Calls from the Python package, which need no statement: writes, reads by key, and the functions that return a few rows.

use super::{Function, python_values};
use crate::coerce::Caster;
use crate::data::{Column, Row, Type, Value};
use crate::error::{Context, Result, bail, error};
use crate::host::{DirectCall, OnDemand, Output, Parameter, ScalarFunction};
use crate::runtime::Database;
use crate::write::{self, Body, Bounds, Options, Target, Verb, Write};
use serde_json::{Map, Value as Json, json};

#[derive(serde::Deserialize)]
struct Request {
    database: u64,
    /// Without `lakefront_`.
    function: String,
    /// By name, as is every option.
    arguments: Map<String, Json>,
}

/// How the package learns what to put in its requests.
pub fn database_id() -> ScalarFunction<Database> {
    ScalarFunction {
        name: "__lakefront_database",
        arguments: Vec::new(),
        optional: 0,
        returns: Type::BigInt,
        run: |database, _| Ok(database.id.into()),
    }
}

pub fn handle(call: DirectCall) -> Result<Json> {
    let request = serde_json::from_slice(call.request)
        .map_err(|cause| error!(Invalid, "a name or an option is not Unicode: {cause}"));
    let Request { database, function, mut arguments } = request?;
    let database = Database::with_id(database)?;
    arguments.retain(|_, value| !value.is_null());
    match Verb::parse(&function, Verb::OF_CALLS) {
        None if function != "write" => run(&database, &function, &arguments),
        verb => write(&database, verb, arguments, call),
    }
}

fn text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn write(database: &Database, verb: Option<Verb>, mut arguments: Map<String, Json>, call: DirectCall) -> Result<Json> {
    let mut take = |name| match arguments.remove(name) {
        Some(Json::String(text)) => Ok(text),
        _ => Err(error!(Invalid, "argument {name}: expected text")),
    };
    let lake = database.get(&take("lake")?)?;
    let target = verb.map_or(Ok(Target::Several), |verb| take("table").map(|table| Target::Table(table, verb)))?;
    let request = || {
        let mut options = Options::default();
        arguments.iter().try_for_each(|(name, value)| options.set(&target, name, &text(value)))?;
        crate::log::check_size(call.rows.len())?;
        let json = || Ok(Body::Json(call.rows.to_vec().into()));
        let body = call.table.map_or_else(json, |table| write::from_arrow(table).map(Body::Table))?;
        Write::of_body(target, (body, Bounds::NONE), options, database.pool.global_setting(c"TimeZone"))
    };
    if verb == Some(Verb::Get) {
        return python_values::rows(&lake.get(request)?);
    }
    let written = lake.write(request)?;
    Ok(json!([[written.lsn.map(|lsn| lsn.0), written.row_count, written.duplicate, written.rejected]]))
}

fn run(database: &Database, name: &str, arguments: &Map<String, Json>) -> Result<Json> {
    let function = super::public().into_iter().find(|function| function.name.strip_prefix("lakefront_") == Some(name));
    let function = function.ok_or_else(|| error!(Internal, "there is no function {name}"))?;
    let arguments = arguments.iter().map(|(name, value)| argument(database, &function, name, value));
    match function.call(database, arguments.collect::<Result<_>>()?)? {
        Output::Rows(rows) => Ok(rows.into_iter().map(|Row(values)| to_json(Value::List(values))).collect()),
        _ => bail!(Internal, "{name} returns too much for a direct call"),
    }
}

fn argument(database: &Database, function: &Function, name: &str, value: &Json) -> Result<(&'static str, Column)> {
    let Some((name, parameter)) = function.arguments.iter().chain(&function.options).find(|(known, _)| *known == name)
    else {
        let known: Vec<_> = function.options.iter().map(|(known, _)| *known).collect();
        bail!(Invalid, "there is no option {name:.60}: the options are {}", known.join(", "));
    };
    let ty = if let Parameter::Typed(ty) = parameter { ty.clone() } else { type_of(value) };
    let connect = OnDemand::new(&database.pool, None);
    let caster = Caster::new(&connect);
    let cast = write::json_column(&[Some(&value.to_string())], &ty, &caster).and_then(|given| caster.cast(&given, &ty));
    Ok((name, cast.map_err(|bad| bad.cause).context(|| format!("argument {name}"))?))
}

fn type_of(value: &Json) -> Type {
    match value {
        Json::Bool(_) => Type::Boolean,
        Json::Object(members) if !members.is_empty() => {
            Type::Struct(members.iter().map(|(name, member)| (name.clone(), type_of(member))).collect())
        }
        _ => Type::Varchar,
    }
}

/// The functions that the package calls return nothing else.
fn to_json(value: Value) -> Json {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::List(items) => items.into_iter().map(to_json).collect(),
        _ => Json::Null,
    }
}
