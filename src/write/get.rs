//! Reads by key. Their keys are given and checked as a write's rows are.

use super::{Write, check};
use crate::data::key_rows::{column_of, split};
use crate::data::{Changes, Op};
use crate::ducklake::Schema;
use crate::error::{Result, error};
use crate::host::{OnDemand, Pool};
use crate::store::{Load, Store};
use lakefront_core::entry::Step;
use std::collections::HashSet;
use std::sync::Arc;

/// `request` has one step, of the verb `Get`. The rows come as upserts, in the order of their keys in it, and each once.
pub fn get(store: &Store, pool: &Arc<Pool>, request: &Write, load: Load) -> Result<Changes> {
    let wanted = |schema: &Schema| {
        if let Some(step) = check::plan(&OnDemand::new(pool, None), schema, request, false)?.pop() {
            return Ok(step.changes);
        }
        let table =
            schema.find(&request.steps.first().ok_or_else(|| error!(Internal, "a read without a step"))?.table)?;
        Ok(Changes::blank(Op::Delete, table, 0))
    };
    let (keys, reading) = store.on_demand(pool, |session| session.get(wanted, load))?;
    let (table, mut seen, mut rows) = (&keys.table, HashSet::new(), Vec::new());
    keys.each_key(&mut |_, key| {
        let found = reading.rows.get(table.id, key).filter(|_| seen.insert(key.to_vec()));
        rows.extend(found.into_iter().flat_map(|found| split(found, table.fields.len())));
        Ok(())
    })?;
    let columns =
        table.fields.iter().enumerate().map(|(at, field)| column_of(&field.ty, rows.iter().map(|cells| cells[at])));
    Ok(Changes::all(Op::Upsert, table.clone(), columns.collect::<Result<_>>()?))
}
