//! Versions as a graph: a merge has several parents.

use super::Repository;
use super::format::{VERSION_FILE, Version};
use crate::error::{Result, bail};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// Reads each version once, and only as far back as a question needs.
pub(super) struct Graph<'a> {
    repository: &'a Repository,
    known: BTreeMap<String, Version>,
}

/// How a version was reached, in a walk from two sides.
const LEFT: u8 = 1;
const RIGHT: u8 = 2;
/// From a common ancestor.
const BELOW: u8 = 4;

impl<'a> Graph<'a> {
    pub fn new(repository: &'a Repository) -> Self {
        Self { repository, known: BTreeMap::new() }
    }

    fn version(&mut self, id: &str) -> Result<&Version> {
        if !self.known.contains_key(id) {
            self.known.insert(id.into(), self.repository.version(id)?);
        }
        Ok(&self.known[id])
    }

    /// `heads` and all their ancestors, in the order of [`newest_first`].
    pub fn history(mut self, heads: &[String]) -> Result<Vec<Version>> {
        let (mut waiting, mut seen) = (heads.to_vec(), HashSet::new());
        while let Some(id) = waiting.pop() {
            let Version { parents, seq, .. } = self.version(&id)?.clone();
            if let Some(first) = parents.first()
                && self.version(first)?.seq.checked_add(1) != Some(seq)
            {
                bail!(Corrupt, "the seq of version {id} does not follow its parent's: restore its {VERSION_FILE}");
            }
            waiting.extend(parents.into_iter().filter(|parent| seen.insert(parent.clone())));
        }
        Ok(newest_first(&self.known, heads).into_iter().cloned().collect())
    }

    /// Whether `id` is one of `heads`, or an ancestor of one.
    pub fn reaches(&mut self, heads: &[String], id: &str) -> Result<bool> {
        Ok(heads.iter().any(|head| head == id) || self.meetings(heads, id)?.iter().any(|found| found == id))
    }

    /// The common ancestors that no other descends from. There are several if two branches have merged each other.
    pub fn common_ancestors(&mut self, left: &[String], right: &str) -> Result<Vec<String>> {
        let (found, mut best) = (self.meetings(left, right)?, Vec::new());
        for id in &found {
            let others: Vec<_> = found.iter().filter(|other| *other != id).cloned().collect();
            if !self.reaches(&others, id)? {
                best.push(id.clone());
            }
        }
        Ok(best)
    }

    /// Walks back from both sides, by the time in the ids, until all that is left lies below where they have met. A
    /// wrong clock can only make the walk longer, and add older ancestors to the result.
    fn meetings(&mut self, left: &[String], right: &str) -> Result<Vec<String>> {
        let mut marks: HashMap<String, u8> = left.iter().map(|id| (id.clone(), LEFT)).collect();
        *marks.entry(right.into()).or_default() |= RIGHT;
        let (mut waiting, mut found): (BTreeSet<_>, _) = (marks.keys().cloned().collect(), Vec::new());
        while !left.is_empty()
            && waiting.iter().any(|id| marks[id] & BELOW == 0)
            && let Some(id) = waiting.pop_last()
        {
            let mut mark = marks[&id];
            if mark == LEFT | RIGHT {
                found.push(id.clone());
                mark |= BELOW;
            }
            for parent in &self.version(&id)?.parents {
                let known = marks.entry(parent.clone()).or_default();
                if *known | mark != *known {
                    *known |= mark;
                    waiting.insert(parent.clone());
                }
            }
        }
        Ok(found)
    }
}

/// `heads` and their ancestors: each before its parents, and otherwise the newest first.
pub(super) fn newest_first<'a>(versions: &'a BTreeMap<String, Version>, heads: &[String]) -> Vec<&'a Version> {
    let parents = |id: &String| versions.get(id).into_iter().flat_map(|version| &version.parents);
    let mut children: HashMap<&String, usize> = heads.iter().map(|id| (id, 0)).collect();
    let mut waiting: Vec<_> = children.keys().copied().collect();
    while let Some(id) = waiting.pop() {
        for parent in parents(id) {
            waiting.extend((!children.contains_key(parent)).then_some(parent));
            *children.entry(parent).or_default() += 1;
        }
    }
    let mut ready: BTreeSet<_> = children.iter().filter(|(_, count)| **count == 0).map(|(id, _)| *id).collect();
    let mut ordered = Vec::new();
    while let Some(id) = ready.pop_last() {
        ordered.extend(versions.get(id));
        for parent in parents(id) {
            if *children.entry(parent).and_modify(|count| *count -= 1).or_default() == 0 {
                ready.insert(parent);
            }
        }
    }
    ordered
}
