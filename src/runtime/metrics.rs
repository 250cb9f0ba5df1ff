//! What `lakefront_metrics` and `/metrics` show: what this process has counted since it opened a lake, and how the lake stands.

use super::OpenLake;
use crate::error::{Error, Kind, Result};
use crate::store::Written;
use lakefront_core::flush::Flushed;
use parking_lot::Mutex;
use std::time::Instant;

/// The upper bounds of the latency's buckets, in seconds.
const BOUNDS: [f64; 15] =
    [0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10., 30.];

#[derive(Default)]
pub struct Counters(Mutex<Counts>);

#[derive(Clone, Copy, Default)]
struct Counts {
    writes: u64,
    duplicates: u64,
    rows: u64,
    rejected: u64,
    bytes: u64,
    /// In the order of [`Kind::NAMED`].
    refusals: [u64; Kind::NAMED.len()],
    /// How many writes were no slower than each bound.
    within: [u64; BOUNDS.len()],
    seconds: f64,
    flushes: u64,
    flushed_rows: u64,
    flush_failures: u64,
}

impl Counters {
    pub fn count_write(&self, outcome: Result<&Written, &Error>, started: Instant) {
        let (seconds, counts) = (started.elapsed().as_secs_f64(), &mut *self.0.lock());
        match outcome {
            Ok(written) => {
                counts.writes += 1;
                counts.duplicates += u64::from(written.duplicate);
                counts.rows += if written.duplicate { 0 } else { written.row_count };
                counts.rejected += if written.duplicate { 0 } else { written.rejected };
                counts.bytes += written.bytes;
                counts.seconds += seconds;
                counts.within.iter_mut().zip(BOUNDS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
            }
            Err(cause) => {
                let kinds = counts.refusals.iter_mut().zip(Kind::NAMED);
                kinds.for_each(|(count, kind)| *count += u64::from(kind.name() == cause.kind.name()));
            }
        }
    }

    pub(super) fn count_flush(&self, outcome: &Result<Flushed>) {
        let counts = &mut *self.0.lock();
        match outcome {
            Ok(flushed) => {
                counts.flushes += u64::from(flushed.row_count > 0);
                counts.flushed_rows += flushed.row_count;
            }
            Err(_) => counts.flush_failures += 1,
        }
    }
}

/// The samples that Prometheus takes for one metric.
pub struct Metric {
    pub name: &'static str,
    /// `counter`, `gauge` or `histogram`.
    pub kind: &'static str,
    pub help: &'static str,
    pub samples: Vec<Sample>,
}

pub struct Sample {
    /// What a histogram adds to the metric's name.
    pub suffix: &'static str,
    pub label: Option<(&'static str, String)>,
    pub value: f64,
}

fn sample(value: f64) -> Sample {
    Sample { suffix: "", label: None, value }
}

fn labelled(name: &'static str, label: impl ToString, value: u64) -> Sample {
    Sample { label: Some((name, label.to_string())), ..sample(value as f64) }
}

fn counter(name: &'static str, help: &'static str, count: u64) -> Metric {
    Metric { name, kind: "counter", help, samples: vec![sample(count as f64)] }
}

/// Without a sample, if the value is not known.
fn gauge(name: &'static str, help: &'static str, value: Option<f64>) -> Metric {
    Metric { name, kind: "gauge", help, samples: value.into_iter().map(sample).collect() }
}

impl Counts {
    fn metrics(&self) -> Vec<Metric> {
        let refusals = Kind::NAMED.iter().zip(self.refusals).map(|(kind, count)| labelled("kind", kind.name(), count));
        let buckets = BOUNDS.iter().zip(self.within).map(|(bound, count)| labelled("le", bound, count));
        let buckets =
            buckets.chain([labelled("le", "+Inf", self.writes)]).map(|one| Sample { suffix: "_bucket", ..one });
        let totals = [("_sum", self.seconds), ("_count", self.writes as f64)];
        vec![
            counter("lakefront_writes_total", "Writes that succeeded, duplicates included.", self.writes),
            counter("lakefront_duplicates_total", "Writes that had been sent before.", self.duplicates),
            counter("lakefront_written_rows_total", "Rows that were stored.", self.rows),
            counter("lakefront_written_bytes_total", "Bytes that those rows were stored in.", self.bytes),
            counter("lakefront_rejected_rows_total", "Bad rows that were stored as dead letters.", self.rejected),
            Metric {
                samples: refusals.collect(),
                ..counter("lakefront_refusals_total", "Writes that failed, by the kind of their error.", 0)
            },
            Metric {
                name: "lakefront_write_seconds",
                kind: "histogram",
                help: "How long the writes that succeeded took.",
                samples: buckets.chain(totals.map(|(suffix, value)| Sample { suffix, ..sample(value) })).collect(),
            },
            counter("lakefront_flushes_total", "Flushes that moved rows into the lake.", self.flushes),
            counter("lakefront_flushed_rows_total", "Rows that those flushes moved.", self.flushed_rows),
            counter("lakefront_flush_failures_total", "Flushes that failed for any table.", self.flush_failures),
        ]
    }
}

impl OpenLake {
    pub fn metrics(&self) -> Vec<Metric> {
        let (counts, standing) = (*self.counters.0.lock(), self.standing());
        let is_reached = standing.failure.is_none();
        let pause = is_reached.then(|| self.store.node().paused_for().ok()).flatten().map(Option::unwrap_or_default);
        let flag = |is_so: bool| Some(f64::from(is_so));
        let duties = self.worker.duties().map(|(name, is_failing)| labelled("duty", name, is_failing.into()));
        let mut metrics = counts.metrics();
        metrics.extend([
            gauge("lakefront_reachable", "1 if the WAL and the catalog answer.", flag(is_reached)),
            gauge("lakefront_pending_rows", "Rows that wait for a flush.", Some(standing.backlog.rows as f64)),
            gauge("lakefront_pending_bytes", "Bytes that wait for a flush.", Some(standing.backlog.bytes as f64)),
            gauge(
                "lakefront_flush_lag_seconds",
                "The age of the oldest pending write.",
                Some(standing.lag.as_secs_f64()),
            ),
            gauge("lakefront_dead_letters", "Writes that no longer fit.", standing.dead_letters.map(|all| all as f64)),
            gauge("lakefront_is_flusher", "1 in the process that flushes.", flag(self.is_flusher())),
            gauge("lakefront_pause_seconds", "What is left of a pause.", pause.map(|left| left.as_secs_f64())),
            Metric {
                samples: duties.collect(),
                ..gauge("lakefront_duty_failing", "1 while a background duty fails.", None)
            },
        ]);
        metrics
    }
}
