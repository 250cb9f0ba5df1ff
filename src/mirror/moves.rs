//! An update that changes a row's key does not send its unchanged large values. They are taken from the old key's row.

use super::state::Work;
use crate::data::key_rows::{column_of, split};
use crate::data::{Changes, Column, Op, keys};
use crate::ducklake::Doubts;
use crate::error::{Result, error};
use crate::pending::Net;
use arrow::array::UInt32Array;
use lakefront_core::entry::Step;
use std::collections::HashMap;

/// Makes whole rows of the updates at `moves`, each of which follows the delete of its old key. The lake's table must
/// have all earlier changes.
pub fn complete(work: &Work, doubts: &Doubts, mut changes: Changes, moves: &[usize]) -> Result<Changes> {
    let moves = &moves[moves.partition_point(|row| *row < changes.first_kept())..];
    if moves.is_empty() {
        return Ok(changes);
    }
    let deletes = changes.take(&moves.iter().map(|row| *row as u32 - 1).collect::<UInt32Array>())?;
    let mut rows: HashMap<_, _> = keys(&deletes)?.iter().map(|key| (key.data().to_vec(), Default::default())).collect();
    if !changes.truncates() {
        let stored = stored(work, doubts, &deletes)?;
        stored.each_key(&mut |row, key| stored.apply(row, &[]).map(|whole| _ = rows.insert(key.to_vec(), whole)))?;
    }
    let (mut deleted, mut wholes) = (Default::default(), Vec::new());
    changes.each_key(&mut |row, key| {
        let is_move = moves.binary_search(&row).is_ok();
        if is_move {
            wholes.push(changes.apply(row, &std::sync::Arc::clone(&deleted))?);
        }
        if let Some(known) = rows.get_mut(key) {
            let next = if is_move { wholes[wholes.len() - 1].clone() } else { changes.apply(row, known)? };
            deleted = std::mem::replace(known, next);
        }
        Ok(())
    })?;
    let width = changes.columns.len();
    let cells: Option<Vec<_>> = wholes.iter().map(|whole| split(whole, width).pop()).collect();
    let cells = cells.ok_or_else(|| error!(Invalid, "the lake's table lacks a row that the source has updated"))?;
    for position in 0..width {
        let kept = column_of(&changes.columns[position].ty, cells.iter().map(|row| row[position]))?;
        let source = |row| {
            moves.binary_search(&row).ok().filter(|_| !changes.names(row, position)).map_or((0, row), |at| (1, at))
        };
        let sources: Vec<_> = (0..changes.len()).map(source).collect();
        changes.columns[position].values =
            arrow::compute::interleave(&[&changes.columns[position].values, &kept.values], &sources)?;
    }
    let op = |row| if moves.binary_search(&row).is_ok() { Op::Upsert } else { changes.op(row) } as u8;
    let ops = (0..changes.len()).map(op).collect();
    Ok(Changes {
        named: Changes::name_columns(&ops, width, |row, position| changes.names(row, position)),
        ops,
        ..changes
    })
}

/// The rows of these keys, as the open transaction sees them.
fn stored(work: &Work, doubts: &Doubts, deletes: &Changes) -> Result<Changes> {
    let (table, net) = (&deletes.table, Net::of(deletes)?);
    let (path, same_key) = (table.path(work.attachment), net.outline.same_key_despite(doubts));
    let staged = work.connection.stage(net.deletes);
    let found =
        work.connection.query(&format!("FROM {path} AS lake_row SEMI JOIN {staged} AS pending ON {same_key}"))?;
    let columns =
        table.fields.iter().zip(found.columns).map(|(field, column)| Column { ty: field.ty.clone(), ..column });
    Ok(Changes::all(Op::Upsert, table.clone(), columns.collect()))
}
