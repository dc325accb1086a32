//! jail(2), rctl_add_rule(2), and a new network stack's loopback.

use std::ffi::{CString, c_char, c_int, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;

use super::super::plan::{Parameter, Value};
use super::parameters::{List, TEXT_ROOM, text_in};
use crate::sandbox::posix::check;

// These are in the C library, and not in the libc crate.
unsafe extern "C" {
    fn rctl_add_rule(rule: *const c_char, size: usize, out: *mut c_char, room: usize) -> c_int;
    fn rctl_remove_rule(rule: *const c_char, size: usize, out: *mut c_char, room: usize) -> c_int;
    fn setloginclass(name: *const c_char) -> c_int;
}

#[derive(Clone, Copy)]
pub(crate) struct Jail(c_int);

impl Jail {
    pub(crate) fn create(parameters: &[Parameter]) -> io::Result<Self> {
        // SAFETY: `pass` gives an array of that length, whose buffers outlive the call.
        let create = |array, length| unsafe { libc::jail_set(array, length, libc::JAIL_CREATE) };
        List::new(parameters)?.pass(create).map(Self)
    }

    /// Every jail on the host, with its name.
    pub(crate) fn all() -> impl Iterator<Item = (Self, String)> {
        let after = |last| {
            let mut list =
                List::new(&[("lastjid", Value::Number(last)), ("name", Value::Set)]).ok()?;
            const NAME: usize = 3;
            list.0[NAME] = vec![0; TEXT_ROOM];
            // SAFETY: as in `create`. The kernel writes to no buffer beyond its length.
            let id = list.pass(|array, length| unsafe { libc::jail_get(array, length, 0) }).ok()?;
            Some((Self(id), text_in(&list.0[NAME])))
        };
        std::iter::successors(after(0), move |(last, _)| after(last.0))
    }

    /// Also changes the root. The kernel refuses a process that holds a folder open.
    pub(crate) fn enter(self) -> io::Result<()> {
        // SAFETY: it takes no pointer.
        check(unsafe { libc::jail_attach(self.0) }).map(drop)
    }

    /// Kills every process in it.
    pub(crate) fn remove(self) -> io::Result<()> {
        // SAFETY: it takes no pointer.
        check(unsafe { libc::jail_remove(self.0) }).map(drop)
    }
}

pub(crate) fn add_limit(rule: &str) -> io::Result<()> {
    let text = CString::new(rule)?;
    // SAFETY: it reads the string with its terminator, and has no answer to write.
    check(unsafe { rctl_add_rule(text.as_ptr(), rule.len() + 1, null_mut(), 0) }).map(drop)
}

pub(crate) fn remove_limits(filter: &str) -> io::Result<()> {
    let text = CString::new(filter)?;
    // SAFETY: it reads the string with its terminator, and has no answer to write.
    check(unsafe { rctl_remove_rule(text.as_ptr(), filter.len() + 1, null_mut(), 0) }).map(drop)
}

/// Children inherit it, and only root can change it.
pub(crate) fn join_login_class(name: &str) -> io::Result<()> {
    let name = CString::new(name)?;
    // SAFETY: it reads one terminated string.
    check(unsafe { setloginclass(name.as_ptr()) }).map(drop)
}

/// A new stack has lo0 down. Raising it gives it ::1, but no IPv4 address.
pub(crate) fn raise_loopback(socket: BorrowedFd) -> io::Result<()> {
    // `_IOW('i', number, T)`, from sys/sockio.h.
    const fn request<T>(number: c_ulong) -> c_ulong {
        0x8000_6900 | (size_of::<T>() as c_ulong) << 16 | number
    }
    const SIOCSIFFLAGS: c_ulong = request::<libc::ifreq>(16);
    const SIOCAIFADDR: c_ulong = request::<libc::ifaliasreq>(43);
    const { assert!(SIOCSIFFLAGS == 0x8020_6910 && SIOCAIFADDR == 0x8044_692b) };

    let mut name = [0; libc::IFNAMSIZ];
    name[..3].copy_from_slice(&b"lo0".map(|it| it as c_char));
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: [libc::IFF_UP as i16, 0] };
    let up = libc::ifreq { ifr_name: name, ifr_ifru: flags };
    // SAFETY: this request reads one `ifreq`, of which it uses the name and the flags.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCSIFFLAGS, &up) })?;

    // A `sockaddr_in`, whose address follows two bytes of port.
    let ipv4 = |octets: [u8; 4]| {
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&octets.map(|it| it as c_char));
        libc::sockaddr { sa_len: 16, sa_family: libc::AF_INET as u8, sa_data }
    };
    let address = libc::ifaliasreq {
        ifra_name: name,
        ifra_addr: ipv4([127, 0, 0, 1]),
        ifra_broadaddr: libc::sockaddr { sa_len: 0, sa_family: 0, sa_data: [0; 14] },
        ifra_mask: ipv4([255, 0, 0, 0]),
        ifra_vhid: 0,
    };
    // SAFETY: this request reads one `ifaliasreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCAIFADDR, &address) }).map(drop)
}
