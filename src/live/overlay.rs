//! What a read lays over one table: layers of folded changes, and which of their rows count.

use crate::data::{Batch, Changes, Op, Table};
use crate::error::{Result, error};
use crate::pending::{Outline, cells, fold, sections};
use arrow::buffer::BooleanBuffer;
use std::ops::Range;
use std::sync::Arc;

/// A part of a table's pending rows, as `__lakefront_pending` gives it.
#[derive(Clone, Copy)]
pub enum Part {
    /// Every key whose row in the lake is replaced, deleted or patched.
    Keys,
    Rows,
    Patches,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Keys, Self::Rows, Self::Patches];

    pub fn from_number(number: u64) -> Result<Self> {
        let part = Self::ALL.get(number as usize).copied();
        part.ok_or_else(|| error!(Invalid, "__lakefront_pending is for lakefront's own use"))
    }
}

/// Some consecutive entries, folded.
pub struct Layer {
    pub(super) folded: Changes,
    pub outline: Outline,
}

impl Layer {
    pub fn new(changes: &Changes) -> Result<Self> {
        fold(changes).map(Self::of_folded)
    }

    pub(super) fn of_folded(folded: Changes) -> Self {
        Self { outline: Outline::of(&folded), folded }
    }

    fn span(&self, part: Part) -> Range<usize> {
        let [rows, updates, _] = sections(&self.folded);
        match part {
            Part::Keys => 0..self.folded.len(),
            Part::Rows => rows,
            Part::Patches => updates,
        }
    }

    /// With the columns that `outline` asks for.
    pub fn part(&self, part: Part, outline: &Outline) -> Batch {
        match part {
            Part::Keys => cells(&self.folded, outline.table.key.iter().copied(), self.span(part)),
            Part::Rows => cells(&self.folded, 0..self.folded.columns.len(), self.span(part)),
            Part::Patches => outline.patches(&self.folded, self.span(part)),
        }
    }
}

/// A layer, and which of its rows no later layer has taken the place of.
#[derive(Clone)]
pub struct Shown {
    pub(super) layer: Arc<Layer>,
    pub(super) rows: BooleanBuffer,
}

impl Shown {
    pub fn whole(layer: Layer) -> Self {
        Self { rows: BooleanBuffer::new_set(layer.folded.len()), layer: Arc::new(layer) }
    }

    fn rows_of(&self, part: Part) -> BooleanBuffer {
        let span = self.layer.span(part);
        self.rows.slice(span.start, span.len())
    }
}

/// No key shows twice.
pub struct Overlay {
    pub outline: Outline,
    /// Whether none of the lake's rows shows.
    pub truncates: bool,
    layers: Vec<Shown>,
}

impl Overlay {
    /// `None` if it changes nothing. `truncated` is the table, if it is emptied before these layers.
    pub fn new(mut layers: Vec<Shown>, truncated: Option<&Arc<Table>>) -> Option<Self> {
        layers.retain(|shown| shown.rows.count_set_bits() > 0);
        layers.extend(truncated.map(|table| Shown::whole(Layer::of_folded(Changes::blank(Op::Insert, table, 0)))));
        let mut outline = layers.first()?.layer.outline.clone();
        // Only rows that show count, so that a pin's overlay has the same columns however it is cut into layers.
        outline.patched.clear();
        for shown @ Shown { layer, .. } in &layers {
            let (first, updates) = (layer.span(Part::Patches).start, shown.rows_of(Part::Patches));
            let is_set = |at: &&usize| updates.set_indices().any(|row| layer.folded.names(first + row, **at));
            outline.patched.extend(layer.outline.patched.iter().filter(is_set));
            outline.unfilterable.extend(&layer.outline.unfilterable);
        }
        Some(Self { outline, truncates: truncated.is_some(), layers })
    }

    pub fn len(&self, part: Part) -> usize {
        self.layers.iter().map(|shown| shown.rows_of(part).count_set_bits()).sum()
    }

    /// A batch for each layer, with the rows of it that count. There is at least one.
    pub fn batches(self: Arc<Self>, part: Part) -> impl Iterator<Item = (Batch, BooleanBuffer)> {
        (0..self.layers.len()).map(move |number| {
            let shown = &self.layers[number];
            (shown.layer.part(part, &self.outline), shown.rows_of(part))
        })
    }
}
