//! A system with no outer layer, such as macOS. `Root` holds the file tools, and no shell starts.

pub(crate) mod hosting;

use super::{Fix, Role, SandboxError};

/// Always the error [`Fix::UseAnotherSystem`]. The caller knows whether it may go on without.
pub(crate) fn confine_self(_: &Role) -> Result<(), SandboxError> {
    Err(refusal("confine a process"))
}

pub(crate) fn landlock_abi() -> Option<Result<u32, SandboxError>> {
    None
}

fn refusal(step: &str) -> SandboxError {
    let cause = format!("playground has no sandbox on {}", std::env::consts::OS);
    SandboxError::new(step, cause, Fix::UseAnotherSystem)
}

pub(super) mod launcher {
    use std::os::fd::BorrowedFd;

    use crate::sandbox::{Plan, SandboxError, detach_from_client, rpc};

    /// Refuses every request. It makes no plan, so nothing on the host is looked at or run.
    pub(crate) fn serve(
        channel: BorrowedFd,
        _activity: BorrowedFd,
        _: impl FnOnce() -> Result<Plan, SandboxError>,
    ) -> u8 {
        detach_from_client();
        let refuse = |_: serde::de::IgnoredAny| Err(super::refusal("start a shell"));
        while rpc::answer_one(channel, refuse).is_ok() {}
        1
    }
}
