//! What a job's processes wait for, as /proc shows it. It only ever decides when a call returns.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;

use libc::{EPOLLIN, POLLIN, c_int, c_long, makedev};

use super::linux::{ProcessStat, threads};
use super::ports;
use crate::sandbox::protocol::InputWait;

/// Of a job's threads, and of the descriptors that one of them watches.
const MOST_LOOKED_AT: usize = 1024;
const MOST_PORTS: usize = 16;
/// `/dev/tty`, from which a password is read.
const OWN_TERMINAL: u64 = makedev(5, 0);

/// The system call in which a thread sleeps.
#[derive(Default)]
struct Sleep {
    /// The descriptors on which it waits to read.
    watched: Vec<u64>,
    has_time_limit: bool,
}

/// Whether a thread runs, or waits for a processor or a disk.
pub(crate) fn is_busy(processes: &[ProcessStat]) -> bool {
    let mut all = processes.iter().flat_map(|it| threads(it.pid)).take(MOST_LOOKED_AT);
    all.any(|thread| matches!(state(&thread), Some(b'R' | b'D')))
}

/// `input` is the device and inode of the job's standard input.
#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(crate) fn input_wait(processes: &[ProcessStat], input: (u64, u64)) -> InputWait {
    let (mut on_input, mut on_more, mut is_unknown) = (false, false, false);
    for thread in processes.iter().flat_map(|it| threads(it.pid)).take(MOST_LOOKED_AT) {
        if state(&thread) != Some(b'S') {
            continue;
        }
        // A program that forbids tracing hides this, and so does Yama at level 2.
        let Ok(Sleep { watched, has_time_limit }) = sleep(&thread) else {
            is_unknown = true;
            continue;
        };
        on_more |= has_time_limit;
        for file in
            watched.iter().filter_map(|fd| fs::metadata(thread.join(format!("fd/{fd}"))).ok())
        {
            on_input |= (file.dev(), file.ino()) == input || file.rdev() == OWN_TERMINAL;
            on_more |= file.file_type().is_socket();
        }
    }
    match (on_input, on_more) {
        (true, false) => InputWait::Only,
        (true, true) => InputWait::AmongOthers,
        (false, _) if is_unknown => InputWait::Unknown,
        (false, _) => InputWait::No,
    }
}

/// The TCP ports on which these processes listen.
pub(crate) fn listening_ports(processes: &[ProcessStat]) -> Vec<u16> {
    let held: HashSet<u64> = processes.iter().flat_map(|it| ports::sockets(it.pid)).collect();
    // To list them, the kernel goes through a table of the whole host's connections.
    let listeners = if held.is_empty() { Vec::new() } else { ports::listeners() };
    let own = listeners.iter().filter(|it| held.contains(&it.inode));
    let mut ports: Vec<u16> = own.map(|it| it.port).collect();
    ports.sort_unstable();
    ports.dedup();
    ports.truncate(MOST_PORTS);
    ports
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
fn state(thread: &Path) -> Option<u8> {
    // It follows the name, which is in brackets and may hold anything.
    fs::read(thread.join("stat")).ok()?.rsplit(|byte| *byte == b')').next()?.get(1).copied()
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
fn sleep(thread: &Path) -> io::Result<Sleep> {
    let line = fs::read_to_string(thread.join("syscall"))?;
    let mut words = line.split_whitespace();
    let Some(Ok(call)) = words.next().map(str::parse::<c_long>) else {
        return Ok(Sleep::default());
    };
    let mut argument = [0; 6];
    for (argument, word) in argument.iter_mut().zip(words) {
        *argument = u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0);
    }
    let is_pointer = |at: usize| argument[at] != 0;
    let is_milliseconds = |at: usize| argument[at] as c_int >= 0;
    let (watched, has_time_limit) = match call {
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_splice
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_accept
        | libc::SYS_accept4
        | libc::SYS_connect => (vec![argument[0]], false),
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => (Vec::new(), true),
        libc::SYS_pselect6 => (selected(thread, argument)?, is_pointer(4)),
        libc::SYS_ppoll => (polled(thread, argument)?, is_pointer(2)),
        libc::SYS_epoll_pwait => (in_epoll(thread, argument[0])?, is_milliseconds(3)),
        libc::SYS_epoll_pwait2 => (in_epoll(thread, argument[0])?, is_pointer(3)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => (selected(thread, argument)?, is_pointer(4)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => (polled(thread, argument)?, is_milliseconds(2)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => (in_epoll(thread, argument[0])?, is_milliseconds(3)),
        _ => (Vec::new(), false),
    };
    Ok(Sleep { watched, has_time_limit })
}

fn selected(thread: &Path, [count, to_read, ..]: [u64; 6]) -> io::Result<Vec<u64>> {
    let count = if to_read == 0 { 0 } else { count.min(MOST_LOOKED_AT as u64) };
    let bits = memory(thread, to_read, count.div_ceil(8))?;
    Ok((0..count).filter(|fd| bits[*fd as usize / 8] & (1 << (fd % 8)) != 0).collect())
}

fn polled(thread: &Path, [list, count, ..]: [u64; 6]) -> io::Result<Vec<u64>> {
    let list = memory(thread, list, count.min(MOST_LOOKED_AT as u64) * 8)?;
    let to_read = |&[a, b, c, d, e, f, _, _]: &[u8; 8]| {
        let wants_input = i16::from_ne_bytes([e, f]) & POLLIN != 0;
        u64::try_from(i32::from_ne_bytes([a, b, c, d])).ok().filter(|_| wants_input)
    };
    Ok(list.as_chunks().0.iter().filter_map(to_read).collect())
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
fn in_epoll(thread: &Path, epoll: u64) -> io::Result<Vec<u64>> {
    let to_read = |line: &str| {
        // `tfd: 5 events: 19 data: ...`
        let mut words = line.strip_prefix("tfd:")?.split_whitespace();
        let (fd, events) = (words.next()?.parse().ok()?, words.nth(1)?);
        (u32::from_str_radix(events, 16).ok()? & EPOLLIN as u32 != 0).then_some(fd)
    };
    let info = fs::read_to_string(thread.join(format!("fdinfo/{epoll}")))?;
    Ok(info.lines().filter_map(to_read).take(MOST_LOOKED_AT).collect())
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
fn memory(thread: &Path, address: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    File::open(thread.join("mem"))?.read_exact_at(&mut bytes, address)?;
    Ok(bytes)
}
