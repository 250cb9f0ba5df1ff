//! Where DuckLake's pruning and statistics cannot be trusted in a table, and SQL that reads it without them.
//!
//! `statistics`, `buckets` and `widening` give the faults. `TRY(column)` hides a column's statistics from DuckDB, and its
//! filters from DuckLake and Parquet. Only doubtful columns are read so, and the others prune as ever.

use super::buckets::{is_hashed_as_text, side_by_side};
use super::early_deletes::{self, has_deletes_sql};
use super::statistics::{MEND, has_forgotten, leaves, may_have_skipped};
use crate::data::{Table, Type, Value};
use crate::ducklake::changes_made::may_name_sql;
use crate::ducklake::{Catalog, Change, DataFile, FLUSH_INLINED, Lake, Schema};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, SnapshotId, TableId};
use crate::sql;
use lakefront_core::ports::Snapshot;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// For how many snapshots a table's doubts are kept: the newest, and those of a few open transactions.
const MOST_KEPT: usize = 4;

/// Of one table at one snapshot. A column is known by its position.
#[derive(Clone, Debug, Default)]
pub struct Doubts {
    /// The columns by which DuckLake would skip the wrong files.
    unprunable: BTreeSet<usize>,
    /// The columns whose statistics for the whole table may be wrong. A commit mends those first.
    misstated: BTreeSet<usize>,
    /// Whether cached statistics may be of an old type. DuckDB then fails on any filter in the scan.
    is_mistyped: bool,
    /// The columns that DuckLake files under the wrong bucket unless their rows lie side by side.
    fragile: BTreeSet<usize>,
    /// Whether plain SQL may have inlined a row and deleted or updated it in one transaction. DuckLake then keeps the row's
    /// values as bounds, sees no delete, and answers `min` and `max` from the bounds.
    may_be_loose: bool,
    /// Whether there are delete files, to which a later commit may add [`early_deletes`].
    has_deletes: bool,
    /// The ids of the leaves whose bounds are to be widened.
    unproven: Vec<ColumnId>,
    /// Files from before a change of buckets or types, which filters miss until they are written anew.
    pub outdated: Vec<DataFile>,
}

/// By snapshot id, with the table's layout.
type Known = BTreeMap<SnapshotId, (i64, Arc<Doubts>)>;

/// By table id.
#[derive(Default)]
pub(in crate::ducklake) struct KnownDoubts(Mutex<HashMap<TableId, Known>>);

impl KnownDoubts {
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Doubts {
    /// For a read of the whole table, which has no use for pruning.
    pub fn of_all(table: &Table) -> Self {
        Self { misstated: leaves(table).iter().map(|leaf| leaf.position).collect(), ..Self::default() }
    }

    /// SQL by which a commit compares `cell`, which is of the column at `position`.
    pub fn read(&self, position: usize, cell: String) -> String {
        if self.unprunable.contains(&position) { format!("TRY({cell})") } else { cell }
    }

    /// SQL by which to write `value` to the column at `position`.
    pub fn write(&self, position: usize, value: String) -> String {
        if self.fragile.contains(&position) { side_by_side(&value) } else { value }
    }

    /// The columns that each `UPDATE` must set through [`Doubts::write`]. With any, a `MERGE` is unsafe.
    pub fn fragile(&self) -> &BTreeSet<usize> {
        &self.fragile
    }

    /// The table at a snapshot, as `lake_row`. The caller must find out whether a later commit has deleted from it.
    pub fn source(&self, table: &Table, attachment: &str, snapshot: SnapshotId) -> String {
        self.shield(table, table.at_snapshot(attachment, snapshot))
    }

    /// As [`Doubts::source`], and right whatever commits later. Binding it may take a connection from the pool.
    pub fn intact_source(&self, lake: &Lake, table: &Table, attachment: &str, snapshot: SnapshotId) -> String {
        if !self.has_deletes {
            return self.source(table, attachment, snapshot);
        }
        self.shield(table, early_deletes::source(&lake.name, table, attachment, snapshot))
    }

    /// No filter on a float or a blob is safe. DuckLake reads a float back as another number and overlooks NaN, and
    /// Parquet's Bloom filter tells the two zeros apart, and is asked for a blob's text instead of its bytes.
    fn shield(&self, table: &Table, stored: String) -> String {
        let hidden = table.fields.iter().enumerate().filter(|(position, field)| {
            self.unprunable.contains(position)
                || self.misstated.contains(position)
                || matches!(field.ty, Type::Float | Type::Double | Type::Blob)
        });
        let hidden =
            sql::list(hidden.map(|(_, field)| format!("TRY(lake_row.{0}) AS {0}", sql::identifier(&field.name))));
        if hidden.is_empty() && !self.may_be_loose {
            return stored;
        }
        let replace = if hidden.is_empty() { String::new() } else { format!("REPLACE ({hidden})") };
        // No aggregate of a union is answered from statistics, and filters still reach the scan.
        let nulls = sql::list(table.fields.iter().map(|_| "NULL".to_owned()));
        let nothing = if self.may_be_loose { format!("UNION ALL SELECT {nulls} FROM range(0)") } else { String::new() };
        // No filter is moved below an offset.
        let barrier = if self.is_mistyped { "OFFSET 0" } else { "" };
        format!("(SELECT * {replace} FROM {stored} {nothing} {barrier}) AS lake_row")
    }

    /// Whether lakefront's own commits leave these doubts as they are.
    fn are_settled(&self) -> bool {
        self.unprunable == self.fragile && self.misstated.is_empty() && self.outdated.is_empty()
    }
}

impl Lake {
    /// `table` is of `schema`, and that is of `snapshot`. This costs one query for each new snapshot, and a look at the
    /// statistics of the table's files once anyone but lakefront has changed it.
    pub fn doubts(
        &self,
        connection: &Connection,
        schema: &Schema,
        table: &Table,
        snapshot: Snapshot,
    ) -> Result<Arc<Doubts>> {
        let mut doubts = self.stored_doubts(connection, schema, table, snapshot)?;
        // DuckLake compares a filter with the files' bounds by the global collation, though those were found by bytes.
        if connection.global_collation()?.is_some() {
            let texts =
                table.fields.iter().enumerate().filter(|(_, field)| matches!(field.ty, Type::Varchar | Type::Json));
            Arc::make_mut(&mut doubts).unprunable.extend(texts.map(|(position, _)| position));
        }
        Ok(doubts)
    }

    fn stored_doubts(
        &self,
        connection: &Connection,
        schema: &Schema,
        table: &Table,
        snapshot: Snapshot,
    ) -> Result<Arc<Doubts>> {
        let known = self.known_doubts.0.lock().get(&table.id).and_then(|known| {
            let (id, (layout, doubts)) = known.range(..=snapshot.id).next_back()?;
            (*layout == table.layout).then(|| (*id, doubts.clone()))
        });
        let doubts = match known {
            Some((id, doubts)) if id == snapshot.id => return Ok(doubts),
            Some((id, doubts))
                if doubts.are_settled() && self.is_undisturbed(connection, (table, &doubts), id, snapshot.id)? =>
            {
                doubts
            }
            _ => Arc::new(self.find_doubts(connection, schema, table, snapshot.id)?),
        };
        let mut known = self.known_doubts.0.lock();
        known.retain(|id, _| schema.tables.contains_key(id));
        let known = known.entry(table.id).or_default();
        if known.len() >= MOST_KEPT {
            known.pop_first();
        }
        known.insert(snapshot.id, (table.layout, doubts.clone()));
        Ok(doubts)
    }

    /// Whether the last look at a table has left something to mend. It asks the catalog nothing.
    pub fn is_known_to_need_mending(&self, table_id: TableId) -> bool {
        let known = self.known_doubts.0.lock();
        let newest = known.get(&table_id).and_then(|known| known.values().next_back());
        newest.is_some_and(|(_, doubts)| !doubts.unproven.is_empty() || !doubts.outdated.is_empty())
    }

    /// Widens the bounds that may be wrong, or are about to be. Returns whether there were any.
    pub fn mend_statistics(
        &self,
        connection: &Connection,
        schema: &Schema,
        table: &Table,
        snapshot: Snapshot,
    ) -> Result<bool> {
        let unproven = &self.doubts(connection, schema, table, snapshot)?.unproven;
        if !unproven.is_empty() {
            self.widen_bounds(connection, (schema, table), unproven, "")?;
        }
        Ok(!unproven.is_empty())
    }

    /// Whether only lakefront has touched the table in the snapshots above `after`, and no bounds are forgotten. A flush of
    /// inlined rows counts as a stranger's: it writes them by the types and buckets that they were inlined under. So does
    /// a commit of both files and inlined rows, and the first delete file.
    fn is_undisturbed(
        &self,
        connection: &Connection,
        (table, doubts): (&Table, &Doubts),
        after: SnapshotId,
        last: SnapshotId,
    ) -> Result<bool> {
        let (id, leaves) = (table.id, leaves(table));
        let is_nested = table.fields.iter().any(|field| field.ty.is_nested());
        let query = format!(
            "SELECT CASE WHEN count(*) = {last} - {after} AND NOT {} AND NOT {} AND NOT {} THEN 'yes' ELSE 'no' END
                 AS answer
             FROM {{ducklake_snapshot_changes}} WHERE snapshot_id > {after} AND snapshot_id <= {last} AND (
                 author = 'lakefront' AND commit_message NOT LIKE '{FLUSH_INLINED}%' AND NOT ({} AND {}) OR NOT {})",
            if leaves.is_empty() { "false".into() } else { has_forgotten(id, &leaves) },
            if doubts.has_deletes { "false".into() } else { has_deletes_sql(id) },
            if is_nested { may_have_skipped(id, after) } else { "false".into() },
            may_name_sql(Some(Change::Insert), id),
            may_name_sql(Some(Change::InlinedInsert), id),
            may_name_sql(None, id)
        );
        let answer = match self.catalog {
            // DuckDB would fetch the whole of each table.
            Catalog::Sqlite(_) => {
                self.native_value(connection, &crate::ducklake::metadata::expand(&query, sql::identifier))?
            }
            _ => self.catalog_value(connection, &query)?,
        };
        Ok(answer == Value::from("yes"))
    }

    fn find_doubts(
        &self,
        connection: &Connection,
        schema: &Schema,
        table: &Table,
        snapshot: SnapshotId,
    ) -> Result<Doubts> {
        let holds = |condition: String| self.catalog_value::<bool>(connection, &format!("SELECT {condition} AS holds"));
        let (buckets, bounded) = (self.buckets(connection, table, snapshot)?, self.bounded(connection, table)?);
        let mut doubts =
            Doubts { unproven: self.unproven_bounds(connection, table.id, &bounded, snapshot)?, ..Doubts::default() };
        doubts.unproven.extend(self.unproven_by_inlined(connection, table.id, &bounded)?);
        // A column, and SQL for whether a file is outdated as to that column.
        let mut changes: Vec<_> =
            buckets.iter().map(|bucket| (bucket.position, bucket.is_foreign_sql(table))).collect();
        for widening in self.widenings(connection, table, snapshot)? {
            let (position, id) = (widening.leaf.position, widening.leaf.field.id);
            let may_be_cached = holds(widening.may_be_cached_sql(snapshot))?;
            doubts.is_mistyped |= may_be_cached;
            if may_be_cached || bounded.iter().any(|leaf| leaf.field.id == id) {
                doubts.unproven.push(id);
            }
            let is_bucketed = buckets.iter().any(|bucket| bucket.position == position);
            if !widening.keeps_filters() || is_bucketed && !widening.keeps_buckets() {
                changes.push((position, format!("begin_snapshot <= {}", widening.snapshot)));
            }
            if !widening.keeps_filters() && holds(widening.may_be_inlined_sql(table.id))? {
                doubts.unprunable.insert(position);
            }
        }
        if !changes.is_empty() {
            let conditions: Vec<_> = changes.iter().map(|(_, condition)| condition.as_str()).collect();
            let has_rows = format!(
                "record_count > (SELECT coalesce(max(delete_count), 0) FROM {{ducklake_delete_file}} AS deletes
                     WHERE deletes.data_file_id = data.data_file_id AND coalesce(partial_max, begin_snapshot) <= {snapshot})"
            );
            let condition = format!("({}) AND {has_rows}", conditions.join(" OR "));
            doubts.outdated = self.files_where(connection, schema, table, snapshot, &condition)?;
        }
        // Plain SQL can put such a column's rows under the wrong bucket at any time, and leaves no trace of it.
        let positions = buckets.iter().map(|bucket| bucket.position);
        doubts.fragile = positions.filter(|position| is_hashed_as_text(&table.fields[*position].ty)).collect();
        doubts.unprunable.extend(&doubts.fragile);
        doubts.unprunable.extend(changes.iter().filter(|_| !doubts.outdated.is_empty()).map(|(position, _)| position));
        // Once snapshots have expired, nothing tells who inlined the rows.
        doubts.may_be_loose = holds(format!(
            "EXISTS (SELECT 1 FROM {{ducklake_snapshot_changes}} WHERE coalesce(author, '') <> 'lakefront' AND {})
             OR (SELECT min(snapshot_id) FROM {{ducklake_snapshot}})
                > (SELECT min(begin_snapshot) FROM {{ducklake_column}} WHERE table_id = {id})",
            may_name_sql(Some(Change::InlinedInsert), table.id),
            id = table.id
        ))?;
        doubts.has_deletes = holds(has_deletes_sql(table.id))?;
        // A transaction that began before a mend still has the statistics that were mended.
        let is_mended = holds(format!(
            "EXISTS (SELECT 1 FROM {{ducklake_snapshot_changes}} WHERE snapshot_id > {snapshot} AND commit_message = '{MEND}')"
        ))?;
        let unproven = leaves(table).into_iter().filter(|leaf| is_mended || doubts.unproven.contains(&leaf.field.id));
        doubts.misstated = unproven.map(|leaf| leaf.position).collect();
        Ok(doubts)
    }
}
