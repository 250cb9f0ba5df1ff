//! A follower's thread: it waits for the lead, holds it for as long as all goes well, and starts over after anything else.

use super::copy::Snapshot;
use super::link::Link;
use super::lookout::Lookout;
use super::reader::Reader;
use super::reshape::reshape;
use super::source::Source;
use super::state::{Phase, State};
use super::status::Herald;
use super::stream::Stream;
use super::term::Term;
use super::{Follower, Halt, Led, Mirror, Position};
use crate::error::{Error, Kind, Result, bail, guard};
use crate::sql;
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A conflict that has not passed by a pause of this length counts as a failure.
const PATIENCE: Duration = Duration::from_secs(1);
const STANDBY: Duration = Duration::from_millis(250);

impl Follower {
    /// Returns once it is stopped, or the mirror is dropped.
    pub fn run(&self, mirror: Mirror) {
        let (mut pause, go_on) = (Duration::ZERO, || self.check_running());
        while self.signal.sleep(pause) {
            let mut has_worked = false;
            let outcome = guard(|| self.lead(mirror, &go_on, &mut has_worked));
            pause = if has_worked || outcome.is_ok() {
                SHORTEST_PAUSE
            } else {
                (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
            };
            match outcome {
                Err(cause) if !self.signal.is_stopped() && (cause.kind != Kind::Conflict || pause > PATIENCE) => {
                    self.report(mirror, cause);
                }
                _ => {}
            }
        }
    }

    fn report(&self, mirror: Mirror, cause: Error) {
        // The lake may be what has failed.
        let _ = guard(|| mirror.post_error(&cause));
        if self.failure.lock().replace(cause.clone()).as_ref() != Some(&cause) {
            (mirror.log)(&format!("fails, and will be tried again: {}", cause.redacted()));
        }
    }

    fn lead(&self, mirror: Mirror, go_on: &dyn Fn() -> Result<()>, has_worked: &mut bool) -> Result<()> {
        let mut source = Source::connect(&self.source, go_on)?;
        let Some((mut replication, state)) = self.wait_for_lead(mirror, &mut source)? else {
            self.signal.stop();
            return Ok(());
        };
        let mut herald = Herald::new(mirror.store, self, &state.slot)?;
        let mut term = begin(mirror, &state, &mut source, &mut replication, &mut herald)?;
        // It is kept until the outcome is stored, so that no other takes the lead first.
        let mut link = Link::new(replication);
        let outcome = match self.work(&mut term, &mut herald, source, &mut link) {
            Ok(()) | Err(Halt::Again) => Ok(()),
            Err(Halt::Failed(cause)) => Err(cause),
            Err(Halt::Copy(name)) => term.set_phase(&name, Phase::Copying),
            Err(Halt::Stop(name, cause)) => term.set_phase(&name, Phase::Stopped(cause.redacted())),
        };
        *has_worked = herald.settled > 0;
        outcome.inspect_err(|_| drop(herald.resign()))
    }

    /// Returns the connection that has the lock. `None` if the mirror has been dropped.
    fn wait_for_lead<'a>(&self, mirror: Mirror, source: &mut Source<'a>) -> Result<Option<(Source<'a>, State)>> {
        let Some(State { slot, .. }) = mirror.read_active()? else { return Ok(None) };
        source.slot(&slot)?;
        while source.is_locked(&slot)? {
            *self.failure.lock() = None;
            self.signal.sleep(STANDBY);
            self.check_running()?;
        }
        let mut replication = source.for_replication(&self.source)?;
        if !replication.try_lock(&slot)? {
            bail!(Conflict, "another process has taken the lead");
        }
        match mirror.read_active()? {
            Some(state) if state.slot != slot => bail!(Conflict, "it has been made anew meanwhile"),
            state => Ok(state.map(|state| (replication, state))),
        }
    }

    fn work<'a>(
        &'a self,
        term: &mut Term<'a>,
        herald: &mut Herald<'a>,
        mut source: Source<'a>,
        link: &mut Link<'a>,
    ) -> Led<()> {
        let looked = source.end()?;
        let to_copy = reshape(term, &mut source)?;
        let (mut snapshot, lag, started) = (None, herald.lag, Instant::now());
        if !to_copy.is_empty() {
            let replication = source.for_replication(&self.source)?;
            snapshot = Some(Snapshot::take(replication, &mut source, term, &to_copy, &mut |source| {
                herald.lag = lag + started.elapsed();
                herald.post_if_due(source)
            })?);
        }
        let mut lookout = Lookout::new(source, &term.state, looked);
        if snapshot.is_none() || !lookout.tables.is_empty() {
            // The other tables are brought to the copy's position, and wait there.
            let until = snapshot.as_ref().map_or(Position::MAX, |snapshot| snapshot.position);
            link.start(&term.state.slot, term.position)?;
            let reader = Reader::new(link, &mut lookout, term.position, until)?;
            Stream { follower: self, term, herald, reader }.run()?;
        }
        let Some(mut snapshot) = snapshot else { return Ok(()) };
        let (lag, started) = (herald.lag, Instant::now());
        let mut meanwhile = || {
            herald.lag = lag + started.elapsed();
            link.keep_alive().and_then(|()| herald.post_if_due(&mut lookout.source))
        };
        for (name, description) in &to_copy {
            snapshot.copy(term, name, description, &mut meanwhile).map_err(|cause| Halt::at(name, cause))?;
        }
        Ok(())
    }
}

/// Makes the slot if there is none yet, and starts a term.
fn begin<'a>(
    mirror: Mirror<'a>,
    state: &State,
    source: &mut Source,
    replication: &mut Source,
    herald: &mut Herald,
) -> Result<Term<'a>> {
    source.check_ready(state.base == 0)?;
    if state.base == 0 {
        source.drop_all(&state.slot)?;
        source.create_publications(&state.slot)?;
        replication.create_slot(&state.slot, false, &mut || herald.post_if_due(source))?;
    }
    let Some(slot) = source.sound_slot(&state.slot)? else {
        let names = sql::list([&mirror.store.lake().name, mirror.name].map(sql::literal));
        bail!(
            Invalid,
            "the source has lost the replication slot {} or its publications, or this is another server. To copy the tables \
             again, run CALL lakefront_drop_mirror({names}, source), and then lakefront_mirror",
            state.slot
        );
    };
    let end = source.end()?;
    Term::begin(mirror, state, |state, stored| {
        if (slot.confirmed..=end).contains(&stored) {
            return stored;
        }
        // The lake or the source has gone back in time, so some changes cannot be had.
        state
            .tables
            .values_mut()
            .filter(|table| table.phase == Phase::Following)
            .for_each(|table| table.phase = Phase::Copying);
        slot.confirmed
    })
}
