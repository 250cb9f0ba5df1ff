//! Which of the errors that DuckLake passes on from Postgres are worth another try. They lack their SQLSTATE, and
//! `lc_messages` may have translated them, so only names and SQL keywords in them can be relied on.

use super::publications::ADVICE;
use crate::data::Value;
use crate::ducklake::{Catalog, Lake, sign};
use crate::error::{Error, Kind, Result, error};
use crate::host::Connection;
use crate::sql;
use crate::symptom::Symptom;
use std::sync::atomic::Ordering;

impl Lake {
    /// For the error of a transaction that is known to be rolled back. Makes it a conflict if it may not come again.
    pub(in crate::ducklake) fn judge_refusal(&self, connection: &Connection, cause: Error) -> Error {
        let is_from_postgres = matches!(self.catalog, Catalog::Postgres(_)) && Symptom::FromPostgres.is_in(&cause);
        if !is_from_postgres || cause.kind == Kind::Conflict {
            return cause;
        }
        if Symptom::NoReplicaIdentity.is_in(&cause) {
            return match self.identify_published(connection) {
                Ok(false) => error!(Unavailable, "{ADVICE} ({cause})"),
                Ok(true) | Err(_) => Error { kind: Kind::Conflict, ..cause },
            };
        }
        // A deadlock and a failure to serialise name nothing. In another language they look like any other error, and
        // it is better to repeat one that lasts, up to the usual limit, than to give up on these.
        if self.translates(connection) { Error { kind: Kind::Conflict, ..cause } } else { cause }
    }

    /// Signs the open transaction. DuckLake carries a commit over a rival's only if it finds one of a few English words in
    /// the error, and without that a flush never gets past a busy writer. The error quotes the statements that failed, so
    /// on a server that translates, the snapshot's extra info brings such a word along.
    pub(in crate::ducklake) fn sign_for_retries(
        &self,
        connection: &Connection,
        attachment: &str,
        message: &str,
    ) -> Result<()> {
        let has_failed = matches!(self.catalog, Catalog::Postgres(_)) && self.failed_commits.load(Ordering::SeqCst) > 0;
        if !has_failed || !self.translates(connection) {
            return sign(connection, attachment, message);
        }
        let (attachment, message) = (sql::literal(attachment), sql::literal(message));
        connection.execute(&format!(
            "CALL ducklake_set_commit_message({attachment}, 'lakefront', {message}, extra_info => 'concurrent')"
        ))
    }

    fn translates(&self, connection: &Connection) -> bool {
        let query = "SELECT pg_describe_object(tableoid, oid, 0) FROM pg_language WHERE lanname = 'sql'";
        self.native_value(connection, query).is_ok_and(|words| words != Value::from("language sql"))
    }
}
