//! What other programs' errors mean. DuckDB, DuckLake and the catalogs behind it give little but text, and this is the only
//! file that reads it. When one of them rewords a message, look here.

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// A transaction was rolled back because of a rival.
    Conflict,
    /// DuckLake's commit has failed, at any step.
    CommitFailed,
    /// It has failed before it asked the catalog to commit.
    CommitRefused,
    /// DuckLake passes on an error from Postgres.
    FromPostgres,
    /// Postgres refuses to change a published table that has no replica identity.
    NoReplicaIdentity,
    /// DuckDB knows no table or schema of that name.
    NoSuchTable,
    /// The error concerns one of the catalog's tables of inlined rows.
    OfInlinedRows,
    /// The catalog holds no lake, and `ATTACH` was told to create none.
    NoSuchLake,
    /// DuckDB has seen that a file is SQLite's, and has handed it the options for a DuckDB file.
    IsSqliteFile,
    IsNoSqliteFile,
    /// `ducklake_set_option` does not know the key.
    UnknownOption,
    /// This ducklake cannot be asked for a format.
    NoFormatOption,
    /// After a fatal error, DuckDB runs no more queries in the database.
    Invalidated,
    /// DuckDB has met `memory_limit`.
    OutOfMemory,
    /// Another attachment has the file, or a query that still sees one.
    FileIsAttached,
    /// Open transactions keep a checkpoint from running.
    CheckpointBlocked,
    /// DuckDB cannot replay a database file's own log.
    ReplayFailed,
    /// DuckDB cannot read a database file.
    DamagedDatabase,
    /// Azure's Data Lake storage has no such folder.
    FolderIsMissing,
    /// A setting keeps DuckDB away from a path.
    Sandboxed,
    /// A request to an object store has failed.
    HttpFailed,
    /// A WebDAV server could not make a folder.
    FolderNotMade,
}

impl Symptom {
    pub fn is_in(self, cause: &Error) -> bool {
        let has = |phrases: &[&str]| phrases.iter().any(|phrase| cause.message.contains(phrase));
        let has_in_any_case = |phrases: &[&str]| {
            let message = cause.message.to_lowercase();
            phrases.iter().any(|phrase| message.contains(phrase))
        };
        match self {
            Self::Conflict => has_in_any_case(&CONFLICTS) || has(&RIVALS_KEYS),
            Self::CommitFailed => has(&["Failed to commit DuckLake transaction"]),
            Self::CommitRefused => {
                has(&["Failed to flush changes into DuckLake", "snapshot changes for conflict resolution"])
            }
            Self::FromPostgres => has(&["Failed to execute"]),
            Self::NoReplicaIdentity => has(&["REPLICA IDENTITY"]),
            Self::NoSuchTable => cause.message.starts_with("Catalog Error"),
            Self::OfInlinedRows => has(&["inlined"]),
            Self::NoSuchLake => has(&["creating a new DuckLake is explicitly disabled"]),
            Self::IsSqliteFile => has(&["for SQLite Attach"]),
            Self::IsNoSqliteFile => has(&["is not a database"]),
            Self::UnknownOption => has(&["Unsupported option"]),
            Self::NoFormatOption => has_in_any_case(&["unsupported option ducklake_version"]),
            Self::Invalidated => has(&["has been invalidated"]),
            Self::OutOfMemory => cause.message.starts_with("Out of Memory Error"),
            Self::FileIsAttached => has(&["Unique file handle conflict"]),
            Self::CheckpointBlocked => has(&["Cannot CHECKPOINT"]),
            Self::ReplayFailed => has(&["Failure while replaying WAL"]),
            Self::DamagedDatabase => has(&DAMAGE) || Self::ReplayFailed.is_in(cause) || Self::Invalidated.is_in(cause),
            Self::FolderIsMissing => has(&["path does not exist"]),
            Self::Sandboxed => cause.message.starts_with("Permission Error"),
            Self::HttpFailed => has(&["HTTP"]),
            Self::FolderNotMade => has(&["performing MKCOL"]),
        }
    }
}

const CONFLICTS: [&str; 8] = [
    "transaction conflict",
    "database is locked",
    "could not serialize",
    "deadlock detected",
    "duplicate key",
    "unique constraint",
    "conflict on ",
    "write-write conflict",
];

/// Postgres may translate its messages, but not the names in them. These constraints fail when a rival has taken the same
/// id, or has made the same table.
const RIVALS_KEYS: [&str; 7] = [
    "ducklake_snapshot_pkey",
    "ducklake_snapshot_changes_pkey",
    "ducklake_data_file_pkey",
    "ducklake_delete_file_pkey",
    "ducklake_schema_pkey",
    "pg_type_typname_nsp_index",
    "pg_class_relname_nsp_index",
];

const DAMAGE: [&str; 4] =
    ["orrupt database file", "not a valid DuckDB database", "Could not read enough bytes", "Serialization Error"];

/// The format of a catalog that ducklake has refused to attach because of it.
pub fn refused_format(cause: &Error) -> Option<&str> {
    ["catalog version is ", "Unsupported ducklake_version "]
        .iter()
        .find_map(|words| cause.message.split_once(words)?.1.trim_start_matches('\'').split([',', '\'', ' ']).next())
}

/// Drops the excerpt of our SQL that DuckDB adds: it means nothing to the user, and may hold part of a secret.
pub fn without_sql(message: &str) -> &str {
    message.split("\n\nLINE ").next().unwrap_or_default().trim()
}

/// DuckDB's error for a cast names the column, which in our query has a name that the user has never seen.
pub fn without_cast_column(message: &str) -> String {
    message.replace(" when casting from source column value", "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::error;

    #[test]
    fn a_lost_reply_on_the_last_retry_is_no_conflict() {
        let text = "Exceeded the maximum retry count of 0. Failed to execute query \"COMMIT\": server closed";
        assert!(!Symptom::Conflict.is_in(&error!(Conflict, "{text}")));
    }
}
