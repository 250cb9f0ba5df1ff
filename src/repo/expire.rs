//! Taking versions out of retention. Their catalogs go; their data files are left to gc.

use super::format::{self, BRANCHES, EXPIRED_FILE, Expiry, Version, version_key};
use super::graph::newest_first;
use super::refs::Refs;
use super::{RefKind, Repository};
use crate::data::Row;
use crate::error::{Context, Result, bail, error};
use crate::host::Connection;
use crate::storage::Condition;
use crate::time::{micros, now_micros};
use crate::{fault, sql};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

/// How long after it began a commit is thought to be still under way.
pub(super) const LONGEST_COMMIT: Duration = Duration::from_secs(24 * 3600);

/// A version stays if either rule keeps it.
pub struct Retention {
    /// How many of the newest versions of each branch stay.
    pub keep: Option<u64>,
    /// Versions made from this time on stay. Microseconds since 1970.
    pub since: Option<i64>,
}

impl Retention {
    /// Reads a time, or a duration before now.
    pub fn parse_since(connection: &Connection, text: &str, time_zone: Option<&str>) -> Result<i64> {
        let text = sql::literal(text);
        // A prepared statement keeps the zone that it was bound in, so each zone gets its own.
        let zone = sql::identifier(time_zone.unwrap_or("none"));
        let query = format!("SELECT epoch_us(try_cast({text} AS TIMESTAMPTZ)) AS {zone}, try_cast({text} AS INTERVAL)");
        let rows = connection.batch_in_time_zone(time_zone, &query)?.rows()?;
        let ago = |row: &Row| row.get::<Duration>(1).map(|duration| now_micros() - micros(duration));
        let since = rows.first().and_then(|row| row.get(0).or_else(|_| ago(row)).ok());
        since.ok_or_else(|| {
            error!(Invalid, "since is {text}: give a time such as '2026-01-31', or a duration such as '30 days'")
        })
    }
}

pub struct Verdict {
    pub version: Version,
    pub expired: bool,
    pub reason: String,
}

impl Repository {
    /// Returns a verdict on each version that had not expired before, newest first.
    pub fn expire(&self, retention: &Retention, dry_run: bool) -> Result<Vec<Verdict>> {
        if retention.keep.is_none() && retention.since.is_none() {
            bail!(Invalid, "say which versions stay: give keep =>, since => or both");
        }
        let survey = self.survey().context(|| "nothing was expired")?;
        let mut spared = spared(&survey.versions, &survey.refs, retention, now_micros());
        let is_marked = |version: &Version| survey.has(&version.id, EXPIRED_FILE);
        // One that is marked and still has files was cut off while it expired.
        let open: Vec<_> = (survey.versions.values().rev())
            .filter(|version| !is_marked(version) || version.parts().any(|part| survey.has(&version.id, &part.path)))
            .collect();
        let pending_letters: Vec<_> =
            open.iter().copied().filter(|version| is_marked(version) || !spared.contains_key(&version.id)).collect();
        let refs = if dry_run { survey.refs.clone() } else { self.remove(&pending_letters)? };
        let held = holders(&refs);
        for version in pending_letters {
            spared.remove(&version.id);
            spared.extend(held.get(&version.id).map(|reason| (version.id.clone(), reason.clone())));
        }
        let verdict = |version: &Version| {
            let reason = spared.remove(&version.id);
            Verdict {
                version: version.clone(),
                expired: reason.is_none(),
                reason: reason.unwrap_or("no ref or rule keeps it".into()),
            }
        };
        Ok(open.into_iter().map(verdict).collect())
    }

    /// Expires those of `versions` that no ref holds once they are marked. Returns the refs that it went by.
    fn remove(&self, versions: &[&Version]) -> Result<Refs> {
        let mark = format::to_json(&Expiry { expired_at: now_micros(), reason: "retention" })?;
        fault::point("expire.before_mark")?;
        for version in versions {
            self.storage.put(&version_key(&version.id, EXPIRED_FILE), mark.clone(), &Condition::Absent)?;
        }
        fault::point("expire.after_mark")?;
        let refs = self.listed_refs()?;
        let held = holders(&refs);
        let mut keys = Vec::new();
        for version in versions {
            if held.contains_key(&version.id) {
                keys.push(version_key(&version.id, EXPIRED_FILE));
            } else {
                keys.extend(version.parts().map(|part| version_key(&version.id, &part.path)));
            }
        }
        self.storage.delete(&keys.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(refs)
    }
}

fn holders(refs: &Refs) -> HashMap<String, String> {
    let holder = |(name, id): (&String, &String)| {
        RefKind::of(name).map(|(kind, name)| (id.clone(), format!("the {} {name} holds it", kind.word())))
    };
    refs.iter().filter_map(holder).collect()
}

/// The versions that stay, each with the first reason.
fn spared(
    versions: &BTreeMap<String, Version>,
    refs: &Refs,
    retention: &Retention,
    now: i64,
) -> HashMap<String, String> {
    let mut spared = holders(refs);
    let mut spare = |version: &Version, reason: String| {
        spared.entry(version.id.clone()).or_insert(reason);
    };
    let keep = retention.keep.unwrap_or(0);
    for (branch, head) in refs.iter().filter_map(|(name, id)| Some((name.strip_prefix(BRANCHES)?, id))) {
        for version in newest_first(versions, std::slice::from_ref(head)).into_iter().take(keep as usize) {
            spare(version, format!("it is among the newest {keep} of the branch {branch}"));
        }
    }
    // The stored time is cut to whole seconds.
    let since = retention.since.map(|since| since - since.rem_euclid(1_000_000));
    for version in versions.values().filter(|version| since.is_some_and(|since| version.created_at >= since)) {
        spare(version, "it was made since the time given".into());
    }
    let mut recent: Vec<_> =
        versions.values().filter(|version| now - version.created_at < micros(LONGEST_COMMIT)).collect();
    recent.sort_by_key(|version| version.seq);
    let mut landing = HashSet::new();
    for version in recent {
        let parent = version.parents.first();
        let fits_a_branch = match &version.lakefront {
            Some(target) => refs.get(&format!("{BRANCHES}{}", target.branch)) == target.replaces.as_ref(),
            None => refs.is_empty() || refs.iter().any(|(name, id)| name.starts_with(BRANCHES) && Some(id) == parent),
        };
        // Its parent may have landed since the refs were read.
        if fits_a_branch || parent.is_some_and(|parent| landing.contains(parent)) {
            landing.insert(&version.id);
            spare(version, "its commit may still be under way".into());
        }
    }
    spared
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::format::Target;

    const DAY: i64 = 86_400_000_000;

    /// a ← b ← c ← d ← e on main, one a day, and x, which lost the race against c.
    fn spared_ids(refs: &[(&str, &str)], keep: Option<u64>, since: Option<i64>, now: i64) -> String {
        let history = [("a", "", 1), ("b", "a", 2), ("c", "b", 3), ("x", "b", 3), ("d", "c", 4), ("e", "d", 5)];
        let versions = history.map(|(id, parent, seq)| {
            let parent = (!parent.is_empty()).then(|| parent.to_owned());
            let lakefront = Some(Target { branch: "main".into(), replaces: parent.clone() });
            let (parents, created_at) = (parent.into_iter().collect(), seq as i64 * DAY);
            (id.to_owned(), Version { id: id.into(), seq, parents, created_at, lakefront, ..Version::default() })
        });
        let refs = refs.iter().map(|(name, id)| (format!("refs/{name}"), (*id).to_owned())).collect();
        let mut ids: Vec<_> = spared(&versions.into(), &refs, &Retention { keep, since }, now).into_keys().collect();
        ids.sort();
        ids.concat()
    }

    #[test]
    fn refs_and_both_rules_spare() {
        assert_eq!(spared_ids(&[("heads/main", "e")], Some(0), None, 9 * DAY), "e");
        assert_eq!(spared_ids(&[("heads/main", "e"), ("tags/t", "b")], Some(2), None, 9 * DAY), "bde");
        assert_eq!(spared_ids(&[("heads/main", "e"), ("heads/old", "b")], Some(2), None, 9 * DAY), "abde");
        assert_eq!(spared_ids(&[("heads/main", "e")], Some(1), Some(3 * DAY + 5), 9 * DAY), "cdex");
        assert_eq!(spared_ids(&[("heads/main", "e")], Some(u64::MAX), None, 9 * DAY), "abcde");
    }

    #[test]
    fn commits_that_can_still_land_are_spared_for_a_day() {
        assert_eq!(spared_ids(&[("heads/main", "c")], Some(1), None, 0), "cde");
        assert_eq!(spared_ids(&[("heads/main", "c")], Some(1), None, 9 * DAY), "c");
    }
}
