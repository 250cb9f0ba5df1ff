//! An attachment reads the lake's stored options only once, so it misses those that are set later, and a stored inlining
//! limit beats its own. `set_option` in a transaction that is rolled back changes one attachment's copy alone.

use crate::ducklake::{InternalAttachment, Lake};
use crate::error::Result;
use crate::host::Connection;
use crate::symptom::Symptom;
use crate::{sql, system_tables};

impl InternalAttachment {
    /// Takes up the lake's stored options, except for inlining.
    pub(in crate::ducklake) fn follow_options(&self, connection: &Connection, lake: &Lake) -> Result<()> {
        let stored = connection.rows(&format!(
            "SELECT o.key, CASE WHEN o.key = 'data_inlining_row_limit' THEN '0' ELSE o.value END, s.schema_name, t.table_name
             FROM {} o
             LEFT JOIN {} t ON o.scope = 'table' AND t.table_id = o.scope_id AND t.end_snapshot IS NULL
             LEFT JOIN {} s ON s.schema_id = CASE WHEN o.scope = 'schema' THEN o.scope_id ELSE t.schema_id END
                           AND s.end_snapshot IS NULL
             WHERE (o.scope IS NULL OR s.schema_name <> '{}')
               AND o.key NOT IN ('version', 'created_by', 'data_path', 'encrypted')",
            lake.metadata("ducklake_metadata"),
            lake.metadata("ducklake_table"),
            lake.metadata("ducklake_schema"),
            system_tables::SCHEMA,
        ))?;
        let mut known = self.options.lock();
        for option in stored.iter().filter(|option| !known.contains(option)) {
            let (key, value): (String, String) = (option.get(0)?, option.get(1)?);
            // These two are stored in another form than they are given in.
            let value = match key.as_str() {
                "target_file_size" | "parquet_row_group_size_bytes" => format!("{value} bytes"),
                "parquet_version" => value.trim_start_matches('V').to_owned(),
                _ => value,
            };
            // Some flags, such as hive_file_pattern, are not taken as text.
            let value = if value == "true" || value == "false" { value } else { sql::literal(&value) };
            let mut arguments = vec![sql::literal(&self.name), sql::literal(&key), value];
            arguments.extend(option.get::<Option<String>>(2)?.map(|name| format!("schema => {}", sql::literal(&name))));
            arguments
                .extend(option.get::<Option<String>>(3)?.map(|name| format!("table_name => {}", sql::literal(&name))));
            let outcome = connection.execute(&format!("BEGIN; CALL ducklake_set_option({})", sql::list(arguments)));
            connection.roll_back();
            // A key that `set_option` does not know is somebody's note, and no option.
            outcome.or_else(|cause| if Symptom::UnknownOption.is_in(&cause) { Ok(()) } else { Err(cause) })?;
        }
        *known = stored;
        Ok(())
    }
}
