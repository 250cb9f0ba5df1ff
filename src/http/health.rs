//! Whether writes can be taken. Anyone may ask, so a flood of questions must cost the log next to nothing.

use crate::runtime::OpenLake;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

const HOLDS_FOR: Duration = Duration::from_millis(100);
/// A log that takes longer to answer counts as down.
const PATIENCE: Duration = Duration::from_secs(3);

/// The last finding, and its time. It is locked while the next is made.
#[derive(Default)]
pub struct Health(Arc<Mutex<Option<(bool, Instant)>>>);

impl Health {
    pub async fn is_good(&self, lake: &Arc<OpenLake>) -> bool {
        let find = async {
            let (mut last, lake) = (self.0.clone().lock_owned().await, lake.clone());
            if let Some((is_good, _)) = last.filter(|(_, time)| time.elapsed() < HOLDS_FOR) {
                return is_good;
            }
            let look = move || last.insert((lake.check_takes_writes().is_ok(), Instant::now())).0;
            tokio::task::spawn_blocking(look).await.unwrap_or(false)
        };
        tokio::time::timeout(PATIENCE, find).await.unwrap_or(false)
    }
}
