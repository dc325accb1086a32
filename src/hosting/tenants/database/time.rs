//! Times, as the database keeps them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Seconds since the Unix epoch: the database's unit of time.
pub(crate) fn now() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_secs()).unwrap_or(i64::MAX)
}

/// The same in milliseconds, which sandboxes' times are in.
pub(crate) fn now_ms() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_millis()).unwrap_or(i64::MAX)
}

/// A stored time, in RFC 3339.
pub(crate) fn timestamp(seconds: i64) -> String {
    const END_OF_YEAR_9999: i64 = 253_402_300_799;
    let since_epoch = Duration::from_secs(seconds.clamp(0, END_OF_YEAR_9999).unsigned_abs());
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string()
}
