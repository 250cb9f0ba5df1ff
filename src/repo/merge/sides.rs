//! The three sides of a merge, and the rule that chooses among them.

use crate::data::{Row, row};
use crate::repo::pairing::Pair;
use std::collections::HashSet;

/// An index into an array of three.
pub type Side = usize;
/// The common ancestor.
pub const BASE: Side = 0;
/// The working catalog.
pub const OURS: Side = 1;
/// What is brought in.
pub const THEIRS: Side = 2;

pub const CONFLICT_COLUMNS: [&str; 7] = ["table_name", "conflict", "key", "column_name", "base", "ours", "theirs"];

/// One thing, as each side has it.
pub type Trio<'a, T> = [Option<&'a T>; 3];

/// Matches each side's list with the base's, and then what both have added. `pair` is told which sides it is given.
pub fn trios<'a, T>(
    lists: &[Vec<&'a T>; 3],
    pair: impl Fn([Side; 2], &[&'a T], &[&'a T]) -> Vec<Pair<'a, T>>,
) -> Vec<Trio<'a, T>> {
    let pairs = [OURS, THEIRS].map(|side| pair([BASE, side], &lists[BASE], &lists[side]));
    let in_base = |base: &'a T| {
        let partner = |pairs: &Vec<Pair<'a, T>>| pairs.iter().find(|(old, _)| is(*old, base)).and_then(|(_, new)| *new);
        [Some(base), partner(&pairs[0]), partner(&pairs[1])]
    };
    let [ours, theirs] = [&pairs[0], &pairs[1]]
        .map(|pairs| pairs.iter().filter(|(old, _)| old.is_none()).filter_map(|(_, new)| *new).collect::<Vec<_>>());
    let added = pair([OURS, THEIRS], &ours, &theirs).into_iter().map(|(ours, theirs)| [None, ours, theirs]);
    lists[BASE].iter().copied().map(in_base).chain(added).collect()
}

pub fn is<T>(item: Option<&T>, wanted: &T) -> bool {
    item.is_some_and(|item| std::ptr::eq(item, wanted))
}

/// Settles conflicts, and keeps a row for each.
pub struct Judge {
    /// `BASE` is for a merge of ancestors. Their conflicts are left open, so that each side's answer counts as a change.
    pub winner: Side,
    /// In a revert, a column that only they have is one that comes back, and its values are no change to its rows.
    pub reverts: bool,
    /// What the conflicts that are being found are in.
    pub subject: Option<String>,
    pub conflicts: Vec<Row>,
}

impl Judge {
    pub fn new(winner: Side) -> Self {
        Self { winner, reverts: false, subject: None, conflicts: Vec::new() }
    }

    /// Records a conflict, and returns the side that wins it.
    pub fn conflict(&mut self, what: &str, column: Option<&str>, [base, ours, theirs]: [Option<String>; 3]) -> Side {
        self.conflicts.push(row![self.subject.clone(), what, None::<String>, column, base, ours, theirs]);
        self.winner
    }

    /// Says in the last conflict's `key` which rows it is about.
    pub fn explain(&mut self, rows: String) {
        self.conflicts.last_mut().into_iter().for_each(|conflict| conflict.0[2] = rows.as_str().into());
    }

    /// The side whose value to take: the one that has changed it. A side without one has no say.
    pub fn choose<T: PartialEq>(
        &mut self,
        (what, column): (&str, Option<&str>),
        values: [Option<T>; 3],
        shown: impl Fn(Side) -> Option<String>,
    ) -> Side {
        match &values {
            [_, None, None] => BASE,
            [base, ours, theirs] if theirs.is_none() || ours == theirs || ours.is_some() && base == theirs => OURS,
            [base, ours, _] if ours.is_none() || base == ours => THEIRS,
            _ => Some(self.conflict(what, column, [BASE, OURS, THEIRS].map(shown)))
                .filter(|winner| values[*winner].is_some())
                .unwrap_or(OURS),
        }
    }

    /// Where the sides have given one name to two things, each gets its name on the winning side, and goes if it has none.
    pub fn untangle(&mut self, mut named: Vec<&mut Named>, are_columns: bool) {
        loop {
            let mut seen = HashSet::new();
            let taken =
                named.iter().filter_map(|one| one.now.clone()).find(|name| !seen.insert(name.to_ascii_lowercase()));
            let Some(taken) = taken else { return };
            let mut rivals: Vec<_> = named
                .iter_mut()
                .filter(|one| one.now.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&taken)))
                .collect();
            self.subject = if are_columns { self.subject.take() } else { Some(taken.clone()) };
            let shown = [BASE, OURS, THEIRS].map(|side| {
                let names = rivals.iter().map(|one| one.sides[side].clone().unwrap_or("-".into()));
                Some(names.collect::<Vec<_>>().join(" and "))
            });
            let winner = self.conflict("name_taken", are_columns.then_some(&taken), shown);
            if rivals.iter().all(|one| one.now == one.sides[winner]) {
                return;
            }
            rivals.iter_mut().for_each(|one| one.now = one.sides[winner].clone());
        }
    }
}

/// The name of a table, a view or a column, on each side and after the merge.
pub struct Named {
    pub sides: [Option<String>; 3],
    pub now: Option<String>,
}
