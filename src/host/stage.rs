//! Batches that our own queries read, through the table function `__lakefront_rows`.

use super::{Bound, Call, Output, TableFunction};
use crate::data::{Batch, Type};
use crate::error::{Result, error};
use parking_lot::Mutex;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Stage {
    slots: Mutex<Vec<Option<Batch>>>,
}

/// Displays as a table expression. The text is the same for batches of one shape, so a prepared statement serves again.
pub struct Staged {
    stage: Arc<Stage>,
    slot: usize,
    shape: u32,
}

impl Stage {
    pub fn add(self: &Arc<Self>, batch: Batch) -> Staged {
        let mut shape = DefaultHasher::new();
        batch.names.hash(&mut shape);
        batch.columns.iter().for_each(|column| column.ty.hash(&mut shape));
        let mut slots = self.slots.lock();
        let slot = slots.iter().position(Option::is_none).unwrap_or_else(|| {
            slots.push(None);
            slots.len() - 1
        });
        slots[slot] = Some(batch);
        Staged { stage: self.clone(), slot, shape: shape.finish() as u32 }
    }

    fn batch(&self, call: &Call) -> Result<Batch> {
        let slot: u64 = call.get("slot")?;
        let batch = self.slots.lock().get(slot as usize).cloned().flatten();
        batch.ok_or_else(|| error!(Invalid, "__lakefront_rows is for lakefront's own use"))
    }

    pub fn function() -> TableFunction<Self> {
        TableFunction::new("__lakefront_rows", |stage: &Self, call| Ok(Output::batch(stage.batch(call)?)))
            .argument("slot", Type::BigInt)
            .argument("shape", Type::BigInt)
            .binds(|stage, call| Bound::like(&stage.batch(call)?))
    }
}

impl fmt::Display for Staged {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "__lakefront_rows({}, {})", self.slot, self.shape)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.stage.slots.lock()[self.slot] = None;
    }
}
