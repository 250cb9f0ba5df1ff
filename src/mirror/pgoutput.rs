//! The messages of a replication stream, in version 1 of the protocol `pgoutput`.

use super::Position;
use crate::error::{Result, error};

/// Times are the source's, in microseconds.
pub enum Message<'a> {
    /// Every transaction that ends up to there has been sent.
    Keepalive {
        end: Position,
        wants_reply: bool,
    },
    /// `commit` is where its commit begins, and `age` how long before it was sent that was.
    Begin {
        commit: Position,
        age: i64,
    },
    Commit {
        end: Position,
    },
    /// It comes before a table's first change, and again once the table may have been altered.
    Relation {
        id: u32,
        /// Each one's name, after whether updates and deletes name a row by it.
        columns: Vec<(bool, &'a [u8])>,
    },
    /// An insert has no `old`, and a delete no `new`. An update has an `old` if the key has changed or is large, and
    /// under `REPLICA IDENTITY FULL`.
    Change {
        id: u32,
        is_insert: bool,
        old: Option<Vec<Cell<'a>>>,
        new: Option<Vec<Cell<'a>>>,
    },
    Truncate(Vec<u32>),
    /// A type or an origin.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A large value that an update has left alone.
    Unchanged,
    Text(&'a [u8]),
}

struct Reader<'a>(&'a [u8]);

pub fn parse(bytes: &[u8]) -> Result<Message<'_>> {
    Reader(bytes).frame().ok_or_else(|| error!(Corrupt, "the source has sent a message that is not pgoutput's"))
}

/// Tells the source that it may forget what ends up to `durable`, and asks how far it has got.
pub fn feedback(durable: Position, wants_reply: bool) -> Vec<u8> {
    const YEAR_2000: i64 = 946_684_800_000_000;
    let now = (crate::time::now_micros() - YEAR_2000).to_be_bytes();
    [&b"r"[..], &durable.to_be_bytes().repeat(3), &now, &[wants_reply.into()]].concat()
}

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_be_bytes)
    }

    fn int(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let name = self.0.split_off(..memchr::memchr(0, self.0)?);
        self.byte().and(name)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = u16::from_be_bytes(self.take()?);
        let mut items = Vec::with_capacity(count.into());
        (0..count).try_for_each(|_| item(self).map(|item| items.push(item))).map(|()| items)
    }

    fn frame(&mut self) -> Option<Message<'a>> {
        match (self.byte()?, self.long()?, self.long()?) {
            (b'k', end, _) => Some(Message::Keepalive { end, wants_reply: self.byte()? == 1 }),
            (b'w', ..) => self.long().and_then(|sent_at| self.message(sent_at)),
            _ => None,
        }
    }

    fn message(&mut self, sent_at: u64) -> Option<Message<'a>> {
        Some(match self.byte()? {
            b'B' => Message::Begin { commit: self.long()?, age: sent_at.wrapping_sub(self.long()?) as i64 },
            b'C' => Message::Commit { end: self.take::<9>().and(self.long())? },
            b'R' => {
                let (id, _schema, _table, _identity) = (self.int()?, self.name()?, self.name()?, self.byte()?);
                let column = |reader: &mut Self| {
                    reader.byte().map(|flags| flags & 1 == 1).zip(reader.name()).filter(|_| reader.long().is_some())
                };
                Message::Relation { id, columns: self.list(column)? }
            }
            kind @ (b'I' | b'U' | b'D') => {
                let (id, mut old, mut new) = (self.int()?, None, None);
                while let Some(which) = self.byte() {
                    *if which == b'N' { &mut new } else { &mut old } = Some(self.list(Self::cell)?);
                }
                Message::Change { id, is_insert: kind == b'I', old, new }
            }
            b'T' => {
                let (count, _options) = (self.int()?, self.byte()?);
                Message::Truncate((0..count).map(|_| self.int()).collect::<Option<_>>()?)
            }
            b'Y' | b'O' => Message::Other,
            _ => return None,
        })
    }

    fn cell(&mut self) -> Option<Cell<'a>> {
        match self.byte()? {
            b'n' => Some(Cell::Null),
            b'u' => Some(Cell::Unchanged),
            b't' => self.int().and_then(|length| self.0.split_off(..length as usize)).map(Cell::Text),
            _ => None,
        }
    }
}
