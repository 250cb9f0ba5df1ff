//! Columns whose type was widened, which DuckLake goes on reading by the old one.
//!
//! Its cached statistics keep the old type until a commit adds a file. Bounds keep their old spelling, in which the `FLOAT`
//! 0.1 is less than the `DOUBLE` that it has become. And a filter is rounded to an old file's type: `v > 1.5` becomes `v > 2`.

use super::buckets::is_hashed_as_text;
use super::statistics::{Leaf, leaves};
use crate::data::{Table, Type};
use crate::ducklake::Lake;
use crate::ducklake::schema::parse_type;
use crate::ducklake::snapshot::next_file_sql;
use crate::error::Result;
use crate::host::Connection;
use crate::ids::{ColumnId, SnapshotId, TableId};

pub(in crate::ducklake) struct Widening<'a> {
    pub leaf: Leaf<'a>,
    /// The first in which the leaf no longer has the type `from`.
    pub snapshot: SnapshotId,
    from: Type,
}

impl Widening<'_> {
    /// Whether a filter means the same in both types.
    pub fn keeps_filters(&self) -> bool {
        let scale = |ty: &Type| match ty {
            Type::Decimal(_, scale) => Some(*scale),
            Type::HugeInt | Type::UHugeInt => Some(0),
            ty => ty.is_integer().then_some(0),
        };
        scale(&self.from).is_some() && scale(&self.from) == scale(&self.leaf.field.ty)
    }

    /// Whether a value has the same bucket in both types.
    pub fn keeps_buckets(&self) -> bool {
        self.keeps_filters() && is_hashed_as_text(&self.from) == is_hashed_as_text(&self.leaf.field.ty)
    }

    /// SQL on the catalog for whether an attachment at `snapshot` may have cached statistics of the old type.
    pub fn may_be_cached_sql(&self, snapshot: SnapshotId) -> String {
        format!("coalesce({} = {}, false)", next_file_sql(self.snapshot), next_file_sql(snapshot))
    }

    /// SQL on the catalog for whether rows may be inlined in the old type.
    pub fn may_be_inlined_sql(&self, table_id: TableId) -> String {
        format!(
            "EXISTS (SELECT 1 FROM {{ducklake_inlined_data_tables}} WHERE table_id = {table_id} AND schema_version < (
                 SELECT max(schema_version) FROM {{ducklake_schema_versions}}
                 WHERE table_id = {table_id} AND begin_snapshot <= {}))",
            self.snapshot
        )
    }
}

impl Lake {
    /// Those up to `snapshot`.
    pub(in crate::ducklake) fn widenings<'a>(
        &self,
        connection: &Connection,
        table: &'a Table,
        snapshot: SnapshotId,
    ) -> Result<Vec<Widening<'a>>> {
        let query = format!(
            "SELECT column_id, column_type, max(end_snapshot) AS ended FROM {{ducklake_column}}
             WHERE table_id = {} AND end_snapshot <= {snapshot} GROUP BY 1, 2",
            table.id
        );
        let (leaves, mut widenings) = (leaves(table), Vec::new());
        for row in self.catalog_rows(connection, &query)? {
            let (id, from, snapshot): (ColumnId, _, _) =
                (row.get(0)?, parse_type(&row.get::<String>(1)?, &[]), row.get(2)?);
            let leaf = leaves.iter().find(|leaf| leaf.field.id == id && leaf.field.ty != from);
            widenings.extend(leaf.map(|&leaf| Widening { leaf, snapshot, from }));
        }
        Ok(widenings)
    }
}
