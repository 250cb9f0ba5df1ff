//! The attachment through which lakefront reads and writes an open lake.

use super::Lake;
use crate::data::Row;
use crate::error::Result;
use crate::host::Connection;
use parking_lot::Mutex;

/// A second, hidden attachment of a lake, through which lakefront reads and writes it. It inlines no user's rows, and its
/// transactions are apart from the user's. It shares the lake's connection to the catalog: detaching one ends both.
pub struct InternalAttachment {
    pub name: String,
    /// The stored options, as this attachment last saw them.
    pub(super) options: Mutex<Vec<Row>>,
}

impl InternalAttachment {
    pub fn attach(connection: &Connection, lake: &Lake) -> Result<Self> {
        let name = format!("__lakefront_{}_{:08x}", lake.name, uuid::Uuid::new_v4().as_fields().0);
        let internal = Self { name, options: Mutex::default() };
        internal.attach_to(connection, lake).map(|()| internal)
    }

    pub(super) fn attach_to(&self, connection: &Connection, lake: &Lake) -> Result<()> {
        let mut options = lake.options.clone();
        options.insert("hidden".into(), "true".into());
        options.insert("metadata_catalog".into(), lake.metadata_catalog.clone());
        options.insert("data_inlining_row_limit".into(), "0".into());
        self.options.lock().clear();
        lake.attach_as(connection, &self.name, options)
    }

    pub fn detach(&self, connection: &Connection) -> Result<()> {
        connection.detach(&self.name)
    }
}
