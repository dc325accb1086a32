//! Measures what is kept for a tenant on this host.

use std::path::Path;

use cap_std::fs::{Metadata, MetadataExt};

use super::error::HostingError;
use super::inspection::Usage;
use super::tenant_dir::TenantDir;
use super::walk::walk;

impl TenantDir {
    /// Its folder and its pile. What can't be read counts as nothing.
    pub(crate) fn disk_usage(&self) -> Result<Usage, HostingError> {
        let pile = self.pile().path.if_present("measure", |dir, path| dir.metadata(path))?;
        let mut usage = Usage { disk_bytes: pile.as_ref().map_or(0, share), ..Usage::default() };
        self.path.if_present("measure", |dir, path| {
            walk(&dir.open_dir(path)?, Path::new(""), |path, entry| {
                let bytes = entry.map_or(0, |entry| share(&entry.metadata));
                usage.disk_bytes = usage.disk_bytes.saturating_add(bytes);
                if path.starts_with("state/roots")
                    && path.iter().nth(3).is_some_and(|it| it == "checkpoints")
                {
                    usage.checkpoint_bytes = usage.checkpoint_bytes.saturating_add(bytes);
                }
                Ok(true)
            })
        })?;
        Ok(usage)
    }
}

/// A file's blocks are divided among its names.
fn share(metadata: &Metadata) -> u64 {
    let names = if metadata.is_dir() { 1 } else { metadata.nlink().max(1) };
    metadata.blocks().saturating_mul(512) / names
}
