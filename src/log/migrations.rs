//! Changing the log's tables in place. docs/design.md says what a migration may do, and what older releases then see.

use super::Database;
use crate::data::row;
use crate::error::{Context, Kind, Result, bail};
use lakefront_core::ports::Guard;

#[derive(Clone, Copy)]
pub struct Migration {
    /// Statements in the SQL of [`Database`].
    pub script: &'static str,
    /// More statements, for Postgres alone.
    pub postgres_script: &'static str,
    /// Set if older releases cannot work with the result, which then has this format.
    pub new_format: Option<i64>,
    /// Whether this release works without it, so that it can wait for a later open. What an older release appends after
    /// it must then still be valid.
    pub can_wait: bool,
}

/// In order. Add to the end, and never change one that is released. A new log is made by running them all.
pub(super) const MIGRATIONS: &[Migration] = &[
    Migration {
        script: "ALTER TABLE {p}control ADD COLUMN revision BIGINT NOT NULL DEFAULT 0",
        postgres_script: "",
        new_format: None,
        can_wait: true,
    },
    // It allows packed entries. A release that cannot read them may have been cut off from Postgres meanwhile, and does
    // not look at the format again. With the lease, it would keep every flusher out.
    Migration { script: "", postgres_script: "
        DELETE FROM {p}holds WHERE name = 'lease' AND owner NOT LIKE 'reads 2:%';
        ALTER TABLE {p}holds ADD CONSTRAINT flusher_needs_a_newer_lakefront CHECK (name <> 'lease' OR owner LIKE 'reads 2:%');",
        new_format: Some(2), can_wait: true },
    Migration {
        script: "
            CREATE TABLE {p}idempotency (name TEXT PRIMARY KEY, lsn BIGINT, expires_at BIGINT NOT NULL);
            CREATE INDEX lakefront_idempotency_expiry ON {p}idempotency (expires_at)",
        postgres_script: SHARE_IDEMPOTENCY,
        new_format: None,
        can_wait: true,
    },
];

/// The revision from which there is a table of idempotency keys.
pub(super) const WITH_IDEMPOTENCY: usize = 3;

/// The roles that could use the producers' table get the same rights on the new one.
const SHARE_IDEMPOTENCY: &str = "
    SELECT set_config('lakefront.namespace', relnamespace::TEXT, true) FROM pg_class WHERE oid = to_regclass({sequence});
    DO $$ DECLARE
        home OID := current_setting('lakefront.namespace');
        granted RECORD;
    BEGIN
        FOR granted IN SELECT grantee, privilege_type FROM pg_class, aclexplode(relacl)
                       WHERE relnamespace = home AND relname = 'lakefront_producers' LOOP
            EXECUTE format('GRANT %s ON %s.lakefront_idempotency TO %s', granted.privilege_type, home::REGNAMESPACE,
                           CASE WHEN granted.grantee = 0 THEN 'PUBLIC' ELSE granted.grantee::REGROLE::TEXT END);
        END LOOP;
    END $$;";

/// What begins the name of the lease's owner, and so lets it pass the constraint above.
pub const LEASE_OWNER_PREFIX: &str = "reads 2:";

/// The format that tables have after these migrations.
pub(super) fn format_after(migrations: &[Migration]) -> i64 {
    migrations.iter().rev().find_map(|migration| migration.new_format).unwrap_or(1)
}

/// The statements that bring the empty tables of a new log up to date, and give it its control row.
pub(super) fn new_log_script(lake_id: &str) -> String {
    let scripts: String = MIGRATIONS.iter().map(|migration| format!("{};", migration.script)).collect();
    let (format, revision, lake_id) = (format_after(MIGRATIONS), MIGRATIONS.len(), crate::sql::literal(lake_id));
    format!("{scripts} INSERT INTO {{p}}control (format, revision, lake_id) VALUES ({format}, {revision}, {lake_id});")
}

pub(super) fn check_format(format: i64) -> Result<()> {
    let known = format_after(MIGRATIONS);
    if format > known {
        bail!(Invalid, "the WAL has format {format}, from a newer lakefront (this one reads {known}): upgrade");
    }
    Ok(())
}

impl Database {
    pub(super) fn check_format(&self) -> Result<()> {
        check_format(self.format()?)
    }

    pub(super) fn format(&self) -> Result<i64> {
        self.value("SELECT format FROM {p}control", row![])
    }

    /// One that can wait is left to the owner of the tables.
    pub fn needs_migration(&self) -> Result<bool> {
        let missing = MIGRATIONS.get(self.0.revision()?..).unwrap_or_default();
        Ok(missing.iter().any(|migration| !migration.can_wait) || !missing.is_empty() && self.0.is_owner()?)
    }

    /// The caller keeps other migrators out. `exclude_others` fails unless nobody else has the lake open, and its result
    /// keeps it so. It is told whether the migration can wait.
    pub fn migrate(&self, exclude_others: impl FnMut(bool) -> Result<Guard>) -> Result<()> {
        self.migrate_by(MIGRATIONS, exclude_others)
    }

    pub(super) fn migrate_by(
        &self,
        all: &[Migration],
        mut exclude_others: impl FnMut(bool) -> Result<Guard>,
    ) -> Result<()> {
        for (index, migration) in all.iter().enumerate().skip(self.0.revision()?) {
            let can_wait = all[index..].iter().all(|migration| migration.can_wait);
            let (revision, format) = (index + 1, format_after(&all[..=index]));
            let script =
                format!("{}; UPDATE {{p}}control SET revision = {revision}, format = {format};", migration.script);
            let alone = migration.new_format.map(|_| exclude_others(can_wait)).transpose();
            let outcome = alone.and_then(|_alone| self.0.migrate(&all[..=index], &script));
            if outcome.as_ref().is_err_and(|cause| can_wait && cause.kind != Kind::Corrupt) {
                break;
            }
            outcome.context(|| "cannot migrate the WAL's tables")?;
        }
        Ok(())
    }
}
