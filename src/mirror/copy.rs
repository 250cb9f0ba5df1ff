//! Copies tables as they were at one position of the source's log.

use super::describe::Description;
use super::pgoutput::Cell;
use super::reshape::{match_key, prepare};
use super::rows::{Rows, Texts};
use super::source::Source;
use super::state::{Edit, Mirrored, Phase};
use super::term::Term;
use super::{Halt, Led, Position};
use crate::data::{Op, Table};
use crate::error::{Result, bail, error};
use crate::pending::{self, Net};
use crate::{fault, sql};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Each commit of a copy has about so much.
const PIECE_BYTES: usize = 64 << 20;
const TURN: Duration = Duration::from_millis(100);

/// A transaction in the source that sees the commits which end up to `position`, and no other.
pub struct Snapshot<'a> {
    source: Source<'a>,
    pub position: Position,
}

/// Is called often during a copy.
type Meanwhile<'a> = &'a mut dyn FnMut() -> Result<()>;

fn path(table: &Mirrored, description: &Description) -> String {
    let only = if description.is_partitioned { "" } else { "ONLY " };
    format!("{only}{}", sql::path(&[&table.source.0, &table.source.1]))
}

impl<'a> Snapshot<'a> {
    /// `source` is for replication, and `tables` were described before. `catalog` is another connection.
    pub fn take(
        mut source: Source<'a>,
        catalog: &mut Source,
        term: &Term,
        tables: &BTreeMap<String, Description>,
        meanwhile: &mut dyn FnMut(&mut Source) -> Result<()>,
    ) -> Led<Self> {
        source.run("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
        let slot = format!("{}_{}", term.state.slot, term.state.term);
        let position = source.create_slot(&slot, true, &mut || meanwhile(catalog))?;
        for (name, description) in tables {
            let lock = format!("LOCK {} IN ACCESS SHARE MODE", path(&term.state.tables[name], description));
            source.run_while(&lock, &mut || meanwhile(catalog)).map_err(|cause| Halt::at(name, cause))?;
        }
        // A table that was rewritten before it was locked would look empty.
        let names: Vec<_> = tables.keys().map(|name| &term.state.tables[name].source).collect();
        let now = catalog.describe(&term.state.slot, &names)?;
        let is_still =
            now.iter().zip(tables.values()).all(|(now, then)| now.as_ref().is_some_and(|now| now.is_still(then)));
        if is_still { Ok(Self { source, position }) } else { Err(Halt::Again) }
    }

    /// The table is then followed, from this snapshot's position on.
    pub fn copy(&mut self, term: &mut Term, name: &str, description: &Description, meanwhile: Meanwhile) -> Result<()> {
        prepare(term, name, description)?;
        let (mirror, mirrored) = (term.mirror, term.state.tables[name].clone());
        if mirrored.id.is_none() {
            // While the table is empty, there are no rows to check.
            match_key(term, name)?;
        }
        let table = mirrored.find(&*mirror.store.schema(&*mirror.pool.get()?)?).cloned();
        let table = table.ok_or_else(|| error!(Conflict, "the lake's table has been dropped meanwhile"))?;
        let columns = sql::list(description.columns.iter().map(|column| sql::identifier(&column.name)));
        let query = format!("COPY (SELECT {columns} FROM {}) TO STDOUT", path(&mirrored, description));
        self.source.run_while(&query, meanwhile)?;
        let (mut rows, has_key) = (Rows::new(description.columns.len()), description.has_key_of(&table));
        for is_first in (0..).map(|number| number == 0) {
            let is_last = self.read(&mut rows, meanwhile)?;
            let follows_from = (is_last && has_key).then_some(self.position);
            store(term, name, &table, Piece { texts: rows.take()?, is_first, follows_from })?;
            fault::point("mirror.after_piece")?;
            if is_last {
                break;
            }
        }
        if has_key {
            return Ok(());
        }
        match_key(term, name)?;
        store(term, name, &table, Piece { texts: None, is_first: false, follows_from: Some(self.position) })
    }

    /// Returns whether there are no more.
    fn read(&mut self, rows: &mut Rows, meanwhile: Meanwhile) -> Result<bool> {
        for count in 0u64.. {
            let Some(data) = self.source.next(TURN)? else { return Ok(true) };
            if data.is_none() || count % 4096 == 0 {
                meanwhile()?;
            }
            if let Some(data) = data {
                push(rows, data.bytes());
            }
            if rows.bytes >= PIECE_BYTES {
                break;
            }
        }
        Ok(false)
    }
}

struct Piece {
    texts: Option<Texts>,
    /// It replaces all earlier rows.
    is_first: bool,
    follows_from: Option<Position>,
}

fn store(term: &mut Term, name: &str, table: &Table, Piece { texts, is_first, follows_from }: Piece) -> Result<()> {
    let mirrored = term.state.tables[name].clone();
    let flushes = is_first && mirrored.id.is_some();
    let edit = Edit { message: "mirror a table's rows", tables: &[table.id], flushes, ..Edit::default() };
    term.edit(edit, |work, state| {
        let Some(table) = mirrored.find(&work.position.schema).filter(|found| found.id == table.id) else {
            bail!(Invalid, "the lake's table has been dropped, renamed or replaced");
        };
        work.position.schema.check_flushable(table)?;
        if is_first {
            work.connection.execute(&format!("DELETE FROM {}", table.path(work.attachment)))?;
        }
        if let Some(texts) = &texts {
            // The source vouches for the key, so these are plain inserts.
            let unkeyed = Arc::new(Table { key: Vec::new(), order_by: None, ..Table::clone(table) });
            let net = Net::of(&texts.changes(&work.aside, mirrored.description()?, &unkeyed)?)?;
            pending::apply(
                work.connection,
                work.attachment,
                &net,
                &*work.store.doubts(work.connection, work.position, table)?,
            )?;
        }
        state.position = follows_from.unwrap_or(state.position);
        state.change(name, |mirrored| {
            mirrored.id = Some(table.id);
            mirrored.copied_rows += texts.as_ref().map_or(0, Texts::len) as u64;
            mirrored.phase = if follows_from.is_some() { Phase::Following } else { Phase::Copying };
        });
        Ok(())
    })
}

/// `line` is a row in the text format of `COPY`.
fn push(rows: &mut Rows, line: &[u8]) {
    let fields = line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == b'\t');
    if memchr::memchr(b'\\', line).is_none() {
        let mut fields = fields;
        rows.push(Op::Insert, |_| fields.next().map_or(Cell::Null, Cell::Text));
        return;
    }
    let texts: Vec<_> = fields.map(|field| (field != b"\\N").then(|| unescape(field))).collect();
    rows.push(Op::Insert, |at| texts.get(at).and_then(Option::as_deref).map_or(Cell::Null, Cell::Text));
}

fn unescape(field: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'\\', field).is_none() {
        return field.into();
    }
    let (mut bytes, mut text) = (field.iter().copied(), Vec::with_capacity(field.len()));
    while let Some(byte) = bytes.next() {
        let escaped = if byte == b'\\' { bytes.next() } else { None };
        let control = b"btnvfr".iter().zip(8..).find(|(letter, _)| Some(**letter) == escaped);
        text.push(control.map_or(escaped.unwrap_or(byte), |(_, code)| code));
    }
    text.into()
}
