//! What S3 and HTTP share: `object_store`, driven from the calling thread.

use super::{Backend, Condition, Entry, Tag};
use crate::error::{Error, Result, bail, error};
use crate::symptom::Symptom;
use crate::time::WAIT_LIMIT;
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    BackoffConfig, ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload,
    RetryConfig, UpdateVersion,
};
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::time::Duration;
use tokio::runtime::Runtime;

const CONCURRENT_REQUESTS: usize = 16;
/// An upload gives no sign of life, so its time limit grows with its size.
const SLOWEST_BYTES_PER_SECOND: u64 = 50_000;
const LARGEST_IN_MEMORY: u64 = 4 << 20;
/// From this many files on, S3 answers sooner with a listing.
const LIST_INSTEAD_OF_HEADS: usize = 200;

pub(super) enum Protocol {
    S3,
    Http(super::http::Server),
}

pub(super) struct Remote {
    store: Box<dyn ObjectStore>,
    prefix: Path,
    protocol: Protocol,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

pub(super) fn client_options(allow_http: bool) -> ClientOptions {
    ClientOptions::new().with_allow_http(allow_http).with_timeout_disabled()
}

pub(super) fn retries() -> RetryConfig {
    let backoff = BackoffConfig { init_backoff: Duration::from_millis(50), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 3, retry_timeout: WAIT_LIMIT }
}

impl Remote {
    pub fn start(store: impl ObjectStore, prefix: Path, protocol: Protocol) -> Result<Box<dyn Backend>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Box::new(Self { store: Box::new(store), prefix, protocol, runtime: Some(runtime) }))
    }

    fn path(&self, key: &str) -> Result<Path> {
        let key = Path::parse(key).map_err(|cause| error!(Invalid, "{cause}"))?;
        Ok(self.prefix.parts().chain(key.parts()).collect())
    }

    fn entry(&self, meta: &ObjectMeta) -> Option<Entry> {
        let key: Path = meta.location.prefix_match(&self.prefix)?.collect();
        Some(Entry { key: key.into(), size: meta.size, modified: meta.last_modified.timestamp_micros() })
    }

    fn wait<T>(&self, bytes: u64, work: impl Future<Output = T>) -> Result<T> {
        let Some(runtime) = &self.runtime else { bail!(Closed, "the storage is closed") };
        let limit = WAIT_LIMIT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        let outcome = runtime.block_on(async { tokio::time::timeout(limit, work).await });
        outcome.map_err(|_| error!(Unavailable, "no answer in {} s: check the server, and try again", limit.as_secs()))
    }

    /// The time limit applies to each item.
    fn drain<T>(
        &self,
        mut items: impl Stream<Item = object_store::Result<T>> + Unpin,
        mut each: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        while let Some(item) = self.wait(0, items.try_next())?.map_err(|cause| explain(&cause))? {
            each(item)?;
        }
        Ok(())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        // A name lookup that hangs must not hold the caller.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(1));
        }
    }
}

impl Backend for Remote {
    fn read(&self, key: &str, range: Option<Range<u64>>, out: &mut dyn Write) -> Result<Option<Tag>> {
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let Some(found) =
            present(self.wait(0, self.store.get_opts(&self.path(key)?, options))?).map_err(|cause| explain(&cause))?
        else {
            return Ok(None);
        };
        let tag = Tag(found.meta.e_tag.clone());
        self.drain(found.into_stream(), |bytes| Ok(out.write_all(&bytes)?))?;
        Ok(Some(tag))
    }

    fn heads(&self, keys: &[&str]) -> Result<Vec<Option<Entry>>> {
        if matches!(self.protocol, Protocol::S3) && keys.len() >= LIST_INSTEAD_OF_HEADS {
            let listed = self.list(common_folder(keys))?;
            let listed: HashMap<_, _> = listed.iter().map(|entry| (entry.key.as_str(), entry)).collect();
            return Ok(keys.iter().map(|key| listed.get(key).map(|entry| (*entry).clone())).collect());
        }
        let paths = keys.iter().map(|key| self.path(key)).collect::<Result<Vec<_>>>()?;
        let heads = futures::stream::iter(&paths).map(|path| async { present(self.store.head(path).await) });
        let mut entries = Vec::new();
        self.drain(heads.buffered(CONCURRENT_REQUESTS), |meta| {
            entries.push(meta.and_then(|meta| self.entry(&meta)));
            Ok(())
        })?;
        Ok(entries)
    }

    fn put(&self, key: &str, bytes: Vec<u8>, condition: &Condition) -> Result<bool> {
        if *condition == Condition::Unchanged(Tag(None)) {
            bail!(Invalid, "the server gives no ETag, so a write cannot be made conditional: use one that does");
        }
        let conditional;
        let (store, mode): (&dyn ObjectStore, _) = match (condition, &self.protocol) {
            (Condition::Always, _) => (self.store.as_ref(), PutMode::Overwrite),
            (Condition::Absent, Protocol::S3) => (self.store.as_ref(), PutMode::Create),
            (Condition::Unchanged(Tag(e_tag)), Protocol::S3) => {
                (self.store.as_ref(), PutMode::Update(UpdateVersion { e_tag: e_tag.clone(), version: None }))
            }
            (_, Protocol::Http(server)) => {
                conditional = server.store(condition)?;
                (&conditional, PutMode::Overwrite)
            }
        };
        let (size, path, payload) = (bytes.len() as u64, self.path(key)?, PutPayload::from(bytes));
        let send = || self.wait(size, store.put_opts(&path, payload.clone(), mode.clone().into()));
        let mut outcome = send()?;
        // A server may hang up after refusing a write, and `object_store` does not resend a conditional one to S3.
        if mode != PutMode::Overwrite && matches!(outcome, Err(object_store::Error::Generic { .. })) {
            outcome = send()?;
        }
        // Of WebDAV writes that race to make a folder, all but one fail, and that can happen for each folder of the path.
        for _ in path.parts() {
            if outcome.as_ref().is_err_and(|cause| Symptom::FolderNotMade.is_in(&explain(cause))) {
                outcome = send()?;
            }
        }
        match outcome {
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. })
                if *condition != Condition::Always =>
            {
                Ok(false)
            }
            outcome => outcome.map(|_| true).map_err(|cause| explain(&cause)),
        }
    }

    fn upload(&self, key: &str, mut file: File) -> Result<()> {
        let size = file.metadata()?.len();
        match &self.protocol {
            Protocol::Http(server) if size > LARGEST_IN_MEMORY => {
                // This makes the folders, and meets a refusal before much is sent.
                self.put(key, Vec::new(), &Condition::Always)?;
                self.wait(size, server.send(&self.path(key)?, file, size))?
            }
            // On S3 a working catalog has no files to upload: DuckDB writes them there itself, in parts.
            _ => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                self.put(key, bytes, &Condition::Always).map(drop)
            }
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.drain(self.store.list(Some(&self.path(folder)?)), |meta| {
            entries.extend(self.entry(&meta).filter(|entry| !entry.key.is_empty()));
            Ok(())
        })?;
        Ok(entries)
    }

    fn delete(&self, keys: &[&str]) -> Result<()> {
        let paths = keys.iter().map(|key| self.path(key)).collect::<Result<Vec<_>>>()?;
        let deleted = self.store.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        self.drain(deleted.map(present), |_| Ok(()))
    }
}

fn present<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The deepest folder that holds all of `keys`.
pub(super) fn common_folder<'a>(keys: &[&'a str]) -> &'a str {
    let first = keys.first().copied().unwrap_or_default();
    let ends = first.rmatch_indices('/').map(|(end, _)| end);
    ends.into_iter().find(|end| keys.iter().all(|key| key.starts_with(&first[..=*end]))).map_or("", |end| &first[..end])
}

pub(super) fn explain(cause: &object_store::Error) -> Error {
    match cause {
        object_store::Error::PermissionDenied { source, .. } | object_store::Error::Unauthenticated { source, .. } => {
            error!(Invalid, "access was denied: check the credentials in s3 => or token =>. {source}")
        }
        cause => unavailable(cause),
    }
}

/// Why a request could not be sent is told only by the innermost cause.
pub(super) fn unavailable(cause: &dyn std::error::Error) -> Error {
    let causes = std::iter::successors(Some(cause), |cause| cause.source());
    let (text, root) = (cause.to_string(), causes.last().map(ToString::to_string).unwrap_or_default());
    if text.contains(&root) { error!(Unavailable, "{text}") } else { error!(Unavailable, "{text}: {root}") }
}
