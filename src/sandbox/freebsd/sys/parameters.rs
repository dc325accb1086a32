//! The list of names and values that `nmount` and the jail calls take.

use std::ffi::{CStr, CString, c_int, c_uint};
use std::io;
use std::ptr::null_mut;

use super::super::plan::{Parameter, Value};
use crate::sandbox::posix::check;

/// Room for a jail's name, or for the kernel's reason for a refusal.
pub(super) const TEXT_ROOM: usize = 256;

/// Names and values in turn. The kernel writes its answers into them.
pub(super) struct List(pub(super) Vec<Vec<u8>>);

impl List {
    pub(super) fn new(parameters: &[Parameter]) -> io::Result<Self> {
        let terminated = |bytes: &[u8]| CString::new(bytes).map(CString::into_bytes_with_nul);
        let mut parts = Vec::new();
        for (name, value) in parameters {
            parts.push(terminated(name.as_bytes())?);
            parts.push(match value {
                Value::Set => Vec::new(),
                Value::Text(text) => terminated(text.as_encoded_bytes())?,
                Value::Number(number) => number.to_ne_bytes().into(),
            });
        }
        parts.extend([b"errmsg\0".into(), vec![0; TEXT_ROOM]]);
        Ok(Self(parts))
    }

    /// `call` gets an array and its length. Each entry is a buffer that outlives the call.
    pub(super) fn pass(
        &mut self,
        call: impl FnOnce(*mut libc::iovec, c_uint) -> c_int,
    ) -> io::Result<c_int> {
        let describe = |part: &mut Vec<u8>| libc::iovec {
            iov_base: if part.is_empty() { null_mut() } else { part.as_mut_ptr().cast() },
            iov_len: part.len(),
        };
        let mut array: Vec<_> = self.0.iter_mut().map(describe).collect();
        check(call(array.as_mut_ptr(), array.len() as c_uint)).map_err(|error| {
            match self.0.last().map(|reason| text_in(reason)).filter(|it| !it.is_empty()) {
                Some(reason) => io::Error::new(error.kind(), format!("{reason}: {error}")),
                None => error,
            }
        })
    }
}

pub(super) fn text_in(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}
