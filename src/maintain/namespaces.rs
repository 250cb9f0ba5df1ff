//! Listing and dropping the lakes of a Postgres database.

use super::ownership;
use crate::data::{Row, row};
use crate::disk::{self};
use crate::ducklake::{Attach, Catalog, Lake, Namespace, Schema, Tally, check_namespace};
use crate::error::{Result, bail};
use crate::host::Connection;
use crate::pg::{self, Session};
use crate::s3::{self, S3Options};
use crate::store::postgres_log;
use lakefront_core::ports::{Lock, Mode};
use std::sync::Arc;
use std::time::Duration;

/// How long a process that has just closed the lake gets to let go of it.
const CLOSING: Duration = Duration::from_secs(1);

fn connect(catalog: &Catalog) -> Result<Arc<Session>> {
    let Catalog::Postgres(text) = catalog else {
        bail!(Invalid, "only a Postgres catalog has namespaces: give 'postgres:...' or a postgresql:// URL");
    };
    Ok(Arc::new(Session::new(pg::Settings::parse(text)?)))
}

fn pending_rows(postgres: &Arc<Session>, namespace: &str) -> Result<u64> {
    postgres_log(postgres, namespace)?.map_or(Ok(0), |log| Ok(log.log()?.backlog()?.rows))
}

/// `namespace, data_path, table_count, pending_rows`. A lake that the role may not read has only its name.
pub fn list(catalog: &Catalog) -> Result<Vec<Row>> {
    let postgres = connect(catalog)?;
    let describe = |(namespace, is_readable): (Namespace, bool)| {
        let name = &namespace.name;
        Ok(match is_readable {
            true => row![name, namespace.data_path()?, namespace.table_count()?, pending_rows(&postgres, name)?],
            false => row![name, None::<String>, None::<u64>, None::<u64>],
        })
    };
    Namespace::all(&postgres)?.into_iter().map(describe).collect()
}

/// The names of the files that the database's other lakes have added to their tables from elsewhere.
pub(super) fn borrowed_by_others(postgres: &Session, name: &str) -> Result<Vec<String>> {
    let others =
        Namespace::all(postgres)?.into_iter().filter(|(other, is_readable)| *is_readable && other.name != name);
    Ok(others.map(|(other, _)| other.borrowed_files()).collect::<Result<Vec<_>>>()?.concat())
}

/// `namespace, data_path, table_count, pending_rows, file_count, file_bytes, dry_run`. The files go first, so that a
/// call that fails can be repeated.
pub fn drop(
    connection: &Connection,
    catalog: &Catalog,
    name: &str,
    s3: Option<S3Options>,
    dry_run: bool,
) -> Result<Row> {
    check_namespace(name)?;
    let postgres = connect(catalog)?;
    let locks = crate::coordination::postgres_locks(postgres.clone(), name);
    let is_attached =
        Lake::all(connection)?.iter().any(|lake| lake.catalog == *catalog && lake.metadata_schema == name);
    let Some(lock) = locks.acquire(Lock::Open, Mode::Exclusive, CLOSING)?.filter(|_| !is_attached) else {
        bail!(Unavailable, "it is open: close or detach it everywhere first");
    };
    let Some((namespace, _)) = Namespace::all(&postgres)?.into_iter().find(|(namespace, _)| namespace.name == name)
    else {
        bail!(Invalid, "it holds no lake: lakefront_namespaces lists those that do");
    };
    let strangers = namespace.strangers()?;
    if !strangers.is_empty() {
        bail!(Invalid, "it holds more than the lake: move or drop {} first", strangers.join(", "));
    }
    if !dry_run && !namespace.is_owned()? {
        bail!(Invalid, "its schema belongs to another role: connect as its owner");
    }
    let (data_path, table_count) = (namespace.data_path()?.unwrap_or_default(), namespace.table_count()?);
    let pending_rows = pending_rows(&postgres, name)?;
    let alias = &format!("__lakefront_drop_{:08x}", uuid::Uuid::new_v4().as_fields().0);
    if !dry_run {
        reach(connection, &data_path, s3)?;
    }
    let attach = Attach {
        name: alias,
        catalog,
        namespace: name,
        data_path: None,
        inlining_row_limit: 0,
        encrypted: false,
        read_only: dry_run,
    };
    let (lake, _) = attach.run(connection)?;
    let files = lock.check().and_then(|()| remove_files(connection, &lake, &postgres, dry_run));
    let Tally { count, bytes } = lake.detach(connection).and(files)?;
    if !dry_run {
        namespace.drop_schema()?;
    }
    Ok(row![name, data_path, table_count, pending_rows, count, bytes, dry_run])
}

/// Fails unless DuckDB can list the data path.
fn reach(connection: &Connection, data_path: &str, s3: Option<S3Options>) -> Result<()> {
    if disk::local_path(data_path).is_some() {
        return Ok(());
    }
    let has_secret = s3::has_secret(connection, data_path)?;
    match s3.or_else(|| S3Options::from_env().filter(|_| !has_secret)) {
        Some(s3) => s3.create_secret(connection, data_path)?,
        None if has_secret => {}
        None => bail!(
            Invalid,
            "nothing gives access to {data_path}: pass s3 =>, set the AWS_* variables or create a secret"
        ),
    }
    let pattern = crate::sql::literal(&format!("{}*", crate::sql::glob(data_path)));
    connection.execute(&format!("FROM glob({pattern}) LIMIT 1"))
}

fn remove_files(connection: &Connection, lake: &Lake, postgres: &Session, dry_run: bool) -> Result<Tally> {
    let named = lake.named_files(connection)?;
    if !dry_run {
        let marker = ownership::marker_of(lake, &Schema::newest(connection, lake)?, Some(postgres))?;
        if let Some(copy) = ownership::copy_of(connection, lake, &marker)? {
            bail!(Invalid, "{copy}. To keep the files, drop the schema with plain SQL");
        }
        let keep = borrowed_by_others(postgres, &lake.metadata_schema)?;
        lake.schedule_all_files(connection, &marker)?;
        lake.delete_due(connection, &lake.due_files(connection, i64::MAX, &keep)?)?;
    }
    Ok(named)
}
