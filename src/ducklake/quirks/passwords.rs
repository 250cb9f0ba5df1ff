//! DuckDB shows an attachment's path to every query, in `duckdb_databases()`. So the passwords of a connection string go
//! into a temporary secret, which DuckDB redacts.

use crate::data::{Batch, Type, row};
use crate::error::Result;
use crate::host::Connection;
use crate::pg::Settings;
use crate::sql;
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

/// Returns the string to attach the lake `name` by, and the secret that completes it.
pub fn hide_passwords(connection: &Connection, name: &str, text: &str) -> Result<(String, Option<String>)> {
    let (public, passwords) = Settings::parse(text)?.split_secrets();
    if passwords.0.is_empty() {
        return Ok((text.to_owned(), None));
    }
    let mut fields = default_secret(connection)?;
    fields.extend(passwords.0);
    // By way of a variable, since DuckDB's log of queries has their text.
    let values: Vec<_> = fields.values().map(String::as_str).collect();
    let staged = connection.stage(Batch::from_rows(&[("fields", Type::list(Type::Varchar))], vec![row![values]])?);
    let field = |(keyword, position)| format!("{keyword} getvariable('lakefront_login')[{position}]");
    let secret = secret_name(name);
    let outcome = connection.execute(&format!(
        "SET VARIABLE lakefront_login = (FROM {staged}); CREATE OR REPLACE TEMPORARY SECRET {secret} (TYPE postgres, {})",
        sql::list(fields.keys().zip(1..).map(field))
    ));
    outcome.and(connection.execute("RESET VARIABLE lakefront_login"))?;
    Ok((public.text(), Some(secret)))
}

pub fn drop_secret(connection: &Connection, name: &str) -> Result<()> {
    connection.execute(&format!("DROP TEMPORARY SECRET IF EXISTS {}", secret_name(name)))
}

fn secret_name(lake: &str) -> String {
    format!("__lakefront_login_{:016x}", xxh3_64(lake.as_bytes()))
}

/// The user's unnamed secret completes every connection string, but not one that names a secret of its own.
fn default_secret(connection: &Connection) -> Result<BTreeMap<String, String>> {
    let query = "SELECT secret_string FROM duckdb_secrets() WHERE name = '__default_postgres'";
    let text = connection.value::<Option<String>>(query)?.unwrap_or_default();
    let is_keyword = |name: &str| crate::host::libpq::parse_keywords(&format!("{name}=''")).is_some();
    let fields = text.split(';').filter_map(|field| field.split_once('='));
    let fields = fields.filter(|(name, value)| is_keyword(name) && *value != "redacted");
    Ok(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}
