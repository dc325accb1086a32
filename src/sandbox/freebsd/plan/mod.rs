//! What is mounted, jailed and limited, as plain data. It makes no call, so every system tests it.

pub(super) mod jail;
pub(super) mod layout;
pub(super) mod names;
pub(super) mod overlap;
pub(super) mod sources;
#[cfg(test)]
mod tests;

use std::ffi::OsString;

/// One name and value, as `nmount` and `jail_set` take them.
pub(super) type Parameter = (&'static str, Value);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Value {
    /// The name says it all.
    Set,
    Text(OsString),
    Number(i32),
}

pub(super) fn text(value: impl Into<OsString>) -> Value {
    Value::Text(value.into())
}
