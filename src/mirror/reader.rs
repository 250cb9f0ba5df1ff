//! Gathers the stream's messages into rows, by table.

use super::describe::lacks_key;
use super::link::Link;
use super::lookout::Lookout;
use super::pgoutput::{self, Cell, Message};
use super::rows::{Rows, Texts};
use super::{Halt, Led, Position};
use crate::data::Op;
use crate::error::{Result, error};
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

pub struct Reader<'a, 'b> {
    pub link: &'b mut Link<'a>,
    pub lookout: &'b mut Lookout<'a>,
    /// It takes no transaction that ends after this.
    until: Position,
    /// By the id of a table or a partition. `None` for one that is not followed.
    relations: HashMap<u32, Option<Relation>>,
    /// For each of the lookout's tables.
    rows: Vec<Rows>,
    /// Where the commit of the transaction that is being read begins.
    open: Option<Position>,
    /// Every transaction that ends up to here has been read.
    pub end: Position,
    /// Of the rows that have not been taken.
    pub bytes: usize,
    /// When the source committed the last transaction that was read.
    pub committed_at: Instant,
}

/// How the messages about a table or a partition spell its rows.
struct Relation {
    name: String,
    table: usize,
    /// For each column of the table's description.
    places: Vec<Place>,
    /// The positions of its key's columns.
    key: Vec<usize>,
}

enum Place {
    Sent(usize),
    /// It was added since, and old rows have this in it.
    Later(Option<String>),
}

impl Place {
    fn of<'a>(&'a self, cells: &[Cell<'a>]) -> Cell<'a> {
        match self {
            Self::Sent(at) => cells.get(*at).copied().unwrap_or(Cell::Null),
            Self::Later(text) => text.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes())),
        }
    }
}

impl<'a, 'b> Reader<'a, 'b> {
    /// The stream has started at `start`.
    pub fn new(link: &'b mut Link<'a>, lookout: &'b mut Lookout<'a>, start: Position, until: Position) -> Result<Self> {
        let rows = lookout.tables.values().map(|table| Ok(Rows::new(table.description()?.columns.len())));
        let (rows, relations) = (rows.collect::<Result<_>>()?, HashMap::new());
        Ok(Self {
            link,
            lookout,
            until,
            relations,
            rows,
            open: None,
            end: start,
            bytes: 0,
            committed_at: Instant::now(),
        })
    }

    /// Whether it is in the middle of a transaction.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.end >= self.until
    }

    pub fn has_moves(&self) -> bool {
        self.rows.iter().any(Rows::has_moves)
    }

    /// By the names of their tables.
    pub fn take(&mut self) -> Result<BTreeMap<String, Texts>> {
        self.bytes = 0;
        let taken =
            self.lookout.tables.keys().zip(&mut self.rows).filter_map(|(name, rows)| {
                rows.take().transpose().map(|texts| texts.map(|texts| (name.clone(), texts)))
            });
        taken.collect()
    }

    /// Reads a message. Returns false if none has come within `limit`.
    pub fn read(&mut self, limit: Duration) -> Led<bool> {
        let Some(data) = self.link.next(limit)? else { return Ok(false) };
        match pgoutput::parse(data.bytes())? {
            Message::Keepalive { end, wants_reply } => {
                if !self.is_open() {
                    self.end = self.end.max(end.min(self.until));
                }
                if wants_reply {
                    self.link.repeat(false)?;
                }
            }
            Message::Begin { commit, .. } if commit >= self.until => self.end = self.until,
            Message::Begin { commit, age } => {
                let (now, age) = (Instant::now(), Duration::from_micros(age.max(0) as u64));
                (self.open, self.committed_at) = (Some(commit), now.checked_sub(age).unwrap_or(now));
            }
            Message::Commit { end } => (self.open, self.end) = (None, end),
            Message::Relation { id, columns } => {
                if self.open.is_none_or(|commit| commit >= self.lookout.looked) {
                    self.lookout.look()?;
                }
                self.relations.insert(id, self.relation(id, &columns)?);
            }
            Message::Change { id, is_insert, old, new } => {
                self.change(id, is_insert, old.as_deref(), new.as_deref())?
            }
            Message::Truncate(ids) => self.truncate(&ids)?,
            Message::Other => {}
        }
        Ok(true)
    }

    fn relation(&self, id: u32, columns: &[&[u8]]) -> Led<Option<Relation>> {
        for (index, (name, table)) in self.lookout.tables.iter().enumerate() {
            let description = table.description()?;
            if !description.files.contains_key(&id) {
                continue;
            }
            let number = |column: &&[u8]| table.names.get(&*String::from_utf8_lossy(column)).copied();
            // A column that had this name between two looks could be any.
            let numbers: Vec<_> =
                columns.iter().map(number).collect::<Option<_>>().ok_or_else(|| Halt::Copy(name.clone()))?;
            let places = description.columns.iter().map(|column| {
                let sent = numbers.iter().position(|number| *number == column.number);
                sent.map_or_else(|| Place::Later(column.missing()), Place::Sent)
            });
            let key =
                (0..description.columns.len()).filter(|at| description.key.contains(&description.columns[*at].number));
            return Ok(Some(Relation {
                name: name.clone(),
                table: index,
                places: places.collect(),
                key: key.collect(),
            }));
        }
        Ok(None)
    }

    fn change(&mut self, id: u32, is_insert: bool, old: Option<&[Cell]>, new: Option<&[Cell]>) -> Led<()> {
        let known =
            self.relations.get(&id).ok_or_else(|| error!(Corrupt, "the source has sent a row before its table"))?;
        let Some(Relation { name, table, places, key }) = known else { return Ok(()) };
        if key.is_empty() && !is_insert {
            return Err(Halt::Stop(name.clone(), lacks_key()));
        }
        let rows = &mut self.rows[*table];
        let (before, was) = (rows.bytes, |at: usize| old.map(|old| places[at].of(old)));
        let is = |at: usize| match (new.map(|new| places[at].of(new)), was(at)) {
            (Some(Cell::Unchanged), Some(text @ Cell::Text(_))) => Some(text),
            (cell, _) => cell,
        };
        if key.iter().any(|at| is(*at).or(was(*at)).is_none_or(|cell| !matches!(cell, Cell::Text(_)))) {
            return Err(Halt::Copy(name.clone()));
        }
        let leaves_key = old.is_some() && key.iter().any(|at| was(*at) != is(*at));
        if leaves_key {
            rows.push(Op::Delete, |at| was(at).filter(|_| key.contains(&at)).unwrap_or(Cell::Null));
        }
        if new.is_some() {
            let op = rows.push(if key.is_empty() { Op::Insert } else { Op::Upsert }, |at| is(at).unwrap_or(Cell::Null));
            if op == Op::Update && leaves_key {
                rows.mark_last_as_moved();
            }
        }
        self.bytes += rows.bytes - before;
        Ok(())
    }

    fn truncate(&mut self, ids: &[u32]) -> Led<()> {
        for ((name, table), rows) in self.lookout.tables.iter().zip(&mut self.rows) {
            let files = &table.description()?.files;
            match files.keys().filter(|id| ids.contains(id)).count() {
                0 => {}
                // The lake does not know which rows were in which partition.
                some if some < files.len() => return Err(Halt::Copy(name.clone())),
                _ => {
                    rows.push(Op::Truncate, |_| Cell::Null);
                    self.bytes += 1;
                }
            }
        }
        Ok(())
    }
}
