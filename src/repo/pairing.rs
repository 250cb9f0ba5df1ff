//! Which tables and columns of two versions are the same ones.

use super::frozen::{FrozenColumn, FrozenTable, Outline};

/// One of an old list and one of a new list. At least one is there.
pub type Pair<'a, T> = (Option<&'a T>, Option<&'a T>);

/// Whether one has come from the other, or both from a third, by anything but being replaced whole.
pub fn are_related(left: &FrozenTable, right: &FrozenTable) -> bool {
    left.uuid == right.uuid
        || left.columns.iter().any(|left| right.columns.iter().any(|right| is_same_column(left, right)))
}

pub fn is_same_column(left: &FrozenColumn, right: &FrozenColumn) -> bool {
    !left.origins.is_disjoint(&right.origins)
}

/// A table that was replaced whole is still the one of that name to its readers.
pub fn pair_tables<'a>(old: &[&'a FrozenTable], new: &[&'a FrozenTable]) -> Vec<Pair<'a, FrozenTable>> {
    let has_same_name = |old: &FrozenTable, new: &FrozenTable| {
        old.schema.eq_ignore_ascii_case(&new.schema) && old.name.eq_ignore_ascii_case(&new.name)
    };
    pair(old, new, &[&|old, new| old.uuid == new.uuid, &are_related, &has_same_name])
}

pub fn pair_outlines<'a>(old: &'a Outline, new: &'a Outline) -> Vec<Pair<'a, FrozenTable>> {
    pair_tables(&old.users_tables().collect::<Vec<_>>(), &new.users_tables().collect::<Vec<_>>())
}

/// In related tables a name says nothing: the column may have been dropped, and another added.
pub fn pair_columns<'a>(
    old: &[&'a FrozenColumn],
    new: &[&'a FrozenColumn],
    by_name: bool,
) -> Vec<Pair<'a, FrozenColumn>> {
    pair(old, new, &[&is_same_column, &|old, new| by_name && old.name.eq_ignore_ascii_case(&new.name)])
}

type Rule<'a, T> = &'a dyn Fn(&T, &T) -> bool;

/// Matches by each rule in turn. The old items that are left come first, and then all new ones in their order.
fn pair<'a, T>(old: &[&'a T], new: &[&'a T], rules: &[Rule<T>]) -> Vec<Pair<'a, T>> {
    let mut unmatched = old.to_vec();
    let mut pairs: Vec<_> = new.iter().map(|new| (None, *new)).collect();
    for matches in rules {
        for (partner, new) in pairs.iter_mut().filter(|(partner, _)| partner.is_none()) {
            *partner = unmatched.iter().position(|old| matches(old, new)).map(|position| unmatched.remove(position));
        }
    }
    let dropped = unmatched.into_iter().map(|old| (Some(old), None));
    dropped.chain(pairs.into_iter().map(|(old, new)| (old, Some(new)))).collect()
}
