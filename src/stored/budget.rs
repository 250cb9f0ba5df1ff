//! Counts the memory that the indexes of one lake keep.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Budget {
    most: u64,
    used: Arc<AtomicU64>,
}

/// Its bytes count until it is dropped.
pub struct Charge(Arc<AtomicU64>, u64);

impl Budget {
    pub fn new(most: u64) -> Self {
        Self { most, used: Arc::default() }
    }

    pub fn charge(&self, bytes: usize) -> Option<Charge> {
        let add = |used: u64| used.checked_add(bytes as u64).filter(|sum| *sum <= self.most);
        self.used.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Charge(self.used.clone(), bytes as u64))
    }

    /// Whether so many more bytes leave an eighth free. Filters do, since no lookup works without files and deletes.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.used.load(Relaxed) + bytes as u64 <= self.most - self.most / 8
    }

    pub fn is_half_used(&self) -> bool {
        self.used.load(Relaxed) > self.most / 2
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
