//! The options of `lakefront_open`.

use crate::ducklake::Catalog;
use crate::error::{Result, bail};
use crate::s3::S3Options;
use crate::system_tables::PathKind;
use std::time::Duration;

/// Expiry under an open writer damages a DuckLake, and stock writers do not say that they are open.
const SHORTEST_RETENTION: Duration = Duration::from_secs(300);

#[derive(Clone, Default, PartialEq)]
pub struct OpenOptions {
    /// `None` adopts the lake that is attached.
    pub catalog: Option<String>,
    pub data_path: Option<String>,
    pub namespace: Option<String>,
    pub inlining_row_limit: Option<u64>,
    pub s3: Option<S3Options>,
    pub wal: Option<String>,
    pub encrypted: bool,
    pub read_only: bool,
    /// These three are stored in the lake. `None` leaves one as it is.
    pub write_path: Option<PathKind>,
    pub retention: Option<Duration>,
    pub wal_retention: Option<Duration>,
    pub tuning: Tuning,
}

/// What holds for this process alone.
#[derive(Clone, Copy, PartialEq)]
pub struct Tuning {
    pub flusher: bool,
    pub flush_interval: Duration,
    /// How far that stretches while flushes are dear. An interval that the user has given does not.
    pub longest_flush_interval: Duration,
    pub flush_rows: u64,
    pub max_pending_bytes: u64,
    pub maintain_interval: Duration,
    /// Half is for rows that were used lately, and half for finding rows in the lake's files.
    pub key_cache_bytes: u64,
    /// For the keys of this process's writes.
    pub idempotency_retention: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            flusher: true,
            flush_interval: Duration::from_secs(5),
            longest_flush_interval: Duration::from_secs(60),
            flush_rows: 100_000,
            max_pending_bytes: 256 << 20,
            maintain_interval: Duration::from_secs(3600),
            key_cache_bytes: 128 << 20,
            idempotency_retention: Duration::from_secs(86_400),
        }
    }
}

impl OpenOptions {
    /// The names of the options that differ. Two spellings of one catalog do not, and `s3` may.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let catalog = |options: &Self| options.catalog.as_deref().map(|text| Catalog::parse(text).ok());
        let (ours, theirs) = (self.tuning, other.tuning);
        let compared = [
            ("catalog", self.catalog == other.catalog || catalog(self) == catalog(other)),
            ("data_path", self.data_path == other.data_path),
            ("namespace", self.namespace == other.namespace),
            ("inlining_row_limit", self.inlining_row_limit == other.inlining_row_limit),
            ("wal", self.wal == other.wal),
            ("encrypted", self.encrypted == other.encrypted),
            ("read_only", self.read_only == other.read_only),
            ("write_path", self.write_path == other.write_path),
            ("retention", self.retention == other.retention),
            ("wal_retention", self.wal_retention == other.wal_retention),
            ("flusher", ours.flusher == theirs.flusher),
            ("flush_interval", ours.flush_interval == theirs.flush_interval),
            ("flush_rows", ours.flush_rows == theirs.flush_rows),
            ("max_pending_bytes", ours.max_pending_bytes == theirs.max_pending_bytes),
            ("maintain_interval", ours.maintain_interval == theirs.maintain_interval),
            ("key_cache_bytes", ours.key_cache_bytes == theirs.key_cache_bytes),
            ("idempotency_retention", ours.idempotency_retention == theirs.idempotency_retention),
        ];
        compared.into_iter().filter(|(_, is_same)| !is_same).map(|(name, _)| name).collect()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.namespace.as_deref().map_or(Ok(()), crate::ducklake::check_namespace)?;
        if self.retention.is_some_and(|retention| retention < SHORTEST_RETENTION) {
            bail!(Invalid, "retention must be at least 5 minutes, since expiry under an open writer damages a lake");
        }
        if self.tuning.flush_rows == 0 || self.tuning.max_pending_bytes == 0 {
            bail!(Invalid, "flush_rows and max_pending_bytes must be at least 1");
        }
        if self.tuning.idempotency_retention.is_zero() {
            bail!(Invalid, "idempotency_retention must be above zero, or no repeat would be known");
        }
        let attaches = self.data_path.is_some() || self.namespace.is_some() || self.inlining_row_limit.is_some();
        if self.catalog.is_none() && (attaches || self.encrypted) {
            bail!(Invalid, "data_path, namespace, inlining_row_limit and encrypted need the option catalog");
        }
        Ok(())
    }
}
