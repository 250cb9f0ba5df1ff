//! How much a process flushes at once, and how often. Both follow what its last flushes have cost.

use super::Limits;
use std::time::Duration;

/// Below this, a want of memory is not the batch's fault.
const LEAST_ROOM: u64 = 64 << 10;
/// How many bytes a second the flushes may spend on repeating older files, before they come less often.
const REPEATED_A_SECOND: f64 = 32_768.0;

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    limits: Limits,
    /// The weight that a batch may have.
    pub room: u64,
    /// How old a pending write gets before a flush is due.
    pub interval: Duration,
}

impl Pace {
    pub fn new(limits: Limits) -> Self {
        Self { limits, room: most_room(&limits), interval: limits.flush_interval }
    }

    /// After a batch of this weight has met the memory limit. Returns false if a smaller one would not help.
    pub fn halve(&mut self, weight: u64) -> bool {
        let half = self.room.min(weight) / 2;
        self.room = if half < LEAST_ROOM { most_room(&self.limits) } else { half };
        half >= LEAST_ROOM
    }

    /// The room comes back slowly, so that few flushes fail while memory stays short.
    pub fn note_commit(&mut self, weight: u64, repeated_bytes: u64) {
        if weight >= self.room / 2 {
            self.room = most_room(&self.limits).min(self.room + self.room / 8);
        }
        let Limits { flush_interval, longest_flush_interval, .. } = self.limits;
        let affordable = Duration::from_secs_f64(repeated_bytes as f64 / REPEATED_A_SECOND);
        self.interval = affordable.min(longest_flush_interval).max(flush_interval);
    }
}

/// While it is joined and folded, a batch is in memory twice over.
fn most_room(limits: &Limits) -> u64 {
    (limits.max_pending_bytes / 4).clamp(1 << 20, 64 << 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(longest_seconds: u64) -> Pace {
        let (flush_interval, longest_flush_interval) = (Duration::from_secs(5), Duration::from_secs(longest_seconds));
        let (flush_rows, max_pending_bytes, cache_bytes) = (1, 256 << 20, 0);
        Pace::new(Limits { flush_interval, longest_flush_interval, flush_rows, max_pending_bytes, cache_bytes })
    }

    #[test]
    fn the_room_halves_down_to_a_floor_and_comes_back_with_full_batches() {
        let mut pace = pace(5);
        assert!(pace.halve(10 << 20));
        pace.note_commit(1000, 0);
        assert_eq!(pace.room, 5 << 20);
        (0..30).for_each(|_| pace.note_commit(pace.room, 0));
        assert_eq!(pace.room, 64 << 20);
        assert_eq!(std::iter::from_fn(|| pace.halve(u64::MAX).then_some(())).count(), 10);
        assert_eq!(pace.room, 64 << 20);
    }

    #[test]
    fn dear_flushes_come_less_often_within_the_limits() {
        let after = |mut pace: Pace, repeated| {
            pace.note_commit(0, repeated);
            pace.interval.as_secs()
        };
        assert_eq!([0, 1 << 20, 1 << 30].map(|repeated| after(pace(60), repeated)), [5, 32, 60]);
        assert_eq!(after(pace(5), 1 << 30), 5);
    }
}
