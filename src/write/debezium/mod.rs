//! Debezium's JSON events, translated to the flat rows that `apply` takes.

mod event;
mod placeholder;
mod schema;
mod time;
mod value;

use super::json::{self, Json};
use crate::data::{Table, Type};
use crate::error::{Context, Result, bail};
use event::{Event, Members, member};
use schema::Encoding;

/// Each text is a flat JSON object.
pub enum Change {
    Upsert(String),
    Patch(String),
    Delete(String),
    Truncate,
}

/// For the events of one call, in their order.
#[derive(Default)]
pub struct Translator {
    /// The last schema's text, which the next event is likely to repeat, and its columns.
    schema: (String, Vec<(String, Encoding)>),
    types: Vec<(String, Type)>,
    /// Whether the last event was a delete or a tombstone.
    follows_delete: bool,
}

impl Translator {
    /// `table` is `None` if it does not exist yet. An event that is about no row gives no change.
    pub fn changes(&mut self, event: &str, table: Option<&Table>) -> Result<Vec<Change>> {
        let (schema, event) = event::read(event, table)?;
        // An envelope's tombstone has no schema, and one that follows a marked delete has the mark in its own.
        let is_unmarked = |schema: Json| !schema.contains("\"__deleted\"") && !schema.contains("\"after\"");
        if matches!(event, Event::Tombstone) && schema.is_some_and(is_unmarked) {
            bail!(
                Invalid,
                "it is a flattened delete, which does not say of which row. Give the transform \
                 delete.tombstone.handling.mode=rewrite"
            );
        }
        let is_delete = matches!(event, Event::Delete(_) | Event::Tombstone);
        let follows_delete = std::mem::replace(&mut self.follows_delete, is_delete);
        let columns = match schema.filter(|_| !matches!(event, Event::Tombstone | Event::Other)) {
            Some(schema) => self.columns(schema)?,
            None => &[],
        };
        let reader = Reader { columns, table };
        let key = table.filter(|table| table.is_keyed());
        Ok(match event {
            Event::Tombstone | Event::Other => vec![],
            Event::Truncate => vec![Change::Truncate],
            Event::Create(row) => vec![reader.whole(&row)?],
            Event::Update { .. } | Event::Delete(_) if table.is_some() && key.is_none() => {
                bail!(Invalid, "the table has no key, which an update or a delete needs: declare the source's")
            }
            Event::Delete(row) => vec![Change::Delete(reader.key(&row)?)],
            Event::Update { before: Some(before), after } if key.is_some_and(|key| is_moved(key, &before, &after)) => {
                vec![Change::Delete(reader.key(&before)?), reader.whole(&after)?]
            }
            // A changed key comes as a delete and a create, and a patch of the new key would lose the row.
            Event::Unmarked(row) if follows_delete => vec![reader.whole(&row).context(|| {
                "after a delete, a row without __op counts as new (add.fields=op makes the flattening transform say)"
            })?],
            Event::Update { after: row, .. } | Event::Unmarked(row) => match reader.row(&row)? {
                (row, None) => vec![Change::Upsert(row)],
                (row, Some(_)) => vec![Change::Patch(row)],
            },
        })
    }

    /// The source's columns, from the schemas seen so far. One whose type has changed has its last.
    pub fn source_types(&self) -> Vec<(String, Type)> {
        self.types.clone()
    }

    fn columns(&mut self, schema: Json) -> Result<&[(String, Encoding)]> {
        if self.schema.0 != schema {
            self.schema = (schema.to_owned(), schema::columns(schema)?);
            for (name, encoding) in &self.schema.1 {
                match self.types.iter_mut().find(|(known, _)| known == name) {
                    Some((_, ty)) => *ty = encoding.ty(),
                    None => self.types.push((name.clone(), encoding.ty())),
                }
            }
        }
        Ok(&self.schema.1)
    }
}

/// `before` has NULL for what the source did not log.
fn is_moved(table: &Table, before: &Members, after: &Members) -> bool {
    let pairs = || table.key_fields().map(|field| (member(before, &field.name), member(after, &field.name)));
    pairs().all(|(old, _)| old.is_some_and(|old| !placeholder::is(old))) && pairs().any(|(old, new)| old != new)
}

struct Reader<'a> {
    /// Empty without a schema.
    columns: &'a [(String, Encoding)],
    table: Option<&'a Table>,
}

impl Reader<'_> {
    /// The row without the values that the event lacks, and the name of the first of those.
    fn row<'m>(&self, members: &'m Members) -> Result<(String, Option<&'m str>)> {
        let (mut cells, mut lacking) = (Vec::with_capacity(members.len()), None);
        let fields = self.table.map_or(&[][..], |table| &table.fields);
        for (guess, (name, value)) in members.iter().enumerate() {
            let encoding = find(self.columns, guess, |(known, _)| known == name).map(|(_, encoding)| encoding);
            let ty = find(fields, guess, |field| field.name.eq_ignore_ascii_case(name)).map(|field| &field.ty);
            let decode = || value::decode(value, encoding, ty).context(|| format!("column {name:.200}"));
            match (!placeholder::is(value)).then(decode).transpose()? {
                // In an array of decimals, it shows only once they are decoded.
                Some(cell) if !(value.starts_with('[') && placeholder::is(&cell)) => cells.push((name.as_ref(), cell)),
                _ => lacking = lacking.or(Some(name.as_ref())),
            }
        }
        Ok((value::object(&cells), lacking))
    }

    fn whole(&self, members: &Members) -> Result<Change> {
        match self.row(members)? {
            (row, None) => Ok(Change::Upsert(row)),
            (_, Some(name)) => bail!(
                Invalid,
                "column {name:.200}: the event has Debezium's placeholder for an unchanged large value, and its row \
                 is new or has a new key, so there is no value to keep. Give the source's table REPLICA IDENTITY \
                 FULL, or use Debezium's ReselectColumnsPostProcessor"
            ),
        }
    }

    fn key(&self, members: &Members) -> Result<String> {
        let is_key =
            |name| self.table.is_none_or(|table| table.position(name).is_some_and(|at| table.key.contains(&at)));
        let key: Vec<_> = members.iter().filter(|(name, _)| is_key(name)).cloned().collect();
        Ok(self.row(&key)?.0)
    }
}

/// Fields mostly come in the same order everywhere, so `guess` is tried first.
fn find<T>(items: &[T], guess: usize, is_it: impl Fn(&T) -> bool) -> Option<&T> {
    items.get(guess).into_iter().chain(items).find(|item| is_it(item))
}
