//! The files of a repository, and the names that it allows. docs/repository-format.md describes them.

use crate::error::{Result, bail, error};
use crate::sql;
use chrono::{DateTime, SecondsFormat};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const FORMAT: &str = "0.1";
pub const BRANCHES: &str = "refs/heads/";
pub const TAGS: &str = "refs/tags/";
pub const VERSION_FILE: &str = "version.json";
pub const EXPIRED_FILE: &str = "expired.json";
pub const CATALOG_FILE: &str = "metadata.db";
pub const INDEX_FILE: &str = "tables.json";

const MAX_NAME_LENGTH: usize = 128;

/// `fdl.json`.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub fdl: String,
    pub id: String,
    pub data_dir: String,
}

/// `version.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Version {
    pub fdl: String,
    pub id: String,
    pub seq: u64,
    pub parents: Vec<String>,
    /// Microseconds since 1970.
    #[serde(with = "timestamp")]
    pub created_at: i64,
    pub author: Option<Author>,
    pub message: Option<String>,
    #[serde(alias = "catalog")]
    pub metadata: Part,
    pub ducklake: Snapshots,
    pub tables: Option<Part>,
    /// Absent from the versions of other writers.
    pub lakefront: Option<Target>,
}

/// A file beside `version.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Part {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<String>,
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshots {
    pub format: String,
    pub snapshot_id: i64,
    /// The first and last that the version adds to its parent.
    pub snapshots: Option<[i64; 2]>,
}

/// The move of a branch that a version was made for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub branch: String,
    pub replaces: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    #[serde(default)]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
}

/// `expired.json`.
#[derive(Serialize)]
pub struct Expiry {
    #[serde(with = "timestamp")]
    pub expired_at: i64,
    pub reason: &'static str,
}

impl Manifest {
    pub fn check(&self) -> Result<()> {
        let plain = |part: &str| part.bytes().all(is_name_byte) && part.bytes().any(|byte| byte != b'.');
        let folder = self.data_dir.strip_suffix('/').unwrap_or_default();
        if !folder.split('/').all(plain) || matches!(folder.split('/').next(), Some("versions" | "refs" | "assets")) {
            bail!(
                Corrupt,
                "data_dir is {}, and must be a folder of its own such as 'data/'",
                sql::literal(&self.data_dir)
            );
        }
        Ok(())
    }
}

impl Version {
    pub fn check(&self, id: &str) -> Result<()> {
        if self.id != id {
            bail!(Corrupt, "its id is {}, unlike its folder's name", sql::literal(&self.id));
        }
        if let Some(parent) = self.parents.iter().find(|parent| !is_id(parent)) {
            bail!(Corrupt, "its parent {} is not a version id", sql::literal(parent));
        }
        for Part { path, .. } in self.parts() {
            if path.contains('/') || check_name(path).is_err() || [VERSION_FILE, EXPIRED_FILE].contains(&path.as_str())
            {
                bail!(Corrupt, "the path {} is not that of a file of the version's own", sql::literal(path));
            }
        }
        Ok(())
    }

    /// The files that go when it expires.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.metadata).chain(&self.tables)
    }
}

impl Part {
    pub fn of(path: &str, content: &[u8]) -> Self {
        let sha256 = format!("{:x}", Sha256::digest(content));
        Self { path: path.into(), storage: None, bytes: content.len() as u64, sha256 }
    }
}

impl Author {
    /// Reads `Name <address>`, or a name alone.
    pub fn parse(text: &str) -> Self {
        match text.trim().strip_suffix('>').and_then(|text| text.rsplit_once('<')) {
            Some((name, email)) => Self { name: name.trim().into(), email: Some(email.into()) },
            None => Self { name: text.trim().into(), email: None },
        }
    }

    pub fn text(&self) -> String {
        let email = self.email.as_ref().map(|email| format!(" <{email}>"));
        format!("{}{}", self.name, email.unwrap_or_default()).trim().into()
    }
}

pub fn version_key(id: &str, file: &str) -> String {
    format!("versions/{id}/{file}")
}

pub fn is_id(text: &str) -> bool {
    uuid::Uuid::try_parse(text).is_ok_and(|id| id.hyphenated().to_string() == text)
}

/// Whether DuckLake chose this file's name, which is then like no other.
pub fn is_lake_file(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.starts_with("ducklake-") && name.ends_with(".parquet"))
}

/// Refuses what cannot be the name of a branch or tag.
pub fn check_name(name: &str) -> Result<()> {
    let valid =
        |part: &str| part.starts_with(|first: char| first.is_ascii_alphanumeric()) && part.bytes().all(is_name_byte);
    if name.len() > MAX_NAME_LENGTH || !name.split('/').all(valid) {
        bail!(
            Invalid,
            "{} cannot name a branch or tag: use up to {MAX_NAME_LENGTH} of a-z, 0-9, '.', '_', '-' and '/', with a \
             letter or digit at the start of each part",
            sql::literal(name)
        );
    }
    if is_id(name) || name.starts_with("refs/") {
        bail!(
            Invalid,
            "{name} cannot name a branch or tag, since it reads as a version id or a full ref: choose another"
        );
    }
    Ok(())
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-".contains(&byte)
}

pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(value).map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(format!("{text}\n").into_bytes())
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| {
        error!(Corrupt, "it is damaged ({cause}): restore it, as JSON in UTF-8 without a byte order mark")
    })
}

/// Reads a file that states its format. That is checked first, since another format may have other keys.
pub fn from_versioned_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Stated {
        fdl: String,
    }
    let Stated { fdl } = from_json(bytes)?;
    if fdl != FORMAT {
        bail!(
            Invalid,
            "it has format {}, and this lakefront knows only {FORMAT}: upgrade lakefront",
            sql::literal(&fdl)
        );
    }
    from_json(bytes)
}

mod timestamp {
    use super::{DateTime, SecondsFormat};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(micros: &i64, serializer: S) -> Result<S::Ok, S::Error> {
        let time = DateTime::from_timestamp_micros(*micros).unwrap_or_default();
        serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Secs, true))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
        let text = String::deserialize(deserializer)?;
        let time = DateTime::parse_from_rfc3339(&text);
        let time = time.map_err(|_| de::Error::custom(format!("{text:?} is not a time like 2026-01-31T09:00:00Z")))?;
        Ok(time.timestamp_micros())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names() {
        for name in ["main", "v1.0", "team/a_b-c", &"a".repeat(128)] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        let id = uuid::Uuid::now_v7().to_string();
        for name in ["", "Main", "a b", "../a", "a//b", "a/", "-a", "a/.b", "é", "refs/tags/a", &id, &"a".repeat(129)]
        {
            assert!(check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn data_folders() {
        let check = |folder: &str| Manifest { fdl: FORMAT.into(), id: String::new(), data_dir: folder.into() }.check();
        for folder in ["data/", "lake.files/v1/", "_d/"] {
            assert!(check(folder).is_ok(), "{folder}");
        }
        for folder in ["", "/", "data", "/data/", "../", "a/.../", "versions/", "refs/x/", "Data/", "s3://b/"] {
            assert!(check(folder).is_err(), "{folder}");
        }
    }

    #[test]
    fn an_author_reads_back() {
        assert_eq!(Author::parse(" Ada L <ada@example.org>").email.as_deref(), Some("ada@example.org"));
        for text in ["Ada L <ada@example.org>", "Ada", "<ada@example.org>", "a < b"] {
            assert_eq!(Author::parse(text).text(), text);
        }
    }
}
