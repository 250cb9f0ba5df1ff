//! Watches the source's catalog for changes to the tables that are followed.

use super::describe::Change;
use super::source::Source;
use super::state::{Mirrored, Phase, State};
use super::{Halt, Led, Position};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);

pub struct Lookout<'a> {
    pub source: Source<'a>,
    slot: String,
    /// Those that are followed, as they were last seen.
    pub tables: BTreeMap<String, Mirrored>,
    /// No DDL up to here needs any more work.
    pub looked: Position,
    next_look: Instant,
}

impl<'a> Lookout<'a> {
    pub fn new(source: Source<'a>, state: &State, looked: Position) -> Self {
        let tables = state.in_phase(&Phase::Following).map(|(name, table)| (name.clone(), table.clone())).collect();
        Self { source, slot: state.slot.clone(), tables, looked, next_look: Instant::now() + PERIOD }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_look
    }

    /// Gives up the lead if there is anything to do.
    pub fn look(&mut self) -> Led<()> {
        let (started, end) = (Instant::now(), self.source.end()?);
        let names: Vec<_> = self.tables.values().map(|table| &table.source).collect();
        let descriptions = self.source.describe(&self.slot, &names)?;
        for (table, new) in self.tables.values_mut().zip(descriptions) {
            let old = table.description()?;
            let new = new.ok_or(Halt::Again)?.after(old);
            match self.source.compare(old, &new, &table.names)? {
                Change::None | Change::Slight => table.description = Some(new),
                _ => return Err(Halt::Again),
            }
        }
        // However many tables there are, looking takes little of the source's time.
        (self.looked, self.next_look) = (end, Instant::now() + PERIOD.max(20 * started.elapsed()));
        Ok(())
    }
}
