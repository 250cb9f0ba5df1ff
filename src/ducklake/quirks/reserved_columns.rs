//! DuckLake makes a table in the catalog for each table's inlined rows, with the user's column names. It cannot if one of
//! them is the name of a column of its own there, or of one that Postgres gives every table.

use crate::ducklake::{Catalog, Lake};

const NAMES: [&str; 11] = [
    "row_id",
    "begin_snapshot",
    "end_snapshot",
    "_ducklake_internal_row_id",
    "_ducklake_internal_snapshot_id",
    "tableoid",
    "xmin",
    "xmax",
    "cmin",
    "cmax",
    "ctid",
];
/// How many of those are DuckLake's own.
const OWN: usize = 5;

impl Lake {
    pub fn reserved_columns(&self) -> &'static [&'static str] {
        if matches!(self.catalog, Catalog::Postgres(_)) { &NAMES } else { &NAMES[..OWN] }
    }
}
