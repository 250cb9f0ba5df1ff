//! `lakefront_help`, from the declarations that register the functions.

use super::Function;
use crate::data::{Type, row};
use crate::host::{Output, Parameter};
use crate::sql;

pub fn functions() -> Vec<Function> {
    let help = Function::new("lakefront_help", |_, _| {
        let describe = |function: Function| {
            let spell = |mark: &'static str| {
                move |(name, parameter): &(&str, Parameter)| match parameter {
                    Parameter::Any => format!("{name} {mark}ANY"),
                    Parameter::Typed(ty) => format!("{name} {mark}{ty}"),
                }
            };
            let arguments = function.arguments.iter().map(spell("")).chain(function.options.iter().map(spell("=> ")));
            let columns = sql::list(function.columns.iter().map(|(name, _)| (*name).to_owned()));
            let columns = Some(columns).filter(|columns| !columns.is_empty());
            row![function.name, sql::list(arguments), columns, function.about, function.example]
        };
        Ok(Output::Rows(super::public().into_iter().map(describe).collect()))
    });
    vec![
        help.about("Lists lakefront's functions.")
            .example("FROM lakefront_help()")
            .returns(&["function", "arguments", "returns", "description", "example"], Type::Varchar),
    ]
}
