//! What the standard library does differently under musl, which a release is linked with.

mod ambient;

use std::os::fd::AsFd;
use std::time::SystemTime;

pub(crate) use ambient::open_dir;

/// When an open file was made, if its filesystem records that. Under musl, the `metadata` of an
/// open file never has this time.
pub(crate) fn birth(file: impl AsFd) -> Option<SystemTime> {
    cfg_select! {
        target_os = "linux" => {
            use std::time::{Duration, UNIX_EPOCH};

            use rustix::fs::{AtFlags, StatxFlags, statx};

            let found = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok()?;
            let since = Duration::new(found.stx_btime.tv_sec.try_into().ok()?, found.stx_btime.tv_nsec);
            UNIX_EPOCH.checked_add(since).filter(|_| found.stx_mask & StatxFlags::BTIME.bits() != 0)
        }
        _ => {
            let file = std::fs::File::from(file.as_fd().try_clone_to_owned().ok()?);
            file.metadata().ok()?.created().ok()
        }
    }
}
