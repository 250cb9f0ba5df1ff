//! Carries what was done to a private copy of a working catalog over to the catalog itself, in one transaction.
//!
//! To its clients that looks as if a rival had committed the same snapshots.

use super::freeze::fingerprint;
use super::{Attached, MERGED_KEY, PrivateLake, WorkingCatalog, catalog_tables};
use crate::error::{Result, bail};
use crate::time::{WAIT_LIMIT, retry_conflicts};
use crate::{fault, sql};
use std::path::Path;

impl PrivateLake<'_> {
    /// Keeps the catalog as it is now, for [`PrivateLake::splice`] to compare with.
    pub fn remember(&self) -> Result<()> {
        let catalog = self.catalog();
        let copy =
            |table: String| format!("CREATE TABLE {} AS FROM {};", earlier(catalog, &table), catalog.table(&table));
        catalog.connection.execute(&catalog_tables().map(copy).collect::<String>())
    }

    /// Also records that the working catalog at `file`, which stands on `base`, has merged these versions.
    pub fn splice(&self, file: &Path, base: Option<&str>, merged: &[String]) -> Result<()> {
        let (catalog, connection) = (self.catalog(), self.catalog().connection);
        let options = format!("TYPE sqlite, HIDDEN true, BUSY_TIMEOUT {}", WAIT_LIMIT.as_millis());
        let working = WorkingCatalog(Attached::new(connection, &file.to_string_lossy(), &options)?);
        let mut statements = String::new();
        for table in catalog_tables() {
            statements += &self.catch_up(&working.0, &table)?;
        }
        // DuckLake would go on inlining rows in a store that has the table's former columns.
        let altered = format!(
            "SELECT table_id FROM (FROM {} EXCEPT FROM {})",
            catalog.table("ducklake_schema_versions"),
            earlier(catalog, "ducklake_schema_versions")
        );
        let (stores, options) = (working.0.table("ducklake_inlined_data_tables"), working.0.table("ducklake_metadata"));
        let merged = merged.iter().fold(base.unwrap_or_default().to_owned(), |text, id| format!("{text} {id}"));
        fault::point("merge.before_splice")?;
        retry_conflicts(|| {
            connection.transaction(|| {
                if fingerprint(&working.0)? != self.fingerprint {
                    bail!(Unavailable, "another client has written to it meanwhile: try again");
                }
                connection.execute(&format!(
                    "{statements} DELETE FROM {stores} WHERE table_id IN ({altered});
                     DELETE FROM {options} WHERE key = '{MERGED_KEY}';
                     INSERT INTO {options} (key, value) VALUES ('{MERGED_KEY}', {})",
                    sql::literal(&merged)
                ))?;
                fault::point("merge.before_commit")
            })
        })
    }

    /// Statements that replace the rows of each id for which `table` has changed. The id is its first column.
    fn catch_up(&self, working: &Attached, table: &str) -> Result<String> {
        let (catalog, target) = (self.catalog(), working.table(table));
        let (before, now) = (earlier(catalog, table), catalog.table(table));
        let ids = self.scratch_table();
        catalog.connection.execute(&format!(
            "CREATE TABLE {ids} AS SELECT #1 AS id FROM ((FROM {now} EXCEPT FROM {before}) UNION ALL (FROM {before} EXCEPT FROM {now}))"
        ))?;
        let has_some = |table: &str| format!("EXISTS (FROM {table} AS stored(id) SEMI JOIN {ids} USING (id))");
        let found: Vec<bool> =
            catalog.connection.value(&format!("SELECT [{}, {}]", has_some(&before), has_some(&now)))?;
        let id: String = catalog.connection.value(&format!("SELECT column_name FROM (DESCRIBE {now}) LIMIT 1"))?;
        let is_changed = format!("{} IN (FROM {ids})", sql::identifier(&id));
        let statements = [
            format!("DELETE FROM {target} WHERE {is_changed};"),
            format!("INSERT INTO {target} BY NAME FROM {now} WHERE {is_changed} ORDER BY rowid ASC;"),
        ];
        Ok(statements
            .into_iter()
            .zip(found)
            .filter_map(|(statement, is_needed)| is_needed.then_some(statement))
            .collect())
    }
}

fn earlier(catalog: &Attached, table: &str) -> String {
    catalog.table(&format!("earlier_{table}"))
}
