//! Gathers the stream's messages into rows, by table.

use super::link::Link;
use super::lookout::Lookout;
use super::pgoutput::{self, Cell, Message};
use super::relation::Relation;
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
    /// By the id of a table or a partition. A partition's rows may go to several tables, or to none.
    relations: HashMap<u32, Vec<Relation>>,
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
    pub fn take(&mut self) -> Led<BTreeMap<String, Texts>> {
        self.bytes = 0;
        let taken = self.lookout.tables.keys().zip(&mut self.rows).filter_map(|(name, rows)| {
            let texts = rows.take().map_err(|cause| Halt::at(name, cause));
            texts.transpose().map(|texts| texts.map(|texts| (name.clone(), texts)))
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
                self.relations.insert(id, self.relations_of(id, &columns)?);
            }
            Message::Change { id, is_insert, old, new } => {
                let known = self.relations.get(&id);
                for relation in known.ok_or_else(|| error!(Corrupt, "the source has sent a row before its table"))? {
                    new.iter().try_for_each(|new| self.check_labels(relation, new))?;
                    self.bytes += relation.push(&mut self.rows, is_insert, old.as_deref(), new.as_deref())?;
                }
            }
            Message::Truncate(ids) => self.truncate(&ids)?,
            Message::Other => {}
        }
        Ok(true)
    }

    fn relations_of(&self, id: u32, columns: &[(bool, &[u8])]) -> Led<Vec<Relation>> {
        let mut relations = Vec::new();
        for (index, (name, table)) in self.lookout.tables.iter().enumerate() {
            let description = table.description()?;
            if !description.files.contains_key(&id) {
                continue;
            }
            relations.push(Relation::new((name, index), table, columns)?);
        }
        Ok(relations)
    }

    /// A label that the source has not got, although it was asked after this commit, has been renamed since.
    fn check_labels(&self, relation: &Relation, cells: &[Cell]) -> Led<()> {
        for (at, text) in relation.labels(cells) {
            if !self.lookout.tables[&relation.name].description()?.columns[at].has_label(text) {
                let has_looked = self.open.is_some_and(|commit| commit < self.lookout.looked);
                return Err(if has_looked { Halt::Copy(relation.name.clone()) } else { Halt::Again });
            }
        }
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
