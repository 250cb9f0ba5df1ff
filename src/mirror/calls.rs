//! What `lakefront_mirror` and `lakefront_drop_mirror` do in the caller's thread.

use super::source::{Source, is_lasting};
use super::state::{Edit, Life, Mirrored, Phase, State, Work, read_all};
use super::status::{describe, progress};
use super::{Follower, Mirror, Position, term};
use crate::coerce::check_text;
use crate::data::Row;
use crate::error::{Context, Kind, Result, bail, error};
use crate::pg::Settings;
use crate::sql;
use crate::time::{WAIT_LIMIT, check_interrupt, poll, retry_conflicts};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const LONGEST_NAME: usize = 512;
const TURN: Duration = Duration::from_millis(10);

/// What a call waits for.
pub struct Goal {
    slot: String,
    position: Position,
    /// As the state has them. `None` stands for all.
    tables: Option<Vec<String>>,
}

fn key((schema, name): &(String, String)) -> String {
    let part = |text: &str| if text.contains(['.', '"']) { sql::identifier(text) } else { text.to_owned() };
    format!("{}.{}", part(schema), part(name))
}

impl Mirror<'_> {
    /// Stores that these tables are to be mirrored, besides those that are already. A new mirror without any has all.
    pub fn register(&self, settings: &Settings, tables: Option<&[String]>) -> Result<Goal> {
        self.check_name_and_lake()?;
        let mut source = Source::connect(settings, &check_interrupt)?;
        let known = self.read()?;
        let is_new = known.as_ref().is_none_or(|state| state.life == Life::Lost);
        source.check_ready(is_new)?;
        if let Some(state) = known.as_ref().filter(|_| !is_new) {
            source.slot(&state.slot)?;
        }
        let wanted = match (tables, &known) {
            (None, Some(state)) if is_new => state.tables.values().map(|table| table.source.clone()).collect(),
            (None, Some(_)) => Vec::new(),
            _ => source.resolve(tables)?,
        };
        if is_new {
            source.for_replication(settings)?;
            if wanted.is_empty() {
                bail!(Invalid, "there is no table to mirror: name some, as in tables => ['public.orders']");
            }
        }
        let (position, named) =
            (source.after_all_commits()?, tables.map(|_| wanted.iter().map(key).collect::<Vec<_>>()));
        let is_stored = |state: &State| {
            let runs = |table: &Mirrored| !table.is_stopped();
            let names = named.clone().unwrap_or_else(|| state.tables.keys().cloned().collect());
            state.life == Life::Active && names.iter().all(|name| state.tables.get(name).is_some_and(runs))
        };
        let stopped = known.iter().flat_map(|state| state.tables.values()).filter(|table| table.is_stopped());
        let mut gone = Vec::new();
        for table in stopped {
            gone.extend(source.describe("", &[&table.source])?.pop().flatten().is_none().then(|| table.source.clone()));
        }
        let mut state = known.filter(is_stored);
        if state.is_none() {
            self.create_state_table()?;
            let edit = Edit { message: "define a mirror", flushes: true, ..Edit::default() };
            state = self.edit(edit, |work, state| self.define(work, state, [&wanted, &gone], named.as_deref()))?;
        }
        let slot = state.ok_or_else(|| error!(Internal, "a mirror without a state"))?.slot;
        Ok(Goal { slot, position, tables: named })
    }

    fn check_name_and_lake(&self) -> Result<()> {
        if self.name.is_empty() || self.name.len() > LONGEST_NAME || self.name.contains('\0') {
            bail!(Invalid, "a mirror's name has 1 to {LONGEST_NAME} bytes, none of them NUL");
        }
        if self.store.lake().is_working_catalog() {
            bail!(Invalid, "a working catalog cannot have a mirror");
        }
        check_text(self.name.as_bytes()).map_err(|bad| bad.cause)?;
        self.store.check_writable()
    }

    /// `gone` are the stopped tables that the source no longer has.
    fn define(
        &self,
        work: &Work,
        stored: &mut Option<State>,
        [wanted, gone]: [&[(String, String)]; 2],
        named: Option<&[String]>,
    ) -> Result<()> {
        let lost = stored.take_if(|state| state.life == Life::Lost).map(|state| state.tables).unwrap_or_default();
        let state = stored.get_or_insert_with(|| State::new(self.name));
        if state.life == Life::Dropping {
            bail!(Invalid, "it is half dropped: call lakefront_drop_mirror again");
        }
        // A stopped table leaves the mirror once the user has dropped it from the lake, or if it never got there, from the source.
        state.tables.retain(|_, table| {
            let is_awaited = table.description.is_none() && !gone.contains(&table.source);
            !table.is_stopped() || is_awaited || table.find(&work.position.schema).is_some()
        });
        let mut others = read_all(work.store, work.connection, work.position)?;
        others.retain(|name, other| name != self.name && other.life != Life::Lost);
        for source in wanted {
            let name = key(source);
            if state.tables.contains_key(&name) {
                continue;
            }
            let table = lost.get(&name).cloned().unwrap_or_else(|| Mirrored::new(source.clone()));
            let target = table.target_name();
            let owners = others.iter().map(|(name, other)| (name.as_str(), other)).chain([(self.name, &*state)]);
            for (owner, other) in owners {
                if let Some((rival, _)) =
                    other.tables.iter().find(|(_, other)| other.target_name().eq_ignore_ascii_case(&target))
                {
                    bail!(
                        Invalid,
                        "table {name}: the lake's table {target} has {rival} already, by the mirror '{owner}'"
                    );
                }
            }
            table.check_target(work).context(|| format!("table {name}"))?;
            state.tables.insert(name, Mirrored { phase: Phase::Copying, ..table });
        }
        for (name, table) in &mut state.tables {
            if table.is_stopped() && named.is_none_or(|named| named.contains(name)) {
                table.phase = Phase::Copying;
            }
        }
        Ok(())
    }

    /// Returns the mirror's rows of `lakefront_mirrors`, once whoever leads has reached the goal.
    pub fn wait(&self, follower: &Follower, goal: &Goal) -> Result<Vec<Row>> {
        follower.awaited.fetch_max(goal.position, Ordering::Relaxed);
        *follower.failure.lock() = None;
        follower.signal.wake();
        let mut worked_at = Instant::now();
        loop {
            check_interrupt().and_then(|()| follower.check_running())?;
            match follower.failure.lock().clone() {
                Some(cause) if is_lasting(&cause) || worked_at.elapsed() > WAIT_LIMIT => return Err(cause),
                Some(_) => {}
                None => worked_at = Instant::now(),
            }
            match self.state_at(goal) {
                Ok(Some(state)) => {
                    return check_none_stopped(&state, goal).and_then(|()| describe(self.store, self.name, &state));
                }
                // The follower meets the same trouble, and says when it has lasted too long.
                Err(cause) if cause.kind != Kind::Unavailable => return Err(cause),
                _ => std::thread::sleep(TURN),
            }
        }
    }

    fn state_at(&self, goal: &Goal) -> Result<Option<State>> {
        if progress(self.store, &goal.slot)?.is_none_or(|(progress, _)| progress.settled < goal.position) {
            return Ok(None);
        }
        let state = self.read_active()?.filter(|state| state.slot == goal.slot);
        let state = state.ok_or_else(|| error!(Invalid, "it has been dropped meanwhile"))?;
        Ok(Some(state).filter(|state| state.in_phase(&Phase::Copying).next().is_none()))
    }

    /// Returns whether there was such a mirror. Other processes stop following it by themselves.
    pub fn remove(&self, settings: &Settings, stop_follower: impl FnOnce()) -> Result<bool> {
        self.store.check_writable()?;
        let Some(state) = self.read()? else { return Ok(false) };
        let (mut source, slot) = (Source::connect(settings, &check_interrupt)?, &state.slot);
        // Its slot may only have seemed lost, to a call that named another server.
        if state.life == Life::Lost && source.slot(slot)?.is_none() {
            return Ok(false);
        }
        let is_lost = state.life == Life::Active && state.base > 0 && source.sound_slot(slot)?.is_none();
        stop_follower();
        let set_life = |life: Option<Life>| {
            self.edit(Edit { message: "drop a mirror", ..Edit::default() }, |_, stored| {
                if let Some(state) = stored.take_if(|state| state.slot == *slot) {
                    *stored = life.map(|life| State { life, ..state });
                }
                Ok(())
            })
        };
        if let Some(state) = set_life(Some(Life::Dropping))?.filter(|state| state.slot == *slot) {
            term::close(*self, self.store.position(&*self.pool.get()?)?.history, &state)?;
        }
        let locked = poll(WAIT_LIMIT, || {
            if source.try_lock(slot)? { Ok(Some(())) } else { source.break_lock(slot).map(|()| None) }
        })?;
        locked.ok_or_else(|| error!(Unavailable, "another process does not let go of it: try again"))?;
        retry_conflicts(|| source.drop_all(slot))?;
        self.withdraw_posts(slot)?;
        set_life(is_lost.then_some(Life::Lost)).map(|_| true)
    }
}

fn check_none_stopped(state: &State, goal: &Goal) -> Result<()> {
    for (name, table) in
        state.tables.iter().filter(|(name, _)| goal.tables.as_ref().is_none_or(|named| named.contains(name)))
    {
        if let Phase::Stopped(cause) = &table.phase {
            bail!(Invalid, "table {name} is stopped, and the others go on: {cause}. Once that is mended, call again");
        }
    }
    Ok(())
}
