//! Merges the definitions of a table's columns, and reads each side's values as those of the merged column.

use super::sides::{BASE, Judge, Named, OURS, Side, THEIRS, Trio, is, trios};
use super::widths::{keeps_values, widest};
use crate::data::Type;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::ids::ColumnId;
use crate::repo::diff::{default_text, type_text};
use crate::repo::frozen::FrozenColumn;
use crate::repo::pairing::pair_columns;
use crate::sql;

/// A column or a part of one, on all sides.
pub struct Aligned<'a> {
    pub sides: Trio<'a, FrozenColumn>,
    /// As it is after the merge. Its parts count only if `parts` is empty.
    pub column: FrozenColumn,
    pub parts: Vec<Aligned<'a>>,
    /// The type of one side that holds the values of all. Without one, they are compared as text.
    wide: Option<String>,
    /// Whether that type rounds some side's values. It may only if it is the merged one.
    pub rounds: bool,
}

/// In the merged order. It leaves in what one side has dropped. `by_name` is for pairing each side with the base.
pub fn align<'a>(
    connection: &Connection,
    judge: &mut Judge,
    (lists, by_name): ([&'a [FrozenColumn]; 3], [bool; 3]),
    prefix: &str,
) -> Result<Vec<Aligned<'a>>> {
    let lists = lists.map(Vec::from_iter);
    let mut found = trios(&lists, |[from, to], old, new| pair_columns(old, new, from != BASE || by_name[to]));
    found.retain(|[_, ours, theirs]| ours.or(*theirs).is_some());
    let place = |trio: &Trio<FrozenColumn>, side: Side| lists[side].iter().position(|column| is(trio[side], column));
    let order = |trio: &Trio<FrozenColumn>, sides: [Side; 2]| sides.map(|side| place(trio, side).unwrap_or(usize::MAX));
    found.sort_by_key(|trio| order(trio, [THEIRS, OURS]));
    // Their order counts if they have done more than to add columns at the end.
    if found.iter().filter(|trio| trio[THEIRS].is_some()).is_sorted_by_key(|trio| order(trio, [BASE, THEIRS])) {
        found.sort_by_key(|trio| order(trio, [OURS, THEIRS]));
    }
    found
        .into_iter()
        .filter_map(|sides| Aligned::new(connection, judge, (sides, by_name), prefix).transpose())
        .collect()
}

/// Takes out what one side has dropped, unless the other has changed it and wins. `edited` has the names of
/// those whose values that other side needs.
pub fn settle<'a>(
    judge: &mut Judge,
    columns: Vec<Aligned<'a>>,
    edited: &[String],
    prefix: &str,
) -> Result<Vec<Aligned<'a>>> {
    let mut kept = Vec::new();
    for mut aligned in columns {
        let name = format!("{prefix}{}", aligned.column.name);
        if let (Some(keeper), Some(base)) = (aligned.keeper(), aligned.sides[BASE]) {
            let is_changed = edited.contains(&name) || aligned.sides[keeper].is_some_and(|own| !is_alike(base, own));
            let shown = aligned.sides.map(|column| column.map(type_text));
            if !is_changed || judge.conflict("column_dropped", Some(&name), shown) != keeper {
                continue;
            }
        }
        if !aligned.parts.is_empty() {
            aligned.parts = settle(judge, std::mem::take(&mut aligned.parts), edited, &format!("{name}."))?;
        }
        let sides = aligned.sides.map(|column| column.map(|column| column.name.clone()));
        kept.push((Named { sides, now: Some(aligned.column.name.clone()) }, aligned));
    }
    judge.untangle(kept.iter_mut().map(|(named, _)| named).collect(), true);
    let renamed = |(named, aligned): (Named, Aligned<'a>)| {
        Some(Aligned { column: FrozenColumn { name: named.now?, ..aligned.column }, ..aligned })
    };
    let kept: Vec<_> = kept.into_iter().filter_map(renamed).collect();
    if kept.is_empty() {
        bail!(
            Invalid,
            "between them, the two sides have dropped all its columns {prefix}*: drop it, or add one, first"
        );
    }
    Ok(kept)
}

fn is_alike(left: &FrozenColumn, right: &FrozenColumn) -> bool {
    let mut parts = left.parts.iter().zip(&right.parts);
    left.is_like(right) && left.parts.len() == right.parts.len() && parts.all(|(left, right)| is_alike(left, right))
}

/// Whether DuckLake can read our files as these columns. If not, the table is written anew.
pub fn fit_our_files(columns: &[Aligned]) -> bool {
    let fits = |aligned: &Aligned| {
        let is_restored = aligned.keeper() == Some(THEIRS);
        !is_restored && aligned.wide.as_ref() == Some(&aligned.column.ty) && fit_our_files(&aligned.parts)
    };
    // A table's columns are in the order of their ids.
    let id = |aligned: &Aligned| aligned.sides[OURS].map_or(i64::MAX, |column| column.id.0);
    columns.iter().all(fits) && columns.is_sorted_by_key(id)
}

/// Gives ids above `last` to the columns that we lack, or with `are_new` to all.
pub fn number(columns: &mut [Aligned], last: &mut ColumnId, are_new: bool) {
    for aligned in columns {
        match aligned.sides[OURS].filter(|_| !are_new) {
            Some(ours) => (aligned.column.id, aligned.column.birth) = (ours.id, ours.birth.clone()),
            None => renumber(&mut aligned.column, last),
        }
        number(&mut aligned.parts, last, are_new);
    }
}

/// Makes it, and its parts, new columns that have their origin in what they were.
pub fn renumber(column: &mut FrozenColumn, last: &mut ColumnId) {
    last.0 += 1;
    (column.id, column.birth) = (*last, String::new());
    column.parts.iter_mut().for_each(|part| renumber(part, last));
}

impl<'a> Aligned<'a> {
    /// `None` leaves a conflict among ancestors open.
    fn new(
        connection: &Connection,
        judge: &mut Judge,
        (mut sides, by_name): (Trio<'a, FrozenColumn>, [bool; 3]),
        prefix: &str,
    ) -> Result<Option<Self>> {
        let first = sides[OURS].or(sides[THEIRS]).cloned().unwrap_or_default();
        let name = format!("{prefix}{}", first.name);
        if let [None, Some(ours), Some(theirs)] = sides
            && ours.initial != theirs.initial
        {
            // They differ in every older row.
            let winner =
                judge.conflict("column_added", Some(&name), [None, ours.initial.clone(), theirs.initial.clone()]);
            if winner == BASE {
                return Ok(None);
            }
            sides[OURS + THEIRS - winner] = None;
        }
        let first = sides[OURS].or(sides[THEIRS]).unwrap_or(&first);
        let mut choose = |what, text: fn(&FrozenColumn) -> Option<String>| {
            let side = judge
                .choose((what, Some(&name)), sides.map(|column| column.map(text)), |side| sides[side].and_then(text));
            sides[side].unwrap_or(first)
        };
        let typed = choose("column_type", |column| Some(column.ty.clone()));
        let mut column = FrozenColumn {
            name: choose("column_name", |column| Some(column.name.clone())).name.clone(),
            nullable: choose("not_null", |column| Some((!column.nullable).to_string())).nullable,
            default: choose("default", default_text).default.clone(),
            comment: choose("comment", |column| column.comment.clone()).comment.clone(),
            origins: sides.iter().flatten().flat_map(|column| column.origins.iter().cloned()).collect(),
            ..typed.clone()
        };
        let (all, mut parts): (Vec<_>, _) = (sides.into_iter().flatten().collect(), Vec::new());
        let wide = widest(connection, &all)?.filter(|wide| wide.ty == column.ty || keeps_values(wide, &all));
        let (rounds, wide) = (wide.is_some_and(|wide| !keeps_values(wide, &all)), wide.map(|wide| wide.ty.clone()));
        if wide.as_ref() == Some(&column.ty) {
            column.initial = first.initial.clone();
            let lists = sides.map(|column| column.map_or(&[][..], |column| &column.parts));
            // A side that lacks the column has not dropped its parts one by one.
            let lists = if sides[OURS].and(sides[THEIRS]).is_some() { lists } else { one_sided(lists) };
            let by_name = by_name.map(|by_name| by_name || column.ty != "struct");
            parts = align(connection, judge, (lists, by_name), &format!("{name}."))?;
            column.parts.clear();
        }
        Ok(Some(Self { sides, column, parts, wide, rounds }))
    }

    /// The side that still has it, if the other has dropped it.
    pub fn keeper(&self) -> Option<Side> {
        match self.sides {
            [Some(_), Some(_), None] => Some(OURS),
            [Some(_), None, Some(_)] => Some(THEIRS),
            _ => None,
        }
    }

    /// It, and all its parts.
    pub fn tree(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.parts.iter().flat_map(Self::tree)).collect()
    }

    pub fn merged(&self) -> FrozenColumn {
        let mut column = self.column.clone();
        column.parts.extend(self.parts.iter().map(Self::merged));
        column
    }

    /// As [`Aligned::merged`], with types that hold the values of all sides.
    pub fn widened(&self) -> FrozenColumn {
        let ty = self.wide.clone().unwrap_or("varchar".into());
        FrozenColumn { ty, parts: self.parts.iter().map(Self::widened).collect(), ..self.column.clone() }
    }

    /// Makes [`Aligned::merged`] equal to [`Aligned::widened`].
    pub fn widen(&mut self) {
        (self.column.ty, self.column.parts) = (self.widened().ty, Vec::new());
        self.parts.iter_mut().for_each(Self::widen);
    }

    pub fn wide_type(&self) -> Type {
        self.widened().duckdb_type()
    }

    /// Whether a file that all sides have gives the same values on each, as far as their definitions show.
    pub fn reads_alike(&self) -> bool {
        self.wide.is_some() && self.sides.iter().flatten().all(|column| column.initial == self.column.initial)
    }

    /// SQL for `value`, which is as `side` has it, in the wide type. A side that lacks the column has not changed it.
    pub fn read(&self, side: Side, value: &str) -> String {
        let ty = self.wide_type();
        let Some(own) = self.sides[side] else {
            let initial = self.column.initial.as_deref().filter(|_| !ty.is_nested());
            return format!("CAST({} AS {ty})", initial.map_or("NULL".into(), sql::literal));
        };
        let item = &format!("part{}", value.len());
        let field = |part: &Self, whole: &str| {
            let name = part.sides[side].map_or("", |own| &own.name);
            let value = part.read(side, &format!("struct_extract({whole}, {})", sql::literal(name)));
            format!("{} := {value}", sql::identifier(&part.column.name))
        };
        let fields = |whole| format!("struct_pack({})", sql::list(self.parts.iter().map(|part| field(part, whole))));
        let value = match (own.ty.as_str(), &self.parts[..]) {
            _ if self.has_parts_of(side) => value.into(),
            ("list", [element]) => format!("list_transform({value}, lambda {item}: {})", element.read(side, item)),
            ("map", _) => {
                format!("map_from_entries(list_transform(map_entries({value}), lambda {item}: {}))", fields(item))
            }
            _ => format!("CASE WHEN {value} IS NOT NULL THEN {} END", fields(value)),
        };
        self.trimmed(format!("CAST({value} AS {ty})"))
    }

    /// `value` is SQL of the wide type. Numbers that are compared as text lose the zeros that only their type gives them.
    pub fn trimmed(&self, value: String) -> String {
        match self.wide.is_none() && self.sides.iter().flatten().all(|own| own.duckdb_type().is_number()) {
            true => format!(r"regexp_replace({value}, '\.0+$|(\.\d*[1-9])0+$', '\1')"),
            false => value,
        }
    }

    /// Whether a cast will do.
    fn has_parts_of(&self, side: Side) -> bool {
        let own = self.sides[side].map_or(&[][..], |own| &own.parts);
        let is_same = |(part, own): (&Self, &FrozenColumn)| {
            is(part.sides[side], own) && part.column.name == own.name && part.has_parts_of(side)
        };
        self.parts.is_empty() || self.parts.len() == own.len() && self.parts.iter().zip(own).all(is_same)
    }
}

/// Lets a side that has no such list have the base's.
pub fn one_sided(lists: [&[FrozenColumn]; 3]) -> [&[FrozenColumn]; 3] {
    lists.map(|list| if list.is_empty() { lists[BASE] } else { list })
}
