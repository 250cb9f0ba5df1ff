//! What every `LogStore` must do. The simulation proves something about the real stores only if they pass this too.

use lakefront_core::admission::{Answer, Append, IdempotencyKey, Progress, SchemaFence, Sequence};
use lakefront_core::error::{Context, Result, bail};
use lakefront_core::ids::{ConnectionNumber, Lsn, TableId};
use lakefront_core::ports::{ControlChange, Decided, Extent, Findings, Inquiry, LogStore};
use std::fmt::Debug;
use std::time::Duration;

type Rule = fn(&dyn LogStore) -> Result<()>;

const RULES: [(&str, Rule); 10] = [
    ("entries read back in order", reads_back),
    ("producers are judged as the core says", judges_producers),
    ("a raised epoch makes writes stale", fences_by_epoch),
    ("nothing is done for a connection that is gone", fences_by_connection),
    ("no LSN is at or below one that is used", guards_lsns),
    ("only what is below the floor is deleted", trims),
    ("the backlog is counted", counts),
    ("the latest entries come whole or not at all", gives_the_latest),
    ("a decision sees what is stored, and stores what it says", appends_alone),
    ("a decision's LSNs are not used ones", decides_on_new_lsns),
];

/// `empty_store` makes a new log for each rule, beside a lake whose schema has version 0.
pub fn check<S: LogStore>(mut empty_store: impl FnMut() -> Result<S>) -> Result<()> {
    RULES.iter().try_for_each(|(name, rule)| rule(&empty_store()?).context(|| name))
}

#[track_caller]
fn same<T: PartialEq + Debug>(found: T, expected: T) -> Result<()> {
    if found != expected {
        bail!(Internal, "{}: found {found:?}, and expected {expected:?}", std::panic::Location::caller());
    }
    Ok(())
}

/// Of two rows.
fn write(bytes: &[u8]) -> Append {
    let fence = SchemaFence { schema_version: 0, epoch: 0 };
    Append { fence, sequence: None, row_count: 2, weight: 10 * bytes.len() as u64, bytes: bytes.to_vec() }
}

/// As a writer does, it tries again if the store has only found its sequence to be behind.
fn add(store: &dyn LogStore, bytes: &[u8]) -> Result<Lsn> {
    for _ in 0..2 {
        if let [Answer::Written(lsn)] = store.append(store.connection(), vec![write(bytes)])?[..] {
            return Ok(lsn);
        }
    }
    bail!(Internal, "a plain write was refused")
}

fn change(store: &dyn LogStore, change: ControlChange) -> Result<()> {
    same(store.change_control(store.connection(), change)?, true)
}

fn lsns(store: &dyn LogStore, after: u64, until: u64, max_bytes: u64) -> Result<Vec<u64>> {
    Ok(store.read(Lsn(after), Lsn(until), max_bytes)?.iter().map(|entry| entry.lsn.0).collect())
}

fn reads_back(store: &dyn LogStore) -> Result<()> {
    let contents: [&[u8]; 3] = [b"one", b"\0\xff'", b"three"];
    same(
        store.append(store.connection(), contents.map(write).into())?,
        [1, 2, 3].map(Lsn).map(Answer::Written).into(),
    )?;
    store.barrier()?;
    let entries = store.read(Lsn(0), Lsn(3), 1000)?;
    same(entries.iter().map(|entry| &entry.bytes[..]).collect::<Vec<_>>(), contents.into())?;
    same([lsns(store, 1, 2, 1000)?, lsns(store, 3, 9, 1000)?], [vec![2], vec![]])?;
    same([lsns(store, 0, 3, 1)?, lsns(store, 0, 3, 30)?, lsns(store, 0, 3, 31)?], [vec![1], vec![1], vec![1, 2]])?;
    same(store.first_after(Lsn(1))?.map(|first| (first.lsn, first.written_at)), Some((Lsn(2), entries[1].written_at)))?;
    same(store.first_after(Lsn(3))?.map(|first| first.lsn), None)
}

/// Every pair of batches, in one group and in two, against `Append::refusal`.
fn judges_producers(store: &dyn LogStore) -> Result<()> {
    let batches = || (1..=3).flat_map(|first| (first..=3).map(move |last| (first, last)));
    let pairs = batches().flat_map(|one| batches().flat_map(move |other| [(one, other, true), (one, other, false)]));
    for (number, (one, other, is_one_group)) in pairs.enumerate() {
        let producer = format!("p{number:03}");
        let message = |(first, last)| Append {
            sequence: Some(Sequence { producer: producer.clone(), first, last }),
            ..write(b"m")
        };
        let append = |batches: &[_]| store.append(store.connection(), batches.iter().copied().map(message).collect());
        let lsn = store.last_used()? + 1;
        let answers = if is_one_group { append(&[one, other])? } else { [append(&[one])?, append(&[other])?].concat() };
        let stored = Progress { sequence: one.1, lsn: Some(lsn) };
        let refusal = message(other).refusal(message(other).fence, Some(stored));
        same(answers, vec![Answer::Written(lsn), refusal.unwrap_or(Answer::Written(lsn + 1))])?;
        let moved = Progress { sequence: other.1, lsn: Some(lsn + 1) };
        same(store.producer(&producer)?, Some(if refusal.is_some() { stored } else { moved }))?;
    }
    let growth = store.growth(Lsn(0), Lsn(0))?;
    same((growth.rows, growth.bytes), (2 * growth.last.0, 10 * growth.last.0))?;
    store.set_producer("a", Some(7))?;
    store.set_producer("p000", None)?;
    let first_two: Vec<_> = store.producers()?.into_iter().take(2).map(|(name, at)| (name, at.sequence)).collect();
    same(first_two, vec![("a".into(), 7), ("p001".into(), 1)])?;
    same(store.producer("a")?, Some(Progress { sequence: 7, lsn: None }))
}

fn fences_by_epoch(store: &dyn LogStore) -> Result<()> {
    change(store, ControlChange::SetKeying(Some(TableId(4))))?;
    same(store.control().map(|control| (control.epoch, control.keying))?, (1, Some(TableId(4))))?;
    let current = Append { fence: SchemaFence { schema_version: 0, epoch: 1 }, ..write(b"new") };
    same(store.append(store.connection(), vec![write(b"old"), current])?, vec![Answer::Stale, Answer::Written(Lsn(1))])
}

fn fences_by_connection(store: &dyn LogStore) -> Result<()> {
    store.control()?;
    // A store that never connects again has no earlier connection.
    let Some(gone) = store.connection().0.checked_sub(1).map(ConnectionNumber) else { return Ok(()) };
    same(store.append(gone, vec![write(b"late")])?, vec![Answer::Stale])?;
    same(store.append_alone(gone, &Inquiry::default(), &mut |_| vec![(write(b"late"), None)])?, None)?;
    same(store.change_control(gone, ControlChange::RaiseFloor(Lsn(5)))?, false)?;
    same(store.last_used()?, Lsn(0))
}

fn guards_lsns(store: &dyn LogStore) -> Result<()> {
    change(store, ControlChange::NoteFlush(Lsn(10)))?;
    same((store.last_used()?, add(store, b"a")?), (Lsn(10), Lsn(11)))?;
    change(store, ControlChange::RaiseFloor(Lsn(20)))?;
    same((store.last_used()?, add(store, b"b")?), (Lsn(20), Lsn(21)))?;
    store.skip_to(Lsn(3))?;
    same(add(store, b"c")?, Lsn(22))
}

fn trims(store: &dyn LogStore) -> Result<()> {
    (0..4).try_for_each(|_| add(store, b"entry").map(drop))?;
    store.delete_trimmed(Lsn(4))?;
    same(lsns(store, 0, 4, 1000)?, vec![1, 2, 3, 4])?;
    change(store, ControlChange::RaiseFloor(Lsn(3)))?;
    change(store, ControlChange::RaiseFloor(Lsn(2)))?;
    store.delete_trimmed(Lsn(1))?;
    same(lsns(store, 0, 4, 1000)?, vec![2, 3, 4])?;
    store.delete_trimmed(Lsn(4))?;
    same((lsns(store, 0, 4, 1000)?, store.control()?.trimmed), (vec![4], Lsn(3)))?;
    let hour = Duration::from_secs(3600);
    same([store.first_younger_than(hour, Lsn(4))?, store.first_younger_than(hour, Lsn(3))?], [Some(Lsn(4)), None])?;
    same(store.first_younger_than(Duration::ZERO, Lsn(4))?, None)
}

fn counts(store: &dyn LogStore) -> Result<()> {
    let growth = |flushed, last| {
        store
            .growth(Lsn(flushed), Lsn(last))
            .map(|new| (new.flushed.0, new.last.0, new.rows, new.bytes, new.age.is_some()))
    };
    same(growth(0, 0)?, (0, 0, 0, 0, false))?;
    (0..4).try_for_each(|_| add(store, b"entry").map(drop))?;
    change(store, ControlChange::NoteFlush(Lsn(1)))?;
    change(store, ControlChange::NoteFlush(Lsn(0)))?;
    same(
        [growth(1, 3)?, growth(0, 3)?, growth(1, 4)?],
        [(1, 4, 2, 50, true), (1, 4, 6, 150, true), (1, 4, 0, 0, false)],
    )?;
    same((store.count(Lsn(1), Lsn(3))?, store.size_up_to(Lsn(3))?), (2, (3, 15)))?;
    let extent = |count| Extent { flushed: Lsn(1), last: Lsn(4), count };
    same([store.extent(Lsn(0))?, store.extent(Lsn(3))?], [extent(3), extent(1)])?;
    change(store, ControlChange::ResetFlushed { from: Lsn(2), to: Lsn(4) })?;
    change(store, ControlChange::ResetFlushed { from: Lsn(1), to: Lsn(0) })?;
    store.note_maintenance()?;
    let control = store.control()?;
    same((control.flushed, control.last_flush_at.is_some(), control.last_maintained_at.is_some()), (Lsn(0), true, true))
}

fn gives_the_latest(store: &dyn LogStore) -> Result<()> {
    let latest = |after, max_bytes| -> Result<Option<Vec<u64>>> {
        Ok(store
            .latest(Lsn(after), max_bytes)?
            .entries
            .map(|entries| entries.iter().map(|entry| entry.lsn.0).collect()))
    };
    (0..3).try_for_each(|_| add(store, &[7; 100]).map(drop))?;
    same(store.latest(Lsn(2), 9000)?.entries, Some(store.read(Lsn(2), Lsn(3), 9000)?))?;
    same([latest(0, 3000)?, latest(3, 3000)?], [Some(vec![1, 2, 3]), Some(vec![])])?;
    same([latest(0, 2999)?, latest(4, 3000)?, latest(u64::MAX, 3000)?], [None, None, None])?;
    change(store, ControlChange::RaiseFloor(Lsn(2)))?;
    change(store, ControlChange::SetKeying(None))?;
    same([latest(1, 3000)?, latest(2, 3000)?], [None, Some(vec![3])])?;
    let now = store.latest(Lsn(3), 3000)?;
    same((now.epoch, now.snapshot.map_or(0, |newest| newest.schema_version)), (1, 0))
}

type Lsns = Vec<Option<Lsn>>;

/// What the store has found about the producers and keys `a` to `d`, and the LSNs that it has given.
fn decide(store: &dyn LogStore, writes: &[Decided]) -> Result<(Option<Findings>, Option<Lsns>)> {
    let (names, patience, mut found) = (["a", "b", "c", "d"].map(String::from).to_vec(), Duration::from_secs(60), None);
    let inquiry = Inquiry { after: Lsn(0), max_bytes: 9000, producers: names.clone(), keys: names, patience };
    let lsns = store.append_alone(store.connection(), &inquiry, &mut |findings| {
        found = Some(findings);
        writes.to_vec()
    })?;
    Ok((found, lsns))
}

fn appends_alone(store: &dyn LogStore) -> Result<()> {
    let named = |bytes: &[u8], producer: &str, last, key: &str, seconds| {
        let sequence = Some(Sequence { producer: producer.into(), first: last, last });
        (
            Append { sequence, ..write(bytes) },
            Some(IdempotencyKey { name: key.into(), retention: Duration::from_secs(seconds) }),
        )
    };
    add(store, b"first")?;
    let writes =
        [named(b"x", "a", 1, "a", 60), named(b"", "b", 5, "b", 60), (write(b"y"), None), named(b"z", "a", 2, "c", 0)];
    let (found, lsns) = decide(store, &writes)?;
    same(
        found.map(|found| (found.latest.entries.map(|all| all.len()), found.producers.len(), found.keys.len())),
        Some((Some(1), 0, 0)),
    )?;
    same(lsns, Some(vec![Some(Lsn(2)), None, Some(Lsn(3)), Some(Lsn(4))]))?;
    let stored: Vec<_> = store.read(Lsn(1), Lsn(9), 9000)?.into_iter().flat_map(|entry| entry.bytes).collect();
    same((&stored[..], store.growth(Lsn(0), Lsn(0))?.bytes), (b"xyz", 80))?;

    let (found, lsns) = decide(store, &[named(b"again", "c", 1, "c", 60)])?;
    let producers =
        [("a".into(), Progress { sequence: 2, lsn: Some(Lsn(4)) }), ("b".into(), Progress { sequence: 5, lsn: None })];
    let keys = [("a".into(), Some(Lsn(2))), ("b".into(), None)];
    same(found.map(|found| (found.producers, found.keys)), Some((producers.into(), keys.into())))?;
    same(lsns, Some(vec![Some(Lsn(5))]))?;
    store.delete_expired_keys()?;
    let (found, lsns) = decide(store, &[])?;
    same(
        (found.map(|found| found.keys.into_values().collect()), lsns),
        (Some(vec![Some(Lsn(2)), None, Some(Lsn(5))]), Some(vec![])),
    )
}

fn decides_on_new_lsns(store: &dyn LogStore) -> Result<()> {
    change(store, ControlChange::NoteFlush(Lsn(1)))?;
    let writes = [(write(b"a"), None), (write(b"b"), None)];
    // A store that finds its sequence to be behind adds none of them, and mends it.
    let lsns = decide(store, &writes)?
        .1
        .map_or_else(|| decide(store, &writes).map(|(_, lsns)| lsns), |lsns| Ok(Some(lsns)))?;
    let stored = store.read(Lsn(0), Lsn(9), 9000)?;
    same((stored.len(), stored.iter().all(|entry| entry.lsn > Lsn(1))), (2, true))?;
    same(lsns, Some(stored.iter().map(|entry| Some(entry.lsn)).collect()))
}

#[cfg(test)]
mod tests {
    use crate::link::Link;
    use crate::world::Shared;

    #[test]
    fn the_store_in_memory_keeps_the_contract() {
        for is_on_file in [false, true] {
            let empty_store = || {
                let link = Link::new(&Shared::new(0, None));
                link.world.lock().is_on_file = is_on_file;
                link.world.lock().has_invariants = false;
                link.world.lock().disconnect(link.process);
                lakefront_core::ports::LogStore::control(&link).map(|_| link)
            };
            super::check(empty_store).unwrap();
        }
    }
}
