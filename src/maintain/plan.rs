//! Which files are worth compacting. Nothing here reads or writes.

use crate::ducklake::DataFile;
use std::collections::BTreeMap;
use std::ops::Range;

/// A file is small below this, or below half of the lake's `target_file_size`.
pub const SMALL_BYTES: u64 = 32 << 20;
/// What one commit takes on. It bounds the memory, and the time for which the lock is held.
pub const BATCH_BYTES: u64 = 64 << 20;
const BATCH_ROWS: u64 = 2_000_000;
const BATCH_FILES: usize = 500;
/// With this many small files in a partition, reads are slow enough not to wait for the tick.
pub const CROWD: usize = 8;
/// So they are with this many rows deleted from a file.
pub const MANY_DELETED: u64 = 50_000;
/// A smaller delete file costs a flush less than its commit does.
pub const DEAR_DELETE_BYTES: u64 = 64 << 10;
/// Maintenance writes a file anew if this many more flushes would spend as much on its delete file.
const FLUSHES_AHEAD: u64 = 64;
/// Below this, a file costs less to copy than to open.
const TINY_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Only what slows reads now.
    Crowded,
    /// Files of like size, so that a row is copied only a few times in its life.
    Tiered,
    Thorough,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub effort: Effort,
    pub small_bytes: u64,
    pub batch_bytes: u64,
}

impl Policy {
    /// The sets of small files that should each become one. `key` is equal for files that can.
    pub fn groups<'a, K: Ord>(
        self,
        files: impl IntoIterator<Item = &'a DataFile>,
        key: impl Fn(&'a DataFile) -> K,
    ) -> Vec<Vec<&'a DataFile>> {
        let mut groups: BTreeMap<K, Vec<&DataFile>> = BTreeMap::new();
        for file in files.into_iter().filter(|file| file.bytes < self.small_bytes && !is_dead(file)) {
            groups.entry(key(file)).or_default().push(file);
        }
        groups.into_values().filter_map(|group| self.smallest(group)).collect()
    }

    fn smallest(self, mut files: Vec<&DataFile>) -> Option<Vec<&DataFile>> {
        let is_crowded = files.len() >= CROWD;
        files.sort_by_key(|file| file.bytes);
        let (mut total, mut count) = (0, 0);
        for (position, file) in files.iter().enumerate() {
            if self.effort == Effort::Thorough || file.bytes <= TINY_BYTES.max(2 * total) {
                count = position + 1;
            }
            total += file.bytes;
        }
        files.truncate(count);
        (if self.effort == Effort::Crowded { is_crowded && count >= CROWD / 2 } else { count >= 2 }).then_some(files)
    }

    /// Whether a file is worth writing anew, as a quarter or more of its rows are deleted or its delete file is dear.
    pub fn is_wasteful(self, file: &DataFile) -> bool {
        let least = if self.effort == Effort::Crowded { MANY_DELETED } else { 1 };
        let is_hollow = file.deleted >= least && file.deleted * 4 >= file.rows;
        (is_hollow || self.is_dear(file, file.delete_writes)) && !is_dead(file)
    }

    /// Whether a delete file that was written so often, growing evenly, has cost as much as its data file would. A stream of
    /// upserts writes the fewest bytes if the data file is written anew just then.
    pub fn is_dear(self, file: &DataFile, writes: u64) -> bool {
        let ahead = if self.effort == Effort::Crowded { 0 } else { FLUSHES_AHEAD };
        file.delete_bytes >= DEAR_DELETE_BYTES && file.delete_bytes.saturating_mul(writes / 2 + ahead) >= file.bytes
    }

    /// The files of the next commit: whole groups while they fit, or else the start of the first.
    pub fn batch(self, groups: &[Vec<&DataFile>], at_least: usize) -> Vec<DataFile> {
        let mut batch: Vec<&DataFile> = Vec::new();
        let fits = |files: &[&DataFile]| {
            files.len() <= BATCH_FILES
                && files.iter().map(|file| file.bytes).sum::<u64>() <= self.batch_bytes
                && files.iter().map(|file| file.rows).sum::<u64>() <= BATCH_ROWS
        };
        for group in groups {
            let before = batch.len();
            batch.extend(group);
            if !fits(&batch) {
                let fitting = || (1..=group.len()).take_while(|count| fits(&group[..*count])).count();
                batch.truncate(if before > 0 { before } else { fitting().max(at_least) });
                break;
            }
        }
        batch.into_iter().cloned().collect()
    }

    /// The positions that each commit rewrites. Only a single file that is too large for one takes several.
    pub fn slices(self, batch: &[DataFile]) -> Vec<Range<u64>> {
        let rows = batch.iter().map(|file| file.rows).max().unwrap_or_default();
        let count = match batch {
            [file] => file.bytes.div_ceil(self.batch_bytes.max(BATCH_BYTES / 4)).max(1),
            _ => 1,
        };
        let step = rows.div_ceil(count);
        (0..count).map(|slice| slice * step..(slice + 1) * step).collect()
    }
}

pub fn is_dead(file: &DataFile) -> bool {
    file.deleted > 0 && file.deleted == file.rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(bytes: u64) -> DataFile {
        DataFile { bytes, rows: 100, ..DataFile::default() }
    }

    fn policy(effort: Effort) -> Policy {
        Policy { effort, small_bytes: SMALL_BYTES, batch_bytes: BATCH_BYTES }
    }

    #[test]
    fn a_week_of_flushes_leaves_few_files_and_copies_each_row_a_few_times() {
        for flush_bytes in [20 << 10, 1 << 20] {
            let (mut files, mut copied, mut most) = (Vec::new(), 0, 0);
            for _ in 0..120_960 {
                files.push(file(flush_bytes));
                files.sort_by_key(|file| file.bytes);
                most = most.max(files.len());
                if let Some(group) = policy(Effort::Crowded).groups(&files, |_| ()).first() {
                    let (count, bytes) = (group.len(), group.iter().map(|file| file.bytes).sum());
                    copied += bytes;
                    files.splice(..count, (bytes < SMALL_BYTES).then(|| file(bytes)));
                }
            }
            assert!(most <= 12, "{most} small files");
            assert!(copied <= 8 * 120_960 * flush_bytes, "{} copies", copied / 120_960 / flush_bytes);
        }
    }

    #[test]
    fn a_stream_of_scattered_upserts_writes_near_the_fewest_bytes() {
        for (bytes, growth) in [(250 << 20, 400), (25 << 20, 400), (250 << 20, 4000)] {
            let after = |writes| DataFile {
                rows: u64::MAX,
                deleted: 1,
                delete_bytes: growth * writes,
                delete_writes: writes,
                ..file(bytes)
            };
            let cost = |flushes: u64| bytes / flushes + growth * flushes / 2;
            let chosen = (1..).find(|writes| policy(Effort::Crowded).is_wasteful(&after(*writes))).unwrap();
            assert!(cost(chosen) * 100 <= (1..10_000).map(cost).min().unwrap() * 101);
        }
    }

    #[test]
    fn only_a_thorough_run_copies_a_large_file_for_a_tiny_one() {
        let files = [file(10 << 20), file(1000)];
        assert!(policy(Effort::Tiered).groups(&files, |_| ()).is_empty());
        assert_eq!(policy(Effort::Thorough).groups(&files, |_| ())[0].len(), 2);
    }

    #[test]
    fn a_batch_is_bounded_and_slices_cover_a_large_file() {
        let (files, policy) = (vec![file(30 << 20); 9], policy(Effort::Thorough));
        assert_eq!(policy.batch(&policy.groups(&files, |_| ()), 2).len(), 2);
        assert_eq!(policy.slices(&[file(150 << 20)]), [0..34, 34..68, 68..102]);
    }
}
