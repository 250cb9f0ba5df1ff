//! The rows of a table that differ between two versions.

use super::Repository;
use super::frozen::FrozenTable;
use super::merge::{Alignment, BASE, THEIRS};
use super::pairing::pair_outlines;
use crate::error::{Result, bail, error};
use crate::host::Connection;
use crate::sql;

const CHANGE_TYPE: &str = "change_type";

impl Repository {
    /// Runs `work` on a query for them, which lasts only as long. `table` is its name in either version.
    pub fn with_changes<T>(
        &self,
        connection: &Connection,
        table: &str,
        [old, new]: [&str; 2],
        work: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let path = sql::split_path(table)?;
        let (schema, name) = match &path[..] {
            [name] => ("main", name),
            [schema, name] => (schema.as_str(), name),
            _ => bail!(Invalid, "{table} is no table's name: write 'table' or 'schema.table'"),
        };
        let lakes = [&self.read(connection, old)?, &self.read(connection, new)?];
        let pairs = pair_outlines(&lakes[0].outline, &lakes[1].outline);
        let is_named = |table: Option<&FrozenTable>| {
            table
                .is_some_and(|table| table.schema.eq_ignore_ascii_case(schema) && table.name.eq_ignore_ascii_case(name))
        };
        let found = pairs.iter().find(|(_, new)| is_named(*new)).or(pairs.iter().find(|(old, _)| is_named(*old)));
        let (old, new) = found.ok_or_else(|| {
            error!(Invalid, "neither {old} nor {new} has a table {table}: lakefront_repo_diff lists those that differ")
        })?;
        let alignment = Alignment::of_two(connection, lakes, [*old, *new])?;
        alignment.reading(|| work(&query(&alignment)))
    }
}

/// The rows come in the order of their keys, and the old before the new. Only a key makes a pair of two rows.
fn query(table: &Alignment) -> String {
    let (key, all): (_, Vec<_>) = (table.key(), (0..table.columns.len()).collect());
    let (is_keyed, group) = (!key.is_empty(), if key.is_empty() { &all } else { &key });
    let mut names = vec![CHANGE_TYPE.to_owned()];
    for aligned in &table.columns {
        let mut name = aligned.column.name.clone();
        while names.iter().any(|taken| taken.eq_ignore_ascii_case(&name)) {
            name.push_str("_1");
        }
        names.push(name);
    }
    let cells =
        sql::list(names[1..].iter().enumerate().map(|(at, name)| format!("r.c{at} AS {}", sql::identifier(name))));
    format!(
        "SELECT CASE WHEN is_new AND is_pair THEN 'update_postimage' WHEN is_new THEN 'insert'
                     WHEN is_pair THEN 'update_preimage' ELSE 'delete' END AS {CHANGE_TYPE}, {cells}
         FROM (SELECT *, {is_keyed} AND count(*) OVER same = 2 AND count_if(is_new) OVER same = 1 AS is_pair FROM (
                   SELECT *, {} AS whole
                   FROM (SELECT *, false AS is_new FROM {} UNION ALL SELECT *, true FROM {}) SEMI JOIN {} USING (g)
                   QUALIFY row_number() OVER (PARTITION BY whole, is_new)
                       > if(is_new, count_if(NOT is_new) OVER (PARTITION BY whole), count_if(is_new) OVER (PARTITION BY whole))
               ) WINDOW same AS (PARTITION BY g))
         ORDER BY g ASC, is_new ASC",
        table.identity("r", &all),
        table.rows(BASE, group),
        table.rows(THEIRS, group),
        table.changed([BASE, THEIRS], group, &all),
    )
}
