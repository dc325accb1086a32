//! Globs from an agent, within bounds.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::FileError;
use super::text::clip;

const MAX_GLOB_BYTES: usize = 1024;
const MAX_GLOBS: usize = 512;

/// In these globs `*` stops at a slash and `**` doesn't. Matching takes linear time.
pub(super) fn compile(globs: &[impl AsRef<str>]) -> Result<GlobSet, FileError> {
    if globs.len() > MAX_GLOBS {
        return Err(invalid("glob", format_args!("more than {MAX_GLOBS} patterns")));
    }
    let mut set = GlobSetBuilder::new();
    for glob in globs {
        let mut glob = GlobBuilder::new(bounded(glob.as_ref())?.trim_start_matches("./"));
        set.add(glob.literal_separator(true).build().map_err(|it| invalid("glob", it))?);
    }
    set.build().map_err(|error| invalid("glob", error))
}

pub(super) fn bounded(glob: &str) -> Result<&str, FileError> {
    if glob.len() > MAX_GLOB_BYTES {
        return Err(invalid("glob", format_args!("longer than {MAX_GLOB_BYTES} bytes")));
    }
    Ok(glob)
}

pub(super) fn invalid(what: &'static str, cause: impl std::fmt::Display) -> FileError {
    let cause = cause.to_string();
    // The libraries quote the whole pattern, and give the reason last.
    let cause = match cause.len().checked_sub(400) {
        Some(excess) => {
            format!("{}...{}", clip(&cause, 100), &cause[cause.ceil_char_boundary(excess + 100)..])
        }
        None => cause,
    };
    FileError::Pattern { what, cause }
}
