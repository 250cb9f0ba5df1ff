//! A delete from a data file writes all of that file's earlier deletes again. So the cost of a flush of scattered keys grows
//! until the data file is written anew. The catalog does not say how often that has been paid, but the delete file does.

use crate::data::Table;
use crate::ducklake::files::full_path;
use crate::ducklake::{DataFile, Lake, Schema};
use crate::error::Result;
use crate::host::Connection;
use crate::ids::TableId;
use crate::sql;
use parking_lot::Mutex;
use std::collections::HashMap;

/// By table id and the path of a delete file, from how many snapshots its deletes are.
#[derive(Default)]
pub(in crate::ducklake) struct KnownRepeats(Mutex<HashMap<TableId, HashMap<String, u64>>>);

impl Lake {
    /// Fills in [`DataFile::delete_writes`] where `matters` says that it could change anything, given the most that it can be.
    pub fn count_delete_writes(
        &self,
        connection: &Connection,
        (schema, table): (&Schema, &Table),
        files: &mut [DataFile],
        matters: impl Fn(&DataFile, u64) -> bool,
    ) -> Result<()> {
        if !files.iter().any(|file| matters(file, file.deleted)) {
            return Ok(());
        }
        let query = format!(
            "SELECT data_file_id, {} AS full_path, partial_max - begin_snapshot + 1 AS most, encryption_key
             FROM {{ducklake_delete_file}} AS deletes
             WHERE table_id = {} AND end_snapshot IS NULL AND partial_max > begin_snapshot AND format = 'parquet'",
            full_path("deletes", &sql::literal(schema.folder(table))),
            table.id
        );
        let mut files: HashMap<_, _> = files.iter_mut().map(|file| (file.id, file)).collect();
        let (known, mut found) = (self.known_repeats.0.lock().remove(&table.id).unwrap_or_default(), HashMap::new());
        for row in self.catalog_rows(connection, &query)? {
            let (path, most): (String, u64) = (row.get(1)?, row.get(2)?);
            let Some(file) = files.get_mut(&row.get(0)?).filter(|file| matters(file, most)) else { continue };
            let key = row.get::<Option<String>>(3)?.filter(|key| !key.is_empty());
            let key = key
                .map(|key| format!(", encryption_config = {{footer_key_value: from_base64({})}}", sql::literal(&key)));
            let count = format!(
                "SELECT count(DISTINCT _ducklake_internal_snapshot_id) FROM read_parquet({}{}, hive_partitioning = false)",
                sql::literal(&sql::glob(&path)),
                key.unwrap_or_default()
            );
            file.delete_writes = known.get(&path).map_or_else(|| connection.value(&count), |count| Ok(*count))?;
            found.insert(path, file.delete_writes);
        }
        self.known_repeats.0.lock().insert(table.id, found);
        Ok(())
    }
}
