//! Carries rows from the layout that they were written in to a table's present one, by DuckLake's ids.

use crate::coerce::{BadValue, Caster, Coerced, check_faithful, check_partition, check_type};
use crate::data::{Changes, Column, Field, Op, Table, Type, list_array, struct_array};
use crate::error::{Context, Result, bail};
use crate::host::Connection;
use arrow::array::Array;
use std::ops::Range;
use std::sync::Arc;

/// An error of the kind `Invalid` says that the rows can no longer be applied.
pub fn align(connection: &Connection, changes: Changes, table: &Arc<Table>) -> Result<Changes> {
    let old = &changes.table;
    if old.layout == table.layout {
        return Ok(changes);
    }
    check_same_key(old, table)?;
    let sources: Vec<_> = table.fields.iter().map(|new| old.fields.iter().position(|old| old.id == new.id)).collect();
    // Every process must come to the same values, whatever its own zone. Without ICU there are no zones.
    let caster = Caster {
        time_zone: connection.setting(c"TimeZone").map(|_| "UTC"),
        types_are_sound: true,
        ..Caster::new(connection)
    };
    let is_partial = (0..changes.len()).map(|row| !changes.op(row).is_whole()).collect();
    let column = |(source, new): (&Option<usize>, &Field)| -> Coerced<Column> {
        let Some(source) = *source else {
            return Ok(caster.repeat(new.initial.as_deref(), &new.ty, changes.len())?.blank(&is_partial)?);
        };
        follow(&caster, &changes.columns[source], &old.fields[source], new)
    };
    let columns = sources.iter().zip(&table.fields).map(|pair| column(pair).map_err(|bad| bad.in_column(&pair.1.name)));
    let names = |row, position: usize| sources[position].is_some_and(|source| changes.names(row, source));
    let aligned = Changes {
        table: table.clone(),
        columns: columns.collect::<Result<_>>()?,
        named: Changes::name_columns(&changes.ops, sources.len(), names),
        ..changes.clone()
    };
    for (position, field) in table.fields.iter().enumerate() {
        check_type(&field.ty).context(|| format!("column {}", field.name))?;
        check_values(&caster, &aligned, position, 0..aligned.len()).map_err(|bad| bad.in_column(&field.name))?;
    }
    Ok(aligned)
}

pub(super) fn check_same_key(old: &Table, new: &Table) -> Result<()> {
    if !old.key_fields().map(|field| field.id).eq(new.key_fields().map(|field| field.id)) {
        bail!(Invalid, "the table's key is no longer the one that these rows were written with");
    }
    Ok(())
}

/// Refuses a NULL where none may be, and a value that the lake would not keep as it is. It counts rows from the first of `rows`.
pub fn check_values(caster: &Caster, changes: &Changes, position: usize, rows: Range<usize>) -> Coerced<()> {
    let (field, whole) = (&changes.table.fields[position], &changes.columns[position]);
    let column = if rows.len() == whole.len() { whole } else { &whole.slice(rows.start, rows.len()) };
    let is_key = changes.table.key.contains(&position);
    let nulls = column.values.logical_nulls().filter(|_| is_key || !field.nullable);
    let is_refused = |row: usize| is_key && changes.op(row) != Op::Truncate || changes.names(row, position);
    match nulls.and_then(|nulls| (!nulls.inner()).set_indices().find(|row| is_refused(rows.start + row))) {
        Some(row) if is_key => Err(BadValue::new(row, "it is part of the key, and cannot be NULL or left out")),
        Some(row) => Err(BadValue::new(row, "it is NOT NULL, and needs a value")),
        None if changes.table.partitions.contains(&field.id) => {
            check_faithful(column).and_then(|()| check_partition(caster, &field.name, column))
        }
        None => check_faithful(column),
    }
}

fn follow(caster: &Caster, column: &Column, old: &Field, new: &Field) -> Coerced<Column> {
    let nulls = column.values.nulls().cloned();
    let follow_fields = |fields: Vec<(String, Column)>, len| {
        let field = |new: &Field| match old.children.iter().zip(&fields).find(|(old, _)| old.id == new.id) {
            Some((old, (_, column))) => follow(caster, column, old, new),
            None => caster.repeat(new.initial.as_deref(), &new.ty, len),
        };
        new.children.iter().map(|new| Ok(field(new)?.values)).collect::<Coerced<Vec<_>>>()
    };
    let values = match (&new.ty, column.elements(), &old.children[..], &new.children[..]) {
        (Type::Struct(_), _, [_, ..], _) => struct_array(follow_fields(column.fields(), column.len())?, nulls)?,
        (Type::List(_), Some((offsets, elements)), [old], [new]) => {
            let elements = follow(caster, &elements, old, new).map_err(|bad| bad.in_list(&offsets))?;
            list_array(offsets, elements.values, nulls)?
        }
        (Type::Map(..), Some((offsets, entries)), ..) => {
            let fields = follow_fields(entries.fields(), entries.len()).map_err(|bad| bad.in_list(&offsets))?;
            list_array(offsets, struct_array(fields, None)?, nulls)?
        }
        _ => return caster.cast(column, &new.ty),
    };
    Ok(Column { ty: new.ty.clone(), values })
}
