//! Making sure that a repository durably holds every file that a new version names.

use super::Repository;
use super::format::is_lake_file;
use crate::disk::sync_path;
use crate::error::{Result, bail, error};
use crate::fault;
use crate::repo::frozen::File;
use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

/// Files go up side by side until they reach either limit.
const FILES_AT_ONCE: usize = 8;
const BYTES_AT_ONCE: u64 = 64 << 20;
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

impl Repository {
    /// Returns the files that only `waiting` has. It is an error if one is nowhere, or has the wrong size.
    pub(super) fn files_to_upload<'a>(&self, files: &'a [File], waiting: &Path) -> Result<Vec<&'a File>> {
        let keys: Vec<_> = files.iter().map(|file| self.data_key(file)).collect();
        let stored = self.storage.heads(&keys.iter().map(String::as_str).collect::<Vec<_>>())?;
        let (mut uploads, mut lost) = (Vec::new(), Vec::new());
        for (file, stored) in files.iter().zip(stored) {
            let size = stored.map(|entry| entry.size);
            if size == Some(file.bytes) {
                continue;
            }
            // An upload that was cut short may be repeated, but a name that a user chose may be another version's.
            let is_waiting = waiting.join(&file.path).metadata().is_ok_and(|found| found.len() == file.bytes);
            if is_waiting && (size.unwrap_or(0) == 0 || is_lake_file(&file.path)) {
                uploads.push(file);
            } else {
                lost.push((file, size));
            }
        }
        if let Some((file, size)) = lost.first() {
            let fault = size.map_or("is missing".into(), |size| format!("has {size} bytes instead of {}", file.bytes));
            bail!(
                Corrupt,
                "{}{} {fault} (of the {} files that the catalog names, {} missing or damaged): restore it, or replace \
                 its table, and commit again",
                self.data_path(),
                file.path,
                files.len(),
                lost.len(),
            );
        }
        Ok(uploads)
    }

    pub(super) fn upload(&self, files: &[&File], waiting: &Path, report: bool) -> Result<()> {
        let put = |file: &File| self.storage.upload(&self.data_key(file), &waiting.join(&file.path));
        let mut progress = Progress { files, last_report: None, report };
        let mut done = 0;
        while done < files.len() {
            progress.update(done);
            let batch = next_batch(&files[done..]);
            std::thread::scope(|scope| {
                let uploads: Vec<_> = batch.iter().map(|file| scope.spawn(|| put(file))).collect();
                uploads
                    .into_iter()
                    .try_for_each(|upload| upload.join().map_err(|_| error!(Internal, "an upload panicked"))?)
            })?;
            done += batch.len();
            fault::point("commit.after_upload")?;
        }
        progress.update(done);
        Ok(())
    }

    /// DuckLake never syncs its files. Those in `published` were synced by an earlier commit.
    pub(super) fn sync_files(&self, files: &[File], published: &HashSet<&str>) -> Result<()> {
        let Some(root) = self.storage.folder() else { return Ok(()) };
        let mut paths = BTreeSet::new();
        for file in files.iter().filter(|file| !published.contains(file.path.as_str())) {
            paths.extend(Path::new(&self.data_key(file)).ancestors().map(|path| root.join(path)));
        }
        paths.iter().try_for_each(|path| sync_path(path))
    }

    fn data_key(&self, file: &File) -> String {
        format!("{}{}", self.manifest.data_dir, file.path)
    }
}

fn next_batch<'a, 'f>(files: &'a [&'f File]) -> &'a [&'f File] {
    let mut bytes = 0;
    let fitting = files.iter().take(FILES_AT_ONCE).take_while(|file| {
        bytes += file.bytes;
        bytes <= BYTES_AT_ONCE
    });
    &files[..fitting.count().max(1)]
}

/// Lines on standard error, since DuckDB's C API cannot move its progress bar.
struct Progress<'a> {
    files: &'a [&'a File],
    last_report: Option<Instant>,
    report: bool,
}

impl Progress<'_> {
    fn update(&mut self, done: usize) {
        let total = self.files.len();
        let due = done == total || self.last_report.is_none_or(|last| last.elapsed() >= REPORT_INTERVAL);
        if self.report && total > 0 && due {
            self.last_report = Some(Instant::now());
            let megabytes = |count: usize| {
                self.files[..count].iter().map(|file| file.bytes as f64 / 1e6).fold(0.0, |sum, size| sum + size)
            };
            let (sent, all) = (megabytes(done), megabytes(total));
            let _ =
                writeln!(std::io::stderr(), "lakefront: uploaded {done} of {total} files, {sent:.1} of {all:.1} MB");
        }
    }
}
