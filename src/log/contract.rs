//! The real stores against the contract that the simulation's store keeps, and their migrations.

use super::migrations::{MIGRATIONS, Migration};
use super::{Database, PostgresLog, SqliteLog};
use crate::data::row;
use crate::error::{Kind, Result, error};
use crate::pg::{Session, Settings};
use lakefront_core::admission::{Answer, Append, SchemaFence};
use lakefront_core::ids::Lsn;
use lakefront_core::ports::{Guard, LockHolder, LogStore};
use std::sync::Arc;

fn sqlite() -> Result<Database> {
    Database::new(SqliteLog::in_memory("a lake")?)
}

fn postgres() -> Result<Database> {
    let dsn = std::env::var("LAKEFRONT_TEST_POSTGRES").expect("run this by `make test`, which starts Postgres");
    let (session, namespace) =
        (Arc::new(Session::new(Settings::parse(&dsn)?)), format!("n{}", uuid::Uuid::new_v4().simple()));
    session.script(&format!("CREATE SCHEMA {namespace}"))?;
    let log = PostgresLog::new(session, &namespace, "FROM (VALUES (0, 0)) AS first (snapshot_id, schema_version)");
    log.create("a lake")?;
    Database::new(log)
}

fn append(database: &Database) -> Result<Vec<Answer>> {
    let fence = SchemaFence { schema_version: 0, epoch: 0 };
    database
        .append(database.connection(), vec![Append { fence, sequence: None, row_count: 1, weight: 1, bytes: vec![1] }])
}

struct Alone;

impl LockHolder for Alone {
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

fn is_open_elsewhere(_: bool) -> Result<Guard> {
    Err(error!(Unavailable, "it is open elsewhere"))
}

/// As a later release would have them.
fn with(script: &'static str, new_format: Option<i64>) -> Vec<Migration> {
    [MIGRATIONS, &[Migration { script, postgres_script: "", new_format, can_wait: new_format.is_none() }]].concat()
}

const ADD_COLUMN: &str = "ALTER TABLE {p}control ADD COLUMN more BIGINT";

#[test]
fn sqlite_keeps_the_contract() {
    lakefront_sim::contract::check(sqlite).unwrap();
}

#[test]
fn postgres_keeps_the_contract() {
    lakefront_sim::contract::check(postgres).unwrap();
}

#[test]
fn this_release_goes_on_after_a_later_one_has_migrated_within_the_format() {
    for database in [sqlite().unwrap(), postgres().unwrap()] {
        assert!(!database.needs_migration().unwrap());
        append(&database).unwrap();
        database.migrate_by(&with(ADD_COLUMN, None), is_open_elsewhere).unwrap();
        database.run("SELECT more FROM {p}control", row![]).unwrap();
        database.check_format().unwrap();
        assert_eq!(append(&database).unwrap(), [Answer::Written(Lsn(2))]);
    }
}

#[test]
fn a_migration_that_fails_leaves_nothing_behind() {
    let script = "ALTER TABLE {p}control ADD COLUMN more BIGINT; DROP TABLE nowhere";
    for database in [sqlite().unwrap(), postgres().unwrap()] {
        database.migrate_by(&with(script, None), is_open_elsewhere).unwrap();
        database.migrate_by(&with(script, Some(3)), |_| Ok(Box::new(Alone))).unwrap_err();
        database.run("SELECT more FROM {p}control", row![]).unwrap_err();
        assert_eq!(database.0.revision().unwrap(), MIGRATIONS.len());
        assert_eq!(append(&database).unwrap(), [Answer::Written(Lsn(1))]);
    }
}

#[test]
fn a_new_format_waits_for_this_release_to_close_and_then_turns_it_away() {
    for database in [sqlite().unwrap(), postgres().unwrap()] {
        database.migrate_by(&with(ADD_COLUMN, Some(3)), is_open_elsewhere).unwrap_err();
        assert_eq!(append(&database).unwrap(), [Answer::Written(Lsn(1))]);
        database.migrate_by(&with(ADD_COLUMN, Some(3)), |_| Ok(Box::new(Alone))).unwrap();
        assert!(database.check_format().unwrap_err().message.contains("format 3"));
        assert_eq!(database.count(Lsn(0), Lsn(9)).unwrap(), 1);
        assert!(database.control().unwrap_err().message.contains("upgrade"));
    }
}

#[test]
fn a_writer_that_was_cut_off_during_a_change_of_format_is_refused() {
    let database = postgres().unwrap();
    append(&database).unwrap();
    database.migrate_by(&with(ADD_COLUMN, Some(3)), |_| Ok(Box::new(Alone))).unwrap();
    let refusal = append(&database).unwrap_err();
    assert!(refusal.kind != Kind::Unknown && refusal.message.contains("upgrade"), "{refusal}");
    assert_eq!(database.last_used().unwrap(), Lsn(1));
}
