//! SQL on the catalog's own tables, in the dialect that Postgres and DuckDB share. `{name}` stands for such a table.
//!
//! Postgres runs it itself: that is one round trip, and DuckDB's list of its tables goes stale.

use super::{Catalog, Lake};
use crate::data::{FromValue, Row};
use crate::error::Result;
use crate::host::Connection;
use crate::sql;
use crate::time::retry_conflicts;

impl Lake {
    /// `query` as a table in DuckDB's SQL.
    pub(super) fn catalog_table(&self, query: &str) -> String {
        match self.catalog {
            Catalog::Postgres(_) => self.in_postgres("postgres_query", query),
            _ => format!("({})", self.expand(query)),
        }
    }

    pub fn catalog_rows(&self, connection: &Connection, query: &str) -> Result<Vec<Row>> {
        connection.rows(&format!("FROM {}", self.catalog_table(query)))
    }

    pub fn catalog_value<T: FromValue>(&self, connection: &Connection, query: &str) -> Result<T> {
        connection.value(&format!("FROM {}", self.catalog_table(query)))
    }

    /// Runs statements as one transaction, unless the catalog is not laid out as they assume.
    pub(super) fn change_catalog(&self, connection: &Connection, statements: &str) -> Result<()> {
        self.check_layout(connection, statements)?;
        let statements = match self.catalog {
            Catalog::Postgres(_) => format!("CALL {}", self.in_postgres("postgres_execute", statements)),
            _ => self.expand(statements),
        };
        retry_conflicts(|| {
            let mut was_refused = false;
            let outcome =
                connection.transaction(|| connection.execute(&statements).inspect_err(|_| was_refused = true));
            outcome.map_err(|cause| if was_refused { self.judge_refusal(connection, cause) } else { cause })
        })
    }

    fn in_postgres(&self, function: &str, sql: &str) -> String {
        format!("{function}({}, {})", sql::literal(&self.metadata_catalog), sql::literal(&self.expand(sql)))
    }

    pub(super) fn expand(&self, sql: &str) -> String {
        expand(sql, |table| match self.catalog {
            Catalog::Postgres(_) => self.postgres_table(table),
            _ => self.metadata(table),
        })
    }
}

/// Replaces each `{ducklake_...}` that is outside a string literal.
pub(super) fn expand(sql: &str, table: impl Fn(&str) -> String) -> String {
    let code = |code: &str| {
        let mut parts = code.split("{ducklake_");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |done, part| {
            let (name, rest) = part.split_once('}').unwrap_or((part, ""));
            done + &table(&format!("ducklake_{name}")) + rest
        })
    };
    let parts = sql.split('\'').enumerate().map(|(index, part)| if index % 2 == 0 { code(part) } else { part.into() });
    parts.collect::<Vec<_>>().join("'")
}

/// A moment, in microseconds since 1970, as SQL that needs no time zone.
pub(super) fn timestamp(micros: i64) -> String {
    const YEAR_9999: i64 = 253_370_764_800_000_000;
    let moment = chrono::DateTime::from_timestamp_micros(micros.clamp(0, YEAR_9999)).unwrap_or_default();
    format!("CAST('{}+00' AS TIMESTAMPTZ)", moment.naive_utc())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let expanded = expand("FROM {ducklake_a} WHERE b = 'it''s {ducklake_c}'", |table| format!("m.{table}"));
        assert_eq!(expanded, "FROM m.ducklake_a WHERE b = 'it''s {ducklake_c}'");
    }
}
