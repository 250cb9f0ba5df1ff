//! Decides what a whole lake is to be after a merge. It reads, and changes nothing.

use super::sides::{BASE, CONFLICT_COLUMNS, Judge, Named, OURS, THEIRS, trios};
use super::table::{Plan, TableMerge};
use crate::data::{Batch, SYSTEM_SCHEMA, Type};
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::repo::frozen::{Item, ItemName, Outline, PrivateLake, full_name};
use crate::repo::pairing::pair_tables;
use crate::sql;
use std::collections::{BTreeMap, BTreeSet};

pub struct Merged {
    pub outline: Outline,
    /// For the users' tables.
    pub plans: Vec<Plan>,
    /// A table in our lake's scratch space, with the columns [`CONFLICT_COLUMNS`].
    pub conflicts: String,
}

pub fn merge<'a>(connection: &'a Connection, lakes: [&'a PrivateLake<'a>; 3], mut judge: Judge) -> Result<Merged> {
    let outlines = lakes.map(|lake| &lake.outline);
    let mut planned = Vec::new();
    for tables in trios(&outlines.map(|outline| outline.users_tables().collect()), |_, old, new| pair_tables(old, new))
    {
        let names = tables.map(|table| table.map(|table| table.full_name()));
        let subject = [OURS, THEIRS, BASE].iter().find_map(|side| names[*side].clone()).unwrap_or_default();
        judge.subject = Some(subject.clone());
        let plan = TableMerge { connection, lakes, tables }.plan(&mut judge).context(|| format!("table {subject}"))?;
        planned.extend(plan.map(|plan| (Named { sides: names, now: Some(plan.table.full_name()) }, tables, plan)));
    }
    let mut items = items(&mut judge, outlines);
    let view = |(name, item): (&ItemName, &Item)| {
        let named = |item: &Item| Some(full_name(name.schema.as_ref()?, &item.name));
        (
            name.clone(),
            Named { sides: outlines.map(|outline| outline.items.get(name).and_then(named)), now: named(item) },
        )
    };
    let mut views: Vec<_> = items.iter().filter(|(name, _)| name.kind == "view").map(view).collect();
    judge.untangle(
        planned.iter_mut().map(|(named, ..)| named).chain(views.iter_mut().map(|(_, named)| named)).collect(),
        false,
    );
    views.iter().filter(|(_, named)| named.now.is_none()).for_each(|(name, _)| drop(items.remove(name)));
    let mut plans = Vec::new();
    for (named, tables, mut plan) in planned.into_iter().filter(|(named, ..)| named.now.is_some()) {
        if let Some(table) = tables.into_iter().flatten().find(|table| Some(table.full_name()) == named.now) {
            plan.table.name = table.name.clone();
        }
        plans.push(plan);
    }
    let own = outlines[OURS].tables.iter().filter(|table| table.schema == SYSTEM_SCHEMA);
    let tables = own.chain(plans.iter().map(|plan| &plan.table)).cloned().collect();
    let mut outline = Outline { tables, items, ..Outline::default() };
    add_schemas(&mut outline, outlines);

    let conflicts = lakes[OURS].scratch_table();
    let staged =
        connection.stage(Batch::from_rows(&CONFLICT_COLUMNS.map(|name| (name, Type::Varchar)), judge.conflicts)?);
    connection.execute(&format!(
        "CREATE TABLE {conflicts} AS SELECT {} FROM {staged}",
        sql::list(CONFLICT_COLUMNS.map(sql::identifier))
    ))?;
    for query in plans.iter().filter_map(|plan| plan.conflicts.as_ref()) {
        connection.execute(&format!("INSERT INTO {conflicts} {query}"))?;
    }
    Ok(Merged { outline, plans, conflicts })
}

/// Views, macros and options merge by name, each as a whole.
fn items(judge: &mut Judge, outlines: [&Outline; 3]) -> BTreeMap<ItemName, Item> {
    let names: BTreeSet<_> = outlines.iter().flat_map(|outline| outline.items.keys()).collect();
    let merged = |name: &ItemName| {
        let items = outlines.map(|outline| outline.items.get(name));
        judge.subject = items.iter().flatten().next().and_then(|item| name.full_name(item));
        let what = (name.kind.trim_start_matches("table_"), (name.kind == "option").then_some(name.name.as_str()));
        let values = items.map(|item| Some(item.map(|item| (&item.name, &item.definition))));
        let side = judge.choose(what, values, |side| items[side].map(|item| item.definition.text()));
        // Checkout sets it, so it is missing only before the first version.
        let chosen = items[side].or(items[OURS].filter(|_| name.name == "hive_file_pattern"));
        Some((name.clone(), chosen?.clone()))
    };
    names.into_iter().filter_map(merged).collect()
}

/// A schema that one side has dropped stays if the other has put something in it.
fn add_schemas(merged: &mut Outline, outlines: [&Outline; 3]) {
    for (name, schema) in outlines[THEIRS].schemas.iter().chain(&outlines[OURS].schemas) {
        let [base, ours, theirs] = outlines.map(|outline| outline.schemas.contains_key(name));
        let is_used = merged.tables.iter().any(|table| table.schema.eq_ignore_ascii_case(name))
            || merged.items.keys().any(|item| item.kind != "option" && item.schema.as_ref() == Some(name));
        if is_used || if ours == base && name != SYSTEM_SCHEMA { theirs } else { ours } {
            merged.schemas.insert(name.clone(), schema.clone());
        }
    }
    merged.items.retain(|item, _| item.schema.as_ref().is_none_or(|schema| merged.schemas.contains_key(schema)));
}
