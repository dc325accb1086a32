//! The calls that take a path, and what each wants of it.

use std::ffi::c_long;

use libc::*;

use self::Need::{Change, Create, Entry, Folder, Look, Read, Remove, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Only that it is there.
    Look,
    Read,
    Run,
    /// To write a file that is there.
    Change,
    /// The same, or else to make it.
    Create,
    /// To make a folder.
    Folder,
    /// To add or replace the name.
    Entry,
    Remove,
}

/// Whether a last symlink is followed. Arguments are given by their positions.
#[derive(Clone, Copy)]
enum Link {
    Follow,
    Keep,
    AtFlags(usize),
    /// These flags of `open` also say what is needed.
    OpenFlags(usize),
}

/// A call, the position of a folder's descriptor if it takes one, and the position of the path.
type Row = (c_long, Option<usize>, usize, Link, Need);

#[rustfmt::skip]
const CALLS: &[Row] = &[
    (SYS_openat, Some(0), 1, Link::OpenFlags(2), Read),
    (SYS_newfstatat, Some(0), 1, Link::AtFlags(3), Look),
    (SYS_statx, Some(0), 1, Link::AtFlags(2), Look),
    (SYS_faccessat, Some(0), 1, Link::Follow, Look),
    (SYS_faccessat2, Some(0), 1, Link::AtFlags(3), Look),
    (SYS_readlinkat, Some(0), 1, Link::Keep, Look),
    (SYS_chdir, None, 0, Link::Follow, Look),
    (SYS_execve, None, 0, Link::Follow, Run),
    (SYS_truncate, None, 0, Link::Follow, Change),
    (SYS_fchmodat, Some(0), 1, Link::Follow, Change),
    (SYS_mkdirat, Some(0), 1, Link::Keep, Folder),
    (SYS_unlinkat, Some(0), 1, Link::Keep, Remove),
    (SYS_symlinkat, Some(1), 2, Link::Keep, Entry),
    (SYS_linkat, Some(2), 3, Link::Keep, Entry),
    (SYS_renameat2, Some(0), 1, Link::Keep, Remove),
    (SYS_renameat2, Some(2), 3, Link::Keep, Entry),
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER: &[Row] = &[
    (SYS_open, None, 0, Link::OpenFlags(1), Read),
    (SYS_creat, None, 0, Link::Follow, Create),
    (SYS_stat, None, 0, Link::Follow, Look),
    (SYS_lstat, None, 0, Link::Keep, Look),
    (SYS_access, None, 0, Link::Follow, Look),
    (SYS_readlink, None, 0, Link::Keep, Look),
    (SYS_chmod, None, 0, Link::Follow, Change),
    (SYS_mkdir, None, 0, Link::Keep, Folder),
    (SYS_rmdir, None, 0, Link::Keep, Remove),
    (SYS_unlink, None, 0, Link::Keep, Remove),
    (SYS_symlink, None, 1, Link::Keep, Entry),
    (SYS_link, None, 1, Link::Keep, Entry),
    (SYS_rename, None, 0, Link::Keep, Remove),
    (SYS_rename, None, 1, Link::Keep, Entry),
    (SYS_renameat, Some(0), 1, Link::Keep, Remove),
    (SYS_renameat, Some(2), 3, Link::Keep, Entry),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[Row] = &[];

pub(super) struct PathArgument {
    pub(super) folder: c_int,
    pub(super) address: u64,
    pub(super) follows: bool,
    pub(super) need: Need,
}

pub(super) fn numbers() -> Vec<c_long> {
    CALLS.iter().chain(OLDER).map(|row| row.0).chain([SYS_connect]).collect()
}

pub(super) fn paths_of(call: &seccomp_data) -> impl Iterator<Item = PathArgument> {
    let rows = CALLS.iter().chain(OLDER).filter(|row| row.0 == c_long::from(call.nr));
    rows.map(|&(_, folder, path, link, need)| {
        let int = |position: usize| call.args[position] as c_int;
        let (follows, need) = match link {
            Link::Follow => (true, need),
            Link::Keep => (false, need),
            Link::AtFlags(flags) => (int(flags) & AT_SYMLINK_NOFOLLOW == 0, need),
            Link::OpenFlags(flags) => (int(flags) & O_NOFOLLOW == 0, to_open(int(flags))),
        };
        PathArgument {
            folder: folder.map_or(AT_FDCWD, int),
            address: call.args[path],
            follows,
            need,
        }
    })
}

fn to_open(flags: c_int) -> Need {
    match flags {
        _ if flags & O_PATH != 0 => Look,
        _ if flags & O_CREAT != 0 => Create,
        _ if flags & O_ACCMODE != O_RDONLY => Change,
        _ => Read,
    }
}
