//! Changes a call's tables until they take its rows: creates them, adds columns and fields, and widens numbers.

mod infer;

use super::events::{self, ENVELOPE, Events};
use super::{Step, Verb, Write, input, json, set_key};
use crate::coerce::Caster;
use crate::data::{Op, Table, Type};
use crate::ducklake::{Doubts, Schema};
use crate::error::{Context, Reason, Result, bail};
use crate::host::Connection;
use crate::store::{Commit, Position, Store};
use crate::time::retry_conflicts;
use crate::{fault, sql};
use arrow::array::AsArray;
use infer::{Fields, Inference, MOST_FIELDS, Values, too_many};
use lakefront_core::ports::{Guard, Lock, Style};
use std::sync::Arc;

/// One step of a call, on its way to a table that takes it.
struct Evolver<'a> {
    store: &'a Store,
    connection: &'a Connection,
    write: &'a Write,
    step: &'a Step,
}

/// What is to be done to a table.
#[derive(Default)]
struct Alteration {
    statements: Vec<String>,
    /// Whether it is safe only for the values that the table holds now.
    rests_on_values: bool,
}

pub fn evolve(store: &Store, connection: &Connection, write: &Write) -> Result<()> {
    store.check_writable()?;
    if write.key.is_some() && write.steps.iter().any(|step| step.verb == Verb::All(Op::Insert)) {
        bail!(Invalid, "an insert could repeat a key: use lakefront_upsert, or give no key");
    }
    let is_written = |step: &&Step| !matches!(step.verb, Verb::Expect | Verb::ExpectAbsent | Verb::All(Op::Truncate));
    let run =
        |step: &Step| Evolver { store, connection, write, step }.run().context(|| format!("table {}", step.table));
    write.steps.iter().filter(is_written).try_for_each(run)
}

/// Whether a step has nothing for a table that is missing, as with Debezium's heartbeats.
pub(super) fn has_no_rows(caster: &Caster, write: &Write, step: &Step) -> bool {
    let Ok(sent) = input::rows(&step.rows, false) else { return false };
    if write.is_debezium && step.verb == Verb::Apply {
        return Events::translate(caster, &sent, None).is_ok_and(|events| events.has_no_rows());
    }
    let is_empty = |text| json::documents(text).is_ok_and(|documents| documents.is_empty());
    let is_blank =
        sent.values.as_string_opt::<i64>().map_or(sent.len() == 0, |texts| texts.iter().flatten().all(is_empty));
    is_blank && step.verb != Verb::All(Op::Truncate)
}

fn find<'a>(schema: &'a Schema, name: &str) -> Result<Option<&'a Arc<Table>>> {
    schema
        .find(name)
        .map(Some)
        .or_else(|cause| if cause.reason == Some(Reason::NoSuchTable) { Ok(None) } else { Err(cause) })
}

fn count_fields(ty: &Type) -> usize {
    match ty {
        Type::Struct(fields) => fields.iter().map(|(_, ty)| 1 + count_fields(ty)).sum(),
        Type::List(inner) | Type::Map(_, inner) => count_fields(inner),
        _ => 0,
    }
}

impl Evolver<'_> {
    fn run(&self) -> Result<()> {
        let Self { store, connection, write, step } = *self;
        // Most often another writer has done it already, or nothing can be done, and neither needs the lock.
        if !self.plan(&store.position(connection)?)?.statements.is_empty() {
            let lock = store.locks().wait_for(Lock::Commit)?;
            retry_conflicts(|| self.alter(&lock, false))?;
        }
        let schema = store.schema(connection)?;
        match (find(&schema, &step.table)?, &write.key) {
            (Some(table), Some(key)) if !table.is_keyed() => {
                set_key(store, connection, &step.table, key, None).map(drop)
            }
            (Some(table), Some(key)) if !write.has_key_of(table) => {
                let own = sql::list(table.key_fields().map(|field| field.name.clone()));
                bail!(
                    Invalid,
                    "its key is ({own}), and the option key says ({}): change it with lakefront_set_key",
                    key.join(", ")
                )
            }
            _ => Ok(()),
        }
    }

    /// `is_alone` says that the table's writers are held off, and that all of its rows are in the lake.
    fn alter(&self, lock: &Guard, is_alone: bool) -> Result<()> {
        let (store, position) = (self.store, &self.store.position(self.connection)?);
        let Alteration { statements, rests_on_values } = self.plan(position)?;
        if let Some(table) = find(&position.schema, &self.step.table)?.filter(|_| rests_on_values && !is_alone) {
            let session = store.session(self.connection);
            return session.without_writers(table.id, lock, || {
                let flushed = session.flush_locked(lock)?;
                if flushed.waiting.contains(&table.id) {
                    flushed.whole()?;
                }
                self.alter(lock, true)
            });
        }
        if statements.is_empty() {
            return Ok(());
        }
        fault::point("evolve.after_plan")?;
        // Through the user's attachment, so that DuckLake also makes the table in which it inlines rows.
        let commit = Commit { lock: Some(lock), style: Style::Inlining, ..Commit::new(position, "evolve a table") };
        store.commit(self.connection, commit, |_| {
            statements.iter().try_for_each(|statement| self.connection.execute(statement))
        })
    }

    fn plan(&self, position: &Position) -> Result<Alteration> {
        let Self { connection, write, step, .. } = *self;
        let table = find(&position.schema, &step.table)?;
        let caster = &Caster { time_zone: write.time_zone.as_deref(), evolves: true, ..Caster::new(connection) };
        let sent = input::rows(&step.rows, write.may_reject)?;
        let events = (write.is_debezium && step.verb == Verb::Apply)
            .then(|| Events::translate(caster, &sent, table.map(|table| &**table)))
            .transpose()?;
        if step.verb == Verb::Apply && table.is_none() && events.is_none() && events::is_envelope(&sent) {
            bail!(Invalid, "{ENVELOPE}");
        }
        // Without a table, a bad event cannot become a dead letter.
        let is_refused = |events: &&Events| !write.may_reject || table.is_none() && events.rows.len() == 0;
        events.as_ref().filter(is_refused).map_or(Ok(()), Events::check)?;
        let (rows, declared) = events.map_or((sent, Vec::new()), |events| (events.rows, events.types));
        let values = match rows.values.as_string_opt::<i64>() {
            None => Values::Typed(rows.clone()),
            Some(texts) if write.may_reject => Values::Json(
                texts
                    .iter()
                    .flatten()
                    .flat_map(json::pieces)
                    .filter(|piece| json::check_depth(piece, 0).is_ok())
                    .collect(),
            ),
            Some(texts) => {
                Values::Json(texts.iter().flatten().map(json::documents).collect::<Result<Vec<_>>>()?.concat())
            }
        };
        let mut given = values.fields();
        given.retain(|(name, _)| step.verb != Verb::Apply || !name.eq_ignore_ascii_case(&write.op_column));

        let known: Fields =
            table.iter().flat_map(|table| &table.fields).map(|field| (field.name.clone(), field.ty.clone())).collect();
        let reserved = self.store.lake().reserved_columns();
        let infer = |widens| Inference { caster, widens, reserved }.fields(&known, &given, &declared, 0);
        let widened = infer(true)?;
        let count = |fields: &Fields| count_fields(&Type::Struct(fields.clone()));
        if count(&widened) > MOST_FIELDS.max(count(&known)) {
            return too_many();
        }
        match table {
            Some(_) if widened == known => Ok(Alteration::default()),
            Some(table) => self.alteration(position, table, &infer(false)?, &widened),
            None if has_no_rows(caster, write, step) => Ok(Alteration::default()),
            None => self.creation(&widened),
        }
    }

    fn creation(&self, fields: &Fields) -> Result<Alteration> {
        let (verb, key) = (self.step.verb, self.write.key.as_deref());
        if fields.is_empty() {
            bail!(Invalid, "there is no such table, and no field has a value yet from which to make a column");
        }
        match (verb, key) {
            (Verb::All(Op::Insert) | Verb::Apply, _) | (_, Some(_)) => {}
            (_, None) => {
                bail!(Invalid, "there is no such table, and {} needs one with a key: pass key => ['id']", verb.name())
            }
        }
        for name in key.unwrap_or_default() {
            match fields.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
                None => {
                    bail!(Invalid, "there is no such table, and no row has a value for {name}, which is to be its key")
                }
                Some((_, ty)) if ty.is_nested() => {
                    bail!(Invalid, "field {name} is a {ty}, which cannot be part of a key")
                }
                Some(_) => {}
            }
        }
        let (lake, mut path) = (&self.store.lake().name, sql::split_path(&self.step.table)?);
        let (name, schema) = (path.pop().unwrap_or_default(), path.pop().unwrap_or("main".into()));
        if schema.eq_ignore_ascii_case(crate::system_tables::SCHEMA)
            || !infer::can_be_named(&name)
            || !infer::can_be_named(&schema)
        {
            bail!(Invalid, "no table of that name can be made");
        }
        let columns = sql::list(fields.iter().map(|(name, ty)| format!("{} {ty}", sql::identifier(name))));
        let statements = vec![
            format!("CREATE SCHEMA IF NOT EXISTS {}", sql::path(&[lake, &schema])),
            format!("CREATE TABLE {} ({columns})", sql::path(&[lake, &schema, &name])),
        ];
        Ok(Alteration { statements, rests_on_values: false })
    }

    /// `extended` has the new columns and fields, and `widened` wider numbers too.
    fn alteration(
        &self,
        position: &Position,
        table: &Table,
        extended: &Fields,
        widened: &Fields,
    ) -> Result<Alteration> {
        let (path, mut alteration) = (table.path(&self.store.lake().name), Alteration::default());
        for (at, ((name, narrow), (_, wide))) in extended.iter().zip(widened).enumerate() {
            let column = sql::identifier(name);
            let Some(field) = table.fields.get(at) else {
                alteration.statements.push(format!("ALTER TABLE {path} ADD COLUMN {column} {wide}"));
                continue;
            };
            let may_round = wide != narrow && has_more_doubles(narrow, wide);
            let keeps_values = || -> Result<bool> {
                let stored = Doubts::of_all(table).source(table, self.store.attachment(), position.snapshot.id);
                let (old, back) =
                    (format!("CAST({column} AS {narrow})"), format!("TRY_CAST(CAST({column} AS {wide}) AS {narrow})"));
                self.connection.value(&format!("SELECT NOT EXISTS (FROM {stored} WHERE {old} IS DISTINCT FROM {back})"))
            };
            // Two keys that differ could become one, or the same number another key.
            let is_safe = if table.key.contains(&at) { *wide != Type::Double } else { !may_round || keeps_values()? };
            let ty = if is_safe { wide } else { narrow };
            if *ty != field.ty {
                alteration.rests_on_values |= may_round && ty == wide;
                alteration.statements.push(format!("ALTER TABLE {path} ALTER COLUMN {column} SET TYPE {ty}"));
            }
        }
        Ok(alteration)
    }
}

/// Whether an exact number anywhere in `narrow` is a `DOUBLE` in `wide`, which has the same shape.
fn has_more_doubles(narrow: &Type, wide: &Type) -> bool {
    match (narrow, wide) {
        (Type::Struct(old), Type::Struct(new)) => {
            old.iter().zip(new).any(|((_, old), (_, new))| has_more_doubles(old, new))
        }
        (Type::List(old), Type::List(new)) | (Type::Map(_, old), Type::Map(_, new)) => has_more_doubles(old, new),
        _ => *wide == Type::Double && !matches!(narrow, Type::Float | Type::Double),
    }
}
