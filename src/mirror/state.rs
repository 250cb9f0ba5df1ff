//! What a mirror stores in the lake: a row of `_lakefront.mirrors`, which changes in the same commits as its tables.

use super::describe::{Description, Names};
use super::{Mirror, Position};
use crate::coerce::escape_placeholders;
use crate::data::{Batch, Table, Type, row};
use crate::ducklake::Schema;
use crate::error::{Result, bail, error};
use crate::host::{Connection, OnDemand};
use crate::ids::TableId;
use crate::store::{self, Commit, Store};
use crate::time::retry_conflicts;
use crate::{sql, system_tables};
use lakefront_core::ports::{Lock, Style};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

const TABLE: &str = "mirrors";
const FORMAT: u64 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Also the name of its publication and of its producer.
    pub slot: String,
    /// How often the lead has been taken.
    pub term: i64,
    /// From where that term's sequences count. It is 0 until there is a slot.
    pub base: Position,
    /// How far the commits that went past the log have come.
    pub position: Position,
    pub life: Life,
    /// By their names in the source, as `schema.table`.
    pub tables: BTreeMap<String, Mirrored>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Life {
    Active,
    Dropping,
    /// It was dropped because its slot was lost. A new mirror of this name may fill its tables again.
    Lost,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mirrored {
    /// Its schema and its name in the source.
    pub source: (String, String),
    pub phase: Phase,
    /// The lake's table, from its first copy on.
    pub id: Option<TableId>,
    /// What the lake's table was last made to match.
    pub description: Option<Description>,
    pub names: Names,
    pub copied_rows: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Copying,
    Following,
    /// With the cause.
    Stopped(String),
}

/// A commit that changes a mirror's state.
#[derive(Clone, Copy, Default)]
pub struct Edit<'a> {
    pub message: &'a str,
    /// Those that it writes rows to.
    pub tables: &'a [TableId],
    /// Whether it runs DDL.
    pub alters: bool,
    /// Whether it must come after the pending writes.
    pub flushes: bool,
    /// Whether its work cannot be done again after a conflict.
    pub is_once: bool,
}

/// The open transaction of an [`Edit`].
pub struct Work<'a> {
    pub store: &'a Store,
    pub connection: &'a Connection,
    pub position: &'a store::Position,
    pub attachment: &'a str,
    /// Another connection, for casts. One that fails would end the transaction.
    pub aside: OnDemand<'a>,
}

impl Mirrored {
    pub fn new(source: (String, String)) -> Self {
        Self { source, phase: Phase::Copying, id: None, description: None, names: Names::new(), copied_rows: 0 }
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.phase, Phase::Stopped(_))
    }

    /// Its schema and its name in the lake.
    pub fn target(&self) -> (&str, &str) {
        (if self.source.0 == "public" { "main" } else { &self.source.0 }, &self.source.1)
    }

    /// As a user would pass it to a function.
    pub fn target_name(&self) -> String {
        let (schema, name) = self.target();
        Table { schema: schema.into(), name: name.into(), ..Table::default() }.to_string()
    }

    pub fn find<'a>(&self, schema: &'a Schema) -> Option<&'a Arc<Table>> {
        schema.get(self.target().0, self.target().1)
    }

    /// The table that it has been copied to.
    pub fn table<'a>(&self, schema: &'a Schema) -> Result<&'a Arc<Table>> {
        let table = self.find(schema).filter(|table| Some(table.id) == self.id);
        table.ok_or_else(|| error!(Invalid, "the lake's table has been dropped, renamed or replaced"))
    }

    /// Refuses a table of that name that has rows which are not the mirror's.
    pub fn check_target(&self, work: &Work) -> Result<()> {
        let Some(table) = self.find(&work.position.schema).filter(|table| Some(table.id) != self.id) else {
            return Ok(());
        };
        if work.connection.value(&format!("SELECT EXISTS (FROM {})", table.path(work.attachment)))? {
            bail!(
                Invalid,
                "the lake's table {table} has rows already, which a copy would replace: empty, drop or rename it"
            );
        }
        Ok(())
    }

    pub fn description(&self) -> Result<&Description> {
        self.description.as_ref().ok_or_else(|| error!(Internal, "a mirrored table is not described"))
    }
}

impl State {
    pub fn new(name: &str) -> Self {
        let letters = name.chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == '_').take(24);
        let slot = format!(
            "lakefront_{}_{:.12}",
            String::from_iter(letters).to_lowercase(),
            uuid::Uuid::new_v4().simple().to_string()
        );
        Self { slot, term: 0, base: 0, position: 0, life: Life::Active, tables: BTreeMap::new() }
    }

    pub fn in_phase<'a>(&'a self, phase: &'a Phase) -> impl Iterator<Item = (&'a String, &'a Mirrored)> {
        self.tables.iter().filter(move |(_, table)| table.phase == *phase)
    }

    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Mirrored)) {
        self.tables.get_mut(name).map(change);
    }
}

/// By name.
pub fn read_all(store: &Store, connection: &Connection, position: &store::Position) -> Result<BTreeMap<String, State>> {
    let Some(table) = position.schema.system_table(TABLE) else { return Ok(BTreeMap::new()) };
    let rows = connection.rows(&format!(
        "SELECT name, format, state FROM {}",
        table.at_snapshot(store.attachment(), position.snapshot.id)
    ))?;
    let read = |row: &crate::data::Row| {
        let (name, format, json): (String, u64, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
        if format > FORMAT {
            bail!(
                Invalid,
                "mirror '{name}' has format {format}, from a newer lakefront (this one reads {FORMAT}): upgrade"
            );
        }
        let state =
            serde_json::from_str(&json).map_err(|cause| error!(Corrupt, "mirror '{name}' is damaged: {cause}"))?;
        Ok((name, state))
    };
    rows.iter().map(read).collect()
}

impl Mirror<'_> {
    pub(super) fn read(&self) -> Result<Option<State>> {
        let connection = self.pool.get()?;
        retry_conflicts(|| Ok(read_all(self.store, &connection, &self.store.position(&connection)?)?.remove(self.name)))
    }

    /// `None` once it is being dropped.
    pub(super) fn read_active(&self) -> Result<Option<State>> {
        Ok(self.read()?.filter(|state| state.life == Life::Active))
    }

    pub(super) fn create_state_table(&self) -> Result<()> {
        let connection = self.pool.get()?;
        let create = |attachment: &str| {
            let table = system_tables::table(attachment, TABLE);
            connection
                .execute(&format!("CREATE TABLE IF NOT EXISTS {table} (name VARCHAR, format BIGINT, state VARCHAR)"))
        };
        match self.store.schema(&connection)?.system_table(TABLE) {
            Some(_) => Ok(()),
            None => self.store.change_system_tables(&connection, "create the table of mirrors", create),
        }
    }

    /// Commits `work` together with what it makes of the state, and returns that.
    pub(super) fn edit(
        &self,
        edit: Edit,
        mut work: impl FnMut(&Work, &mut Option<State>) -> Result<()>,
    ) -> Result<Option<State>> {
        let (store, connection) = (self.store, &*self.pool.get()?);
        let lock = store.locks().wait_for(Lock::Commit)?;
        if edit.flushes {
            let flushed = store.session(connection).flush_locked(&lock)?;
            if edit.tables.iter().any(|id| flushed.waiting.contains(id)) {
                flushed.whole()?;
            }
        }
        let mut attempt = || {
            let position = &store.position(connection)?;
            let mut state = read_all(store, connection, position)?.remove(self.name);
            // The lock can be lost while its holder lives. Two commits cannot both rewrite the watermark.
            let (watermark, style) =
                (Some(&position.watermark), if edit.alters { Style::Inlining } else { Style::Files });
            let commit = Commit {
                tables: edit.tables,
                watermark,
                lock: Some(&lock),
                style,
                ..Commit::new(position, edit.message)
            };
            store.commit(connection, commit, |attachment| {
                let aside = OnDemand::new(self.pool, None);
                work(&Work { store, connection, position, attachment, aside }, &mut state)?;
                self.store_state(connection, attachment, state.as_ref())
            })?;
            Ok(state)
        };
        if edit.is_once { attempt() } else { retry_conflicts(attempt) }
    }

    fn store_state(&self, connection: &Connection, attachment: &str, state: Option<&State>) -> Result<()> {
        let table = system_tables::table(attachment, TABLE);
        connection.execute(&format!("DELETE FROM {table} WHERE [name] = [{}]", sql::literal(self.name)))?;
        let Some(state) = state else { return Ok(()) };
        let json = escape_placeholders(serde_json::json!(state).to_string(), "\\u007B");
        let shape = [("name", Type::Varchar), ("format", Type::BigInt), ("state", Type::Varchar)];
        let staged = connection.stage(Batch::from_rows(&shape, vec![row![self.name, FORMAT, json]])?);
        connection.execute(&format!("INSERT INTO {table} FROM {staged}"))
    }
}
