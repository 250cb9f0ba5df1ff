//! The lakes in one Postgres database, seen without attaching them.

use super::Lake;
use super::metadata::expand;
use crate::data::{FromValue, row};
use crate::error::{Context, Result};
use crate::host::Connection;
use crate::pg::Session;
use crate::{sql, system_tables};

/// A pattern for the names of what DuckLake and lakefront make in a namespace.
pub const OWN_NAMES: &str = "^(ducklake|lakefront)_";

/// A Postgres schema that holds a DuckLake.
pub struct Namespace<'a> {
    pub postgres: &'a Session,
    pub name: String,
}

impl<'a> Namespace<'a> {
    /// By name, each with whether this role may read it.
    pub fn all(postgres: &'a Session) -> Result<Vec<(Self, bool)>> {
        let query = "
            SELECT nspname::TEXT, has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relname = 'ducklake_metadata' AND relkind = 'r' ORDER BY 1";
        postgres.query(query, &[])?.iter().map(|row| Ok((Self { postgres, name: row.get(0)? }, row.get(1)?))).collect()
    }

    pub fn data_path(&self) -> Result<Option<String>> {
        self.value("SELECT value FROM {ducklake_metadata} WHERE key = 'data_path' AND scope IS NULL")
    }

    /// Without lakefront's own.
    pub fn table_count(&self) -> Result<u64> {
        self.value(&format!(
            "SELECT count(*) FROM {{ducklake_table}} t JOIN {{ducklake_schema}} s USING (schema_id)
             WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL AND schema_name <> '{}'",
            system_tables::SCHEMA
        ))
    }

    /// The last parts of the paths of the files that were added to it from outside its tables' folders.
    pub fn borrowed_files(&self) -> Result<Vec<String>> {
        let query = "SELECT DISTINCT regexp_replace(path, '^.*[/\\\\]', '') FROM {ducklake_data_file}
                     WHERE NOT path_is_relative OR mapping_id IS NOT NULL";
        self.postgres.query(&self.expand(query), &[])?.iter().map(|row| row.get(0)).collect()
    }

    /// Whatever is in the schema, or depends on what is in it, and is neither DuckLake's nor lakefront's.
    pub fn strangers(&self) -> Result<Vec<String>> {
        let query = "
            WITH home AS (SELECT oid FROM pg_namespace WHERE nspname::TEXT = $1),
            ours AS (
                SELECT oid FROM pg_class WHERE relnamespace = (TABLE home) AND relkind IN ('r', 'S')
                AND relname::TEXT = ANY ($2)
            )
            SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
            WHERE refclassid = 'pg_namespace'::REGCLASS AND refobjid = (TABLE home)
              AND classid <> 'pg_default_acl'::REGCLASS
              AND NOT (classid = 'pg_class'::REGCLASS AND objid IN (TABLE ours))
              AND NOT (classid = 'pg_proc'::REGCLASS AND objid IN (SELECT oid FROM pg_proc WHERE proname ~ '^lakefront_append'))
            UNION
            SELECT pg_describe_object(classid, objid, 0) FROM pg_depend d
            WHERE refclassid = 'pg_class'::REGCLASS AND refobjid IN (TABLE ours) AND deptype = 'n'
              AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = d.objid AND conrelid IN (TABLE ours))
            ORDER BY 1";
        let rows = self.postgres.query(query, &row![&self.name, self.own_relations()?].0)?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// Whether this role may drop it.
    pub fn is_owned(&self) -> Result<bool> {
        let query = "SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname::TEXT = $1";
        self.postgres.value(query, &row![&self.name].0)
    }

    /// Differs in a copy, also in one of the same name on another server. A failover or a rename keeps it.
    pub fn identity(&self) -> Result<String> {
        let query =
            "SELECT d.oid || ' ' || c.oid FROM pg_database d, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                     WHERE datname = current_database() AND nspname::TEXT = $1 AND relname = 'ducklake_metadata'";
        self.postgres.value(query, &row![&self.name].0)
    }

    /// The caller has seen that there are no strangers. Postgres's own `public` is only emptied.
    pub fn drop_schema(&self) -> Result<()> {
        if self.name != "public" {
            return self.postgres.script(&format!("DROP SCHEMA {} CASCADE", sql::identifier(&self.name)));
        }
        let tables = "SELECT string_agg('public.' || quote_ident(tablename), ', ') FROM pg_tables
                      WHERE schemaname = 'public' AND tablename ~ $1";
        let tables: String = self.postgres.value(tables, &row![OWN_NAMES].0)?;
        self.postgres.script(&format!("DROP FUNCTION IF EXISTS public.lakefront_append; DROP TABLE {tables}"))
    }

    fn own_relations(&self) -> Result<Vec<String>> {
        let query = "SELECT relname::TEXT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                     WHERE nspname::TEXT = $1 AND relname ~ $2";
        self.postgres.query(query, &row![&self.name, OWN_NAMES].0)?.iter().map(|row| row.get(0)).collect()
    }

    fn value<T: FromValue>(&self, query: &str) -> Result<T> {
        self.postgres.value(&self.expand(query), &[]).context(|| format!("namespace {}", self.name))
    }

    fn expand(&self, query: &str) -> String {
        expand(query, |table| sql::path(&[&self.name, table]))
    }
}

impl Lake {
    /// Every DuckLake that is attached in this database.
    pub fn all(connection: &Connection) -> Result<Vec<Self>> {
        let query = "SELECT database_name FROM duckdb_databases() WHERE type = 'ducklake'
                     AND NOT starts_with(database_name, '__lakefront_')";
        connection.rows(query)?.iter().map(|row| Self::find_of_any_format(connection, &row.get::<String>(0)?)).collect()
    }

    /// Whether both are attachments of one catalog, as far as their spelling shows.
    pub fn is_same(&self, other: &Self) -> bool {
        self.catalog.is_same(&other.catalog) && self.metadata_schema == other.metadata_schema
    }
}
