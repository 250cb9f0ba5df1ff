//! Folders for files that last one call.

use crate::error::{Context, Result};
use std::path::PathBuf;

/// Removed when it is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn temporary() -> Result<Self> {
        Self::at(std::env::temp_dir().join(format!("lakefront-{}", uuid::Uuid::new_v4())))
    }

    /// Clears whatever a killed process left at `folder`.
    pub fn at(folder: PathBuf) -> Result<Self> {
        let _ = std::fs::remove_dir_all(&folder);
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder
            .recursive(false)
            .create(&folder)
            .context(|| format!("cannot create the folder {}", folder.display()))?;
        Ok(Self(folder))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
