//! Partitions by `bucket`, in which DuckLake has two faults.
//!
//! It looks for a value only in the files that have its bucket's number, whatever they were partitioned by when they were
//! written. And where it hashes a value's text, it takes the value from the wrong row, or from beyond the last, unless the
//! rows lie side by side in memory. After a filter, a join or a `MERGE` they do not.

use crate::data::{Table, Type};
use crate::ducklake::Lake;
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, SnapshotId};

/// One `bucket(count, column)` of a table's partitioning.
pub(in crate::ducklake) struct Bucket {
    /// Its place in the partitioning.
    pub index: i64,
    /// Of its column.
    pub position: usize,
    pub count: u32,
}

impl Bucket {
    /// SQL on `ducklake_data_file` for whether a file was written without this bucket.
    pub fn is_foreign_sql(&self, table: &Table) -> String {
        format!(
            "coalesce(partition_id, -1) NOT IN (SELECT partition_id FROM {{ducklake_partition_column}}
                 WHERE table_id = {} AND partition_key_index = {} AND column_id = {} AND transform = 'bucket({})')",
            table.id, self.index, table.fields[self.position].id, self.count
        )
    }

    /// DuckDB's SQL for the bucket of `value`.
    pub fn number_sql(&self, value: &str) -> String {
        format!("(murmur3_32({}) & 2147483647) % {}", side_by_side(value), self.count)
    }
}

/// SQL for a copy of `value` whose rows lie side by side.
pub fn side_by_side(value: &str) -> String {
    format!("list_extract([{value}], 1)")
}

pub(in crate::ducklake) fn is_hashed_as_text(ty: &Type) -> bool {
    let is_unsigned = *ty != Type::TimeTz && ty.arrow().is_unsigned_integer();
    is_unsigned
        || ty.is_nested()
        || matches!(ty, Type::HugeInt | Type::UHugeInt | Type::Uuid | Type::Interval | Type::Decimal(19.., _))
}

impl Lake {
    pub(in crate::ducklake) fn buckets(
        &self,
        connection: &Connection,
        table: &Table,
        snapshot: SnapshotId,
    ) -> Result<Vec<Bucket>> {
        let query = format!(
            "SELECT partition_key_index, column_id, transform
             FROM {{ducklake_partition_column}} JOIN {{ducklake_partition_info}} USING (partition_id, table_id)
             WHERE table_id = {} AND begin_snapshot <= {snapshot} AND coalesce(end_snapshot > {snapshot}, true)",
            table.id
        );
        let mut buckets = Vec::new();
        for row in self.catalog_rows(connection, &query)? {
            let (index, id, transform): (i64, ColumnId, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let count = transform.strip_prefix("bucket(").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
            let position = table.fields.iter().position(|field| field.id == id);
            buckets.extend(position.zip(count).map(|(position, count)| Bucket { index, position, count }));
        }
        Ok(buckets)
    }
}
