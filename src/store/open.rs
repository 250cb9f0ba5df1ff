//! Opening a lake: the steps of `opening` in their order, each undone if a later one fails.

use super::opening::Opening;
use super::{Node, OpenOptions, Store, write_path};
use crate::coordination::{BackupTable, ConsumerTable, HoldTable};
use crate::ducklake::{Catalog, InternalAttachment, Lake};
use crate::error::{Error, Kind, Result};
use crate::host::Connection;
use crate::system_tables::{PathKind, Settings};
use crate::time::SystemClock;
use lakefront_core::node::{Access, Limits, Shared};
use parking_lot::Mutex;
use std::sync::Arc;

impl Store {
    /// Also returns whether this call made the lake.
    pub fn open(connection: &Connection, name: &str, options: &OpenOptions) -> Result<(Self, bool)> {
        Self::try_open(connection, name, options).map_err(|cause| match cause.kind {
            Kind::Denied if !options.read_only => {
                Error { message: format!("{cause}: grant that or, only to read, open with read_only => true"), ..cause }
            }
            _ => cause,
        })
    }

    fn try_open(connection: &Connection, name: &str, options: &OpenOptions) -> Result<(Self, bool)> {
        options.check()?;
        let (adopted, catalog) = match &options.catalog {
            Some(catalog) => (None, Catalog::parse(catalog)?),
            None => Lake::find(connection, name).map(|lake| (Some(lake.clone()), lake.catalog))?,
        };
        adopted.as_ref().map_or(Ok(()), |lake| lake.check_adoptable(connection))?;
        let namespace = adopted.as_ref().map(|lake| lake.metadata_schema.clone()).or(options.namespace.clone());
        let namespace = namespace.unwrap_or("lakefront".into());
        // A read-only database attaches the lake so too, and its flusher could commit nothing.
        let cannot_flush = options.tuning.flusher && connection.setting(c"access_mode").as_deref() == Some("read_only");
        let read_only = options.read_only || adopted.as_ref().map_or(cannot_flush, |lake| lake.read_only);
        let required = catalog.prepare_host(connection, read_only)?;
        let mut opening = Opening::new(connection, options, &catalog, &namespace, read_only)?;

        if options.s3.is_some() {
            connection.load_extension("httpfs")?;
        }
        let is_adopted = adopted.is_some();
        let (lake, created) =
            adopted.map_or_else(|| opening.attach(name, &catalog, &namespace), |lake| Ok((lake, false)))?;
        let undo = |internal: Option<&InternalAttachment>| {
            if !is_adopted {
                // The error that led here is the one to report.
                let _ = (internal.map(|internal| internal.detach(connection)), lake.detach(connection));
            }
        };
        catalog.prepare_host(connection, read_only || lake.read_only).inspect_err(|_| undo(None))?;
        let (internal, settings) = opening.attach_internal(&lake, created, undo)?;
        if !read_only {
            // Before the internal attachment reads the system tables. If this fails, only old snapshots suffer.
            let _ = lake.date_schema_versions(connection);
        }
        let (schema, log) = opening.open_log(&lake, &internal).inspect_err(|_| undo(Some(&internal)))?;
        let Opening { locks, open_lock, postgres, .. } = opening;
        let (consumers, holds, backups) =
            (ConsumerTable(log.clone()), HoldTable(log.clone()), BackupTable(log.clone()));
        let shared = Shared {
            log: log.log()?,
            locks,
            holds: Arc::new(holds.clone()),
            consumers: Arc::new(consumers.clone()),
            backups: Arc::new(backups.clone()),
        };
        let access = match (read_only, lake.is_working_catalog()) {
            (true, _) => Access::ReadOnly,
            (false, true) => Access::PrivateCopy,
            (false, false) => Access::Full,
        };
        let super::Tuning { flush_interval, longest_flush_interval, flush_rows, max_pending_bytes, .. } =
            options.tuning;
        let cache_bytes = options.tuning.key_cache_bytes / 2;
        let limits = Limits { flush_interval, longest_flush_interval, flush_rows, max_pending_bytes, cache_bytes };
        let version = schema.version;
        let mut store = Self {
            lake_id: schema.lake_id.clone(),
            node: Node::new(shared, Arc::new(SystemClock), access, limits, (schema, version)),
            path: write_path::of_kind(if lake.is_working_catalog() { PathKind::Lake } else { settings.write_path }),
            lake,
            internal,
            log_database: log,
            consumers,
            holds,
            backups,
            tuning: options.tuning,
            wal_retention: Mutex::default(),
            can_discard: Mutex::default(),
            compactions: Arc::default(),
            is_abandoned: false.into(),
            is_adopted,
            required: Mutex::new(required),
            postgres,
            open_lock: Mutex::new(open_lock),
        };
        store.settle(connection, options, settings, created).inspect_err(|_| drop(store.close(connection)))?;
        Ok((store, created))
    }

    fn settle(
        &mut self,
        connection: &Connection,
        options: &OpenOptions,
        settings: Settings,
        created: bool,
    ) -> Result<()> {
        if let Some(s3) = &options.s3 {
            s3.create_secret(connection, &self.lake.data_path)?;
        }
        if !self.is_read_only() {
            // Storage may be down while the log takes writes. The worker tries again, and reports.
            let _ = self.session(connection).put_back_lost_files();
            // Again, for the system tables and the log.
            self.postgres()
                .map_or(Ok(()), |postgres| self.lake.prepare_for_publications(connection, postgres, created))?;
        }
        // The first look at the lake holds it against the log.
        self.snapshot(connection)?;
        self.change_settings(connection, options, settings)
    }
}
