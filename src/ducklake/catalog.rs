//! Where a lake's catalog is.

use crate::error::{Context, Result, bail};
use crate::{disk, pg, sql};
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq, Eq)]
pub enum Catalog {
    /// The paths are absolute and free of links, so every process finds the same files beside them.
    DuckDb(PathBuf),
    Sqlite(PathBuf),
    /// A connection string.
    Postgres(String),
    /// One that DuckLake can use and that has no place for a WAL, by its kind.
    Other(String),
}

impl Catalog {
    /// Reads the option `catalog`.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.strip_prefix("ducklake:").unwrap_or(text);
        let (kind, _) = text.split_once(':').filter(|(kind, _)| is_prefix(kind)).unwrap_or(("duckdb", ""));
        if kind == "duckdb" && ["dbname=", "host=", "password="].iter().any(|keyword| text.contains(keyword)) {
            bail!(Invalid, "put 'postgres:' in front of a Postgres connection string");
        }
        Self::of_kind(kind, text)
    }

    pub(super) fn of_kind(kind: &str, text: &str) -> Result<Self> {
        let place = text.split_once(':').filter(|(kind, rest)| is_prefix(kind) && !rest.starts_with("//"));
        let place = place.map_or(text, |(_, rest)| rest);
        let is_file = !place.is_empty() && !place.starts_with(":memory:") && !place.contains("://");
        Ok(match kind.to_lowercase().as_str() {
            "duckdb" if is_file => Self::DuckDb(resolve(place)?),
            "sqlite" | "sqlite3" if is_file => Self::Sqlite(resolve(place)?),
            "postgres" | "postgresql" => {
                pg::remember_password(place);
                Self::Postgres(place.to_owned())
            }
            other => Self::Other(other.to_owned()),
        })
    }

    pub fn kind(&self) -> &str {
        match self {
            Self::DuckDb(_) => "duckdb",
            Self::Sqlite(_) => "sqlite",
            Self::Postgres(_) => "postgres",
            Self::Other(kind) => kind,
        }
    }

    /// As far as their spelling shows. A password is no part of the place.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let place = |text| pg::Settings::parse(text).ok().map(|settings| settings.split_secrets().0);
        self == other
            || matches!((self, other), (Self::Postgres(a), Self::Postgres(b)) if place(a).is_some() && place(a) == place(b))
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::DuckDb(file) | Self::Sqlite(file) => Some(file),
            _ => None,
        }
    }

    /// What follows `ducklake:` in an `ATTACH`.
    pub(super) fn attach_path(&self) -> String {
        match self {
            Self::DuckDb(file) => file.display().to_string(),
            Self::Sqlite(file) => format!("sqlite:{}", file.display()),
            Self::Postgres(text) | Self::Other(text) => format!("postgres:{text}"),
        }
    }
}

/// One letter is a drive.
fn is_prefix(text: &str) -> bool {
    text.len() > 1 && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

fn resolve(file: &str) -> Result<PathBuf> {
    disk::resolve(Path::new(file)).context(|| format!("the catalog {}", sql::literal(file)))
}

pub fn check_namespace(name: &str) -> Result<()> {
    let is_word = name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'));
    let starts_well = name.starts_with(|letter: char| !letter.is_ascii_digit()) && !name.starts_with("pg_");
    if !is_word || !starts_well || name.len() > 63 {
        bail!(
            Invalid,
            "the namespace {} is not allowed: use up to 63 of a-z, 0-9 and _, not starting with a digit or pg_",
            sql::literal(name)
        );
    }
    if name == "information_schema" {
        bail!(Invalid, "the namespace '{name}' is not allowed, since it is Postgres's own: choose another");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_connection_string_is_no_file_name() {
        assert!(Catalog::parse("user=me password=hunter2").is_err_and(|cause| !cause.message.contains("hunter2")));
    }

    #[test]
    fn each_spelling_finds_its_kind() {
        let kind = |text| Catalog::parse(text).unwrap().kind().to_owned();
        assert_eq!(["a.ducklake", "ducklake:duckdb:a", "./a:b"].map(kind), ["duckdb"; 3]);
        assert_eq!(["sqlite:a", "ducklake:sqlite:a"].map(kind), ["sqlite"; 2]);
        for text in ["postgresql://h/d", "postgres:postgresql://h/d", "ducklake:postgresql://h/d"] {
            assert!(Catalog::parse(text).unwrap() == Catalog::Postgres("postgresql://h/d".into()));
        }
        for text in ["mysql:db=a", ":memory:", "s3://b/a.ducklake", ""] {
            assert!(matches!(Catalog::parse(text).unwrap(), Catalog::Other(_)), "{text}");
        }
    }
}
