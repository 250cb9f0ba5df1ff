//! Makes a private lake what a merge has decided.

use super::alignment::identity;
use super::lake::Merged;
use super::table::{Plan, Rows};
use crate::data::Table;
use crate::ducklake::{self, Lake, Schema};
use crate::error::{Context, Result, bail, error};
use crate::host::Connection;
use crate::repo::frozen::{FrozenTable, PrivateLake};
use crate::store::create_system_tables;
use crate::system_tables::{self, PathKind, Settings};
use crate::{fault, sql};
use lakefront_core::ports::{Outcome, Rivals};

pub struct Writer<'a> {
    connection: &'a Connection,
    private: &'a PrivateLake<'a>,
    lake: Lake,
    message: &'a str,
}

impl<'a> Writer<'a> {
    /// `message` is that of the snapshots.
    pub fn new(connection: &'a Connection, private: &'a PrivateLake<'a>, message: &'a str) -> Result<Self> {
        Ok(Self { connection, private, lake: Lake::find(connection, private.name())?, message })
    }

    /// The lake has the merged outline already, and [`PrivateLake::outline`] is still the former one.
    pub fn write(&self, merged: &Merged) -> Result<()> {
        for plan in merged.plans.iter().filter(|plan| !matches!(plan.rows, Rows::Untouched)) {
            let old = self.private.outline.tables.iter().find(|old| old.uuid == plan.table.uuid);
            self.write_table(plan, old).context(|| format!("table {}", plan.table.full_name()))?;
            fault::point("merge.after_table")?;
        }
        Ok(())
    }

    fn write_table(&self, plan: &Plan, old: Option<&FrozenTable>) -> Result<()> {
        let Self { connection, lake, .. } = self;
        let schema = Schema::newest(connection, lake)?;
        let table =
            schema.get(&plan.table.schema, &plan.table.name).ok_or_else(|| error!(Internal, "it was not made"))?;
        if plan.table.key != old.map(|old| old.key.clone()).unwrap_or_default() {
            self.ensure_system_tables()?;
            self.commit(&[], || system_tables::set_key(connection, &lake.name, table.id, &plan.table.key))?;
        }
        let (rows, doomed) = match &plan.rows {
            Rows::All(rows) => (rows.clone(), None),
            Rows::Replaced { result, group, files } => {
                if !connection.value::<bool>(&format!("SELECT EXISTS (FROM {result})"))? {
                    return self.check_sorting(&plan.table, table);
                }
                (format!("(SELECT r FROM {result} WHERE is_kept ORDER BY g ASC)"), Some((result, group, files)))
            }
            Rows::Kept | Rows::Untouched => return self.check_sorting(&plan.table, table),
        };
        let before = lake.snapshot(connection)?;
        lake.mend_statistics(connection, &schema, table, before)?;
        let doubts = lake.doubts(connection, &schema, table, lake.snapshot(connection)?)?;
        let cell =
            |(at, field): (usize, &crate::data::Field)| doubts.write(at, format!("CAST(r.c{at} AS {})", field.ty));
        let cells = sql::list(table.fields.iter().enumerate().map(cell));
        let insert =
            || connection.execute(&format!("INSERT INTO {} SELECT {cells} FROM {rows}", table.path(&lake.name)));
        match doomed {
            Some((result, group, files)) => self.private.with_only(table.id, files, || {
                self.commit(&[table], || self.delete(table, result, group).and_then(|()| insert()))
            })?,
            None => self.commit(&[table], insert)?,
        }
        lake.mend_after_commit(connection, &lake.name, (&schema, table), (before, lake.snapshot(connection)?))
    }

    /// Deletes our rows of the groups in `result`.
    fn delete(&self, table: &Table, result: &str, group: &[usize]) -> Result<()> {
        let expected: u64 = self.connection.value(&format!("SELECT count(*) FROM {result} WHERE was_ours"))?;
        if expected == 0 {
            return Ok(());
        }
        let fields = group.iter().map(|at| &table.fields[*at]);
        let identity =
            identity(fields.map(|field| (format!("TRY(stored.{})", sql::identifier(&field.name)), field.ty.clone())));
        let deleted: u64 = self.connection.value(&format!(
            "DELETE FROM {} AS stored WHERE {identity} IN (SELECT g FROM {result} WHERE was_ours)",
            table.path(&self.lake.name)
        ))?;
        if deleted != expected {
            bail!(Internal, "{deleted} rows were found to replace, instead of {expected}");
        }
        Ok(())
    }

    /// One side's sort order may name a column that the other has renamed or dropped. No row could then be inserted.
    fn check_sorting(&self, wanted: &FrozenTable, table: &Table) -> Result<()> {
        let path = table.path(&self.lake.name);
        if wanted.sorting.is_empty() {
            return Ok(());
        }
        let bound = self.commit(&[], || self.connection.describe(&format!("INSERT INTO {path} FROM {path}")).map(drop));
        bound.context(|| "its sort order does not fit its merged columns: change that on one side")
    }

    /// Carries over what their producers have sent and their dead letters, as both go with their rows.
    pub fn merge_system_tables(&self, base: &PrivateLake, theirs: &PrivateLake) -> Result<()> {
        let (connection, ours) = (self.connection, self.lake.name.as_str());
        let files = |lake: &PrivateLake, name| {
            lake.outline.system_table(name).map(|table| table.files.clone()).unwrap_or_default()
        };
        let has_news = |name| files(theirs, name).iter().any(|file| !files(base, name).contains(file));
        if has_news("producers") {
            self.ensure_system_tables()?;
            self.commit(&[], || {
                for (name, progress) in system_tables::producers(connection, theirs.name())? {
                    if system_tables::producer(connection, ours, &name)? < Some(progress.sequence) {
                        system_tables::set_producer(connection, ours, &name, Some(progress.sequence))?;
                    }
                }
                Ok(())
            })?;
        }
        if has_news("dead_letters") {
            self.ensure_system_tables()?;
            let [known, new, target] =
                [base.name(), theirs.name(), ours].map(|lake| system_tables::table(lake, "dead_letters"));
            let known = base
                .outline
                .system_table("dead_letters")
                .map(|_| format!("EXCEPT ALL FROM {known}"))
                .unwrap_or_default();
            self.commit(&[], || connection.execute(&format!("INSERT INTO {target} FROM {new} {known}")))?;
        }
        Ok(())
    }

    fn ensure_system_tables(&self) -> Result<()> {
        match system_tables::settings(self.connection, &self.lake.name)? {
            Some(_) => Ok(()),
            None => {
                let settings = Settings { write_path: PathKind::Lake, ..Settings::default() };
                create_system_tables(self.connection, &self.lake.name, &settings, false)
            }
        }
    }

    /// It has no rivals, and nothing of it counts until it is spliced. So its files need no backups.
    fn commit(&self, tables: &[&Table], work: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self { connection, lake, message, .. } = self;
        let (snapshot, schema, partitions) =
            (lake.snapshot(connection)?, &Schema::newest(connection, lake)?, &Default::default());
        let plan = ducklake::Plan { internal: None, message, snapshot, schema, tables, unsorted: &[], partitions };
        lake.transact(connection, &plan, |transaction| {
            work()?;
            transaction.sync_files()?;
            match transaction.commit(Rivals::Checked)? {
                Outcome::Committed => Ok(()),
                Outcome::Conflict(cause) | Outcome::Refused(cause) | Outcome::Unknown(cause) => Err(cause),
            }
        })
    }
}
