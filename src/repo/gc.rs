//! Deleting the files that no version needs.

use super::expire::LONGEST_COMMIT;
use super::format::{CATALOG_FILE, EXPIRED_FILE, INDEX_FILE, is_id, is_lake_file};
use super::history::Survey;
use super::{MANIFEST, Repository};
use crate::error::{Context, Result};
use crate::fault;
use crate::host::Connection;
use crate::storage::Entry;
use crate::time::{micros, now_micros};
use std::collections::HashSet;
use std::time::Duration;

impl Repository {
    /// Returns what it deleted, or would.
    pub fn gc(&self, connection: &Connection, grace: Duration, dry_run: bool) -> Result<Vec<Entry>> {
        let garbage = self.garbage(connection, grace).context(|| "nothing was deleted")?;
        if !dry_run {
            self.storage.delete(&garbage.iter().map(|entry| entry.key.as_str()).collect::<Vec<_>>())?;
        }
        Ok(garbage)
    }

    fn garbage(&self, connection: &Connection, grace: Duration) -> Result<Vec<Entry>> {
        let now = now_micros();
        self.listed_refs()?;
        // Files first: a version that is committed meanwhile is then either read below, or names no listed file alone.
        let files = self.storage.list(&self.manifest.data_dir)?;
        fault::point("gc.after_listing")?;
        let survey = self.survey()?;
        let mut needed = HashSet::new();
        for version in survey.versions.values() {
            // A version that is marked and still has its catalog may yet be spared.
            if !survey.has(&version.id, EXPIRED_FILE) || survey.has(&version.id, &version.metadata.path) {
                let named = self.fetch(connection, version)?.files;
                needed.extend(named.iter().map(|file| format!("{}{}", self.manifest.data_dir, file.path)));
            }
        }
        let mut garbage = unneeded(&files, &needed, now - micros(grace));
        garbage.extend(abandoned(&survey, now - micros(grace.max(LONGEST_COMMIT))));
        Ok(garbage)
    }
}

/// Leaves alone whatever DuckLake did not name, and any repository inside this one.
fn unneeded(files: &[Entry], needed: &HashSet<String>, before: i64) -> Vec<Entry> {
    let nested: Vec<_> = files.iter().filter_map(|file| file.key.strip_suffix(MANIFEST)).collect();
    let is_ours = |key: &str| is_lake_file(key) && !nested.iter().any(|root| key.starts_with(root));
    files
        .iter()
        .filter(|file| file.modified < before && is_ours(&file.key) && !needed.contains(&file.key))
        .cloned()
        .collect()
}

/// What commits left that were cut off before they wrote `version.json`.
fn abandoned(survey: &Survey, before: i64) -> impl Iterator<Item = Entry> {
    let is_abandoned = move |entry: &&Entry| match entry.key.split('/').collect::<Vec<_>>()[..] {
        [_, id, CATALOG_FILE | INDEX_FILE] => is_id(id) && !survey.versions.contains_key(id) && entry.modified < before,
        _ => false,
    };
    survey.entries.values().filter(is_abandoned).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_old_unnamed_files_of_this_lake_are_garbage() {
        let files = [
            ("data/t/ducklake-garbage.parquet", 1),
            ("data/t/ducklake-named.parquet", 1),
            ("data/t/ducklake-young.parquet", 5),
            ("data/t/mine.parquet", 1),
            ("data/ducklake-x/notes.parquet", 1),
            ("data/inner/fdl.json", 1),
            ("data/inner/data/t/ducklake-theirs.parquet", 1),
        ];
        let files = files.map(|(key, modified)| Entry { key: key.into(), size: 0, modified });
        assert_eq!(unneeded(&files, &HashSet::from([files[1].key.clone()]), 5), files[..1]);
    }
}
