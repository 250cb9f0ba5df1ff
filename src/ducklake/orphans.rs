//! Finding the Parquet files under the data path that the catalog does not name.

use super::Lake;
use super::files::full_path;
use crate::error::Result;
use crate::host::Connection;
use crate::sql;
use crate::storage::data_path::file_name;
use crate::storage::listing::Listed;
use std::collections::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

pub struct Orphans {
    /// Those that are old enough.
    pub old: Vec<Listed>,
    /// One that DuckLake wrote, for a table that this lake does not have.
    pub foreign: Option<String>,
    /// One that the catalog may name by another spelling of its path.
    pub doubtful: Option<String>,
}

/// Stands for a path or a name, of which there may be millions. A collision can only spare a file.
fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

impl Lake {
    /// `keep` has the names of files that other lakes use. `most_bytes` is for the listing.
    pub fn orphans(&self, connection: &Connection, cutoff: i64, keep: &[String], most_bytes: u64) -> Result<Orphans> {
        // By its path, the name of each known file until it has been listed.
        let mut known = HashMap::new();
        let both = self.catalog_table(&format!(
            "SELECT full_path FROM ({}) AS named UNION ALL SELECT full_path FROM ({}) AS scheduled",
            self.named_files_sql(),
            self.scheduled_sql(i64::MAX)
        ));
        connection.each_row(&format!("FROM {both} WHERE full_path NOTNULL"), |row| {
            let path: String = row.get(0)?;
            known.insert(hash(&path), Some(hash(file_name(&path))));
            Ok(())
        })?;
        let (mut unknown, keep) = (Vec::new(), keep.iter().map(String::as_str).collect::<HashSet<_>>());
        self.each_file(connection, most_bytes, |file| match known.get_mut(&hash(&file.path)) {
            Some(name) => *name = None,
            None if file.path.ends_with(".parquet") && !keep.contains(file_name(&file.path)) => unknown.push(file),
            None => {}
        })?;
        let (unlisted, folders) = (known.into_values().flatten().collect::<HashSet<_>>(), self.folders(connection)?);
        let first =
            |is: &dyn Fn(&str) -> bool| unknown.iter().map(|file| &file.path).filter(|path| is(path)).min().cloned();
        let foreign = first(&|path| self.table_folder(path).is_some_and(|folder| !folders.contains(folder)));
        let doubtful = first(&|path| unlisted.contains(&hash(file_name(path))));
        unknown.retain(|file| file.modified < cutoff);
        Ok(Orphans { old: unknown, foreign, doubtful })
    }

    /// Of every table that any snapshot has.
    fn folders(&self, connection: &Connection) -> Result<HashSet<String>> {
        let folders = self.catalog_table(&format!(
            "SELECT {} AS folder FROM {{ducklake_table}} AS holder JOIN {{ducklake_schema}} AS parent USING (schema_id)",
            full_path("holder", &full_path("parent", &sql::literal(&self.data_path)))
        ));
        connection.rows(&format!("FROM {folders} WHERE folder NOTNULL"))?.iter().map(|row| row.get(0)).collect()
    }

    /// If DuckLake seems to have written this file for a table. Those lie two folders down, or in `key=value` folders below.
    fn table_folder<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.data_path).filter(|_| file_name(path).starts_with("ducklake-"))?;
        let parts: Vec<_> =
            rest.split_inclusive('/').take_while(|part| part.ends_with('/') && !part.contains('=')).collect();
        (parts.len() >= 2).then(|| &path[..self.data_path.len() + parts.concat().len()])
    }
}
