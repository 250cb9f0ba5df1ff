//! Postgres refuses to update or delete from a published table that has no replica identity, and most of stock
//! DuckLake's tables have none. Under a publication `FOR ALL TABLES`, as change data capture makes them, every commit
//! then fails. So those tables get the whole row as their identity.

use crate::ducklake::Lake;
use crate::ducklake::namespaces::OWN_NAMES;
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::pg::Session;
use crate::sql;

/// An `ALTER TABLE` that waits for a long transaction holds up everybody behind it.
const PATIENCE: &str = "SET LOCAL lock_timeout = '1s'";

impl Lake {
    /// At an open. The log's tables, and all of a lake that is new, are made ready for a later publication too.
    pub fn prepare_for_publications(&self, connection: &Connection, postgres: &Session, is_new: bool) -> Result<()> {
        let tables = format!("{OWNED} AND ({is_new} OR relname ~ '^lakefront_')");
        for row in postgres.query(&self.tables_to_identify(&tables), &[])? {
            // A table that is only busy is seen to later.
            let _ = postgres.script(&identify(&row.get::<String>(0)?));
        }
        let _ = self.follow_publications(connection, postgres);
        // A table of inlined rows may be so new that its owner has yet to see it.
        let stuck = self.tables_to_identify(&format!("NOT {OWNED} AND relname !~ '_[0-9]+$' AND {PUBLISHED}"));
        match postgres.value::<Option<String>>(&format!("SELECT string_agg(name, ', ') FROM ({stuck}) t"), &[])? {
            Some(names) => bail!(Invalid, "{ADVICE}: {names}"),
            None => Ok(()),
        }
    }

    /// A publication can come at any time, and DuckLake adds tables as it goes. The log's connection only looks, since
    /// writes would queue behind its wait for a lock.
    pub fn follow_publications(&self, connection: &Connection, postgres: &Session) -> Result<()> {
        if !postgres.query(&self.tables_to_identify(PUBLISHED), &[])?.is_empty() {
            self.identify_published(connection)?;
        }
        Ok(())
    }

    /// Takes a transaction for each table, so that no deadlock can come of it. Says whether every table is done.
    pub(in crate::ducklake) fn identify_published(&self, connection: &Connection) -> Result<bool> {
        let lacking = |condition: &str| self.catalog_rows(connection, &self.tables_to_identify(condition));
        for row in lacking(&format!("{OWNED} AND {PUBLISHED}"))? {
            let (catalog, statement) = (sql::literal(&self.metadata_catalog), identify(&row.get::<String>(0)?));
            connection.execute(&format!("CALL postgres_execute({catalog}, {})", sql::literal(&statement)))?;
        }
        Ok(lacking(PUBLISHED)?.is_empty())
    }

    fn tables_to_identify(&self, condition: &str) -> String {
        format!(
            "SELECT quote_ident(nspname) || '.' || quote_ident(relname) AS name
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = {} AND relkind = 'r' AND relname ~ '{OWN_NAMES}' AND relreplident = 'd'
               AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary) AND {condition}",
            sql::literal(&self.metadata_schema)
        )
    }
}

const OWNED: &str = "pg_has_role(relowner, 'USAGE')";

/// The first part spares a database without publications the look at its tables.
const PUBLISHED: &str = "
    EXISTS (SELECT FROM pg_publication WHERE pubupdate OR pubdelete) AND c.oid IN (
        SELECT relid FROM pg_publication, pg_get_publication_tables(pubname::TEXT) WHERE pubupdate OR pubdelete)";

pub(in crate::ducklake) const ADVICE: &str = "a publication covers the lake's tables, so their owner has to run \
                      ALTER TABLE ... REPLICA IDENTITY FULL on those without a primary key";

fn identify(table: &str) -> String {
    format!("{PATIENCE}; ALTER TABLE {table} REPLICA IDENTITY FULL")
}
