//! Makes the publications and the lake's tables match what the source has now.

use super::describe::{Attribute, Change, Description};
use super::source::{Source, is_lasting};
use super::state::{Edit, Mirrored, Phase, Work};
use super::term::Term;
use super::{Halt, Led, types};
use crate::coerce::check_text;
use crate::data::{SYSTEM_SCHEMA, Table};
use crate::error::{Result, bail, error};
use crate::{sql, write};
use std::collections::BTreeMap;

/// Returns the descriptions of the tables that are to be copied.
pub fn reshape(term: &mut Term, source: &mut Source) -> Led<BTreeMap<String, Description>> {
    let tables = term.state.tables.clone();
    let tables: Vec<_> = tables.iter().filter(|(_, table)| !table.is_stopped()).collect();
    let (slot, mut described) = (&term.state.slot.clone(), BTreeMap::new());
    let descriptions = source.describe(slot, &tables.iter().map(|(_, table)| &table.source).collect::<Vec<_>>())?;
    for ((name, table), description) in tables.into_iter().zip(descriptions) {
        match published(source, slot, table, description)
            .and_then(|new| follow(term, source, name, table, &new).map(|()| new))
        {
            Ok(new) => drop(described.insert(name.clone(), new)),
            Err(cause) if is_lasting(&cause) => term.set_phase(name, Phase::Stopped(cause.redacted()))?,
            Err(cause) => return Err(Halt::Failed(cause)),
        }
    }
    source.publish_only(slot, &described.values().collect::<Vec<_>>())?;
    described.retain(|name, _| term.state.tables.get(name).is_some_and(|table| table.phase == Phase::Copying));
    Ok(described)
}

fn published(
    source: &mut Source,
    slot: &str,
    table: &Mirrored,
    mut description: Option<Description>,
) -> Result<Description> {
    loop {
        let new = description.ok_or_else(|| error!(Invalid, "the source's table has been dropped or renamed"))?;
        if !new.is_logged {
            bail!(Invalid, "it, or a partition of it, is unlogged or foreign, so the source does not send its changes");
        }
        if !source.publish(slot, &new)? {
            return Ok(new);
        }
        description = source.describe(slot, &[&table.source])?.pop().flatten();
    }
}

/// Alters a table that is followed, or else has it copied again.
fn follow(term: &mut Term, source: &mut Source, name: &str, table: &Mirrored, new: &Description) -> Result<()> {
    if table.phase != Phase::Following {
        return Ok(());
    }
    let old = table.description()?;
    let new = &new.clone().after(old);
    match source.compare(old, new, &table.names)? {
        Change::None => Ok(()),
        Change::Stops(cause) => Err(cause),
        Change::NeedsCopy => term.set_phase(name, Phase::Copying),
        Change::Slight | Change::InPlace => {
            let edit = Edit { message: "alter a mirror's table", alters: true, ..Edit::default() };
            let altered = term.edit(edit, |work, state| {
                check_names(new)?;
                let same = |column: &Attribute| old.column(column.number);
                let statements = alterations(work, table.table(&work.position.schema)?, (old, new), &same, true);
                let statements = statements.ok_or_else(|| error!(Invalid, "the table cannot be altered"))?;
                state.change(name, |table| {
                    table.names.extend(new.names());
                    table.description = Some(new.clone());
                });
                statements.iter().try_for_each(|statement| work.connection.execute(statement))
            });
            match altered {
                Err(cause) if is_lasting(&cause) => term.set_phase(name, Phase::Copying),
                outcome => outcome,
            }
        }
    }
}

/// Makes the lake's table fit for a copy. The rows that it has stay, unless it has to be made anew.
pub fn prepare(term: &mut Term, name: &str, new: &Description) -> Result<()> {
    let (store, table) = (term.mirror.store, term.state.tables[name].clone());
    check_names(new)?;
    let (schema, target) = table.target();
    check_text(format!("{schema} {target}").as_bytes()).map_err(|bad| bad.cause)?;
    if schema.eq_ignore_ascii_case(SYSTEM_SCHEMA) {
        bail!(Invalid, "the lake's schema {SYSTEM_SCHEMA} is lakefront's own");
    }
    let known = table.find(&*store.schema(&*term.mirror.pool.get()?)?).cloned();
    let tables = &Vec::from_iter(known.as_ref().map(|known| known.id));
    let edit =
        Edit { message: "prepare a mirror's table", tables, alters: true, flushes: known.is_some(), ..Edit::default() };
    term.edit(edit, |work, state| {
        table.check_target(work)?;
        let found = table.find(&work.position.schema);
        // The types of a table that the user has made are the user's choice.
        let old = table.description.as_ref().filter(|_| found.map(|found| found.id) == table.id).unwrap_or(new);
        let same = |column: &Attribute| old.columns.iter().find(|was| was.name.eq_ignore_ascii_case(&column.name));
        let altered = found.and_then(|found| alterations(work, found, (old, new), &same, false));
        state.change(name, |table| {
            table.id = found.filter(|_| altered.is_some()).map(|found| found.id);
            (table.description, table.names, table.copied_rows) = (Some(new.clone()), new.names().collect(), 0);
        });
        let path = sql::path(&[work.attachment, schema, target]);
        let chosen = |column: &Attribute| {
            let (found, was) = (found?, same(column)?);
            Some(found.fields[found.position(&was.name)?].ty.clone()).filter(|ty| *ty != old.lake_type(was))
        };
        let columns = new.columns.iter().map(|column| {
            format!("{} {}", sql::identifier(&column.name), chosen(column).unwrap_or_else(|| new.lake_type(column)))
        });
        let created = vec![
            format!("CREATE SCHEMA IF NOT EXISTS {}", sql::path(&[work.attachment, schema])),
            format!("CREATE OR REPLACE TABLE {path} ({})", sql::list(columns)),
        ];
        altered.unwrap_or(created).iter().try_for_each(|statement| work.connection.execute(statement))
    })
}

/// Gives the lake's table the source's key, or none.
pub fn match_key(term: &Term, name: &str) -> Result<()> {
    let (store, connection, table) = (term.mirror.store, &*term.mirror.pool.get()?, &term.state.tables[name]);
    match &table.description()?.key_names()[..] {
        [] => write::drop_key(store, connection, &table.target_name()).map(drop),
        columns => write::set_key(store, connection, &table.target_name(), columns, None).map(drop),
    }
}

fn check_names(description: &Description) -> Result<()> {
    if description.columns.is_empty() {
        bail!(Invalid, "it has no column, which a table of the lake needs");
    }
    let mut names = BTreeMap::new();
    for Attribute { name, .. } in &description.columns {
        check_text(name.as_bytes()).map_err(|bad| bad.cause)?;
        if let Some(other) = names.insert(name.to_ascii_lowercase(), name) {
            bail!(Invalid, "the lake cannot tell the columns {other} and {name} apart: rename one");
        }
    }
    Ok(())
}

/// `same` finds in `old` what a column of `new` was. `None` if no `ALTER` will do.
fn alterations<'a>(
    work: &Work,
    table: &Table,
    (old, new): (&'a Description, &Description),
    same: &dyn Fn(&Attribute) -> Option<&'a Attribute>,
    keeps_rows: bool,
) -> Option<Vec<String>> {
    let mut changes = Vec::new();
    for column in &new.columns {
        let (name, ty) = (sql::identifier(&column.name), new.lake_type(column));
        let Some((was, at)) = same(column).and_then(|was| Some((was, table.position(&was.name)?))) else {
            let default =
                column.missing().filter(|_| keeps_rows).map(|text| format!(" DEFAULT {}", sql::literal(&text)));
            if keeps_rows && same(column).is_some() {
                return None;
            }
            if keeps_rows || table.position(&column.name).is_none() {
                changes.push(format!("ADD COLUMN {name} {ty}{}", default.unwrap_or_default()));
            }
            continue;
        };
        let field = &table.fields[at];
        if was.name != column.name {
            changes.push(format!("RENAME COLUMN {} TO {name}", sql::identifier(&field.name)));
        }
        if old.lake_type(was) != ty && field.ty == old.lake_type(was) {
            changes.push(types::widens(&field.ty, &ty).then(|| format!("ALTER COLUMN {name} SET TYPE {ty}"))?);
        }
    }
    let is_kept = |was: &Attribute| new.columns.iter().filter_map(same).any(|kept| kept.number == was.number);
    for at in old.columns.iter().filter(|was| !is_kept(was)).filter_map(|was| table.position(&was.name)) {
        changes.push(
            (!table.key.contains(&at)).then(|| format!("DROP COLUMN {}", sql::identifier(&table.fields[at].name)))?,
        );
    }
    Some(changes.iter().map(|change| format!("ALTER TABLE {} {change}", table.path(work.attachment))).collect())
}
