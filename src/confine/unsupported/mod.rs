//! A system with no outer layer, such as macOS. `Root` holds the file tools, and no shell starts.

pub(crate) mod hosting;
pub(super) mod sys;

use super::{ConfineError, Fix, Role};

pub(crate) const PROGRAMS: &[&str] = &[];

/// Always the error [`Fix::UseAnotherSystem`]. The caller knows whether it may go on without.
pub(crate) fn confine_self(_: &Role) -> Result<(), ConfineError> {
    Err(refusal("confine a process"))
}

pub(crate) fn landlock_abi() -> Option<Result<u32, ConfineError>> {
    None
}

fn refusal(step: &str) -> ConfineError {
    let cause = format!("playground has no sandbox on {}", std::env::consts::OS);
    ConfineError::new(step, cause, Fix::UseAnotherSystem)
}

pub(super) mod launcher {
    use std::os::fd::BorrowedFd;

    use crate::confine::{ConfineError, Plan, leave_the_client, link};

    /// Refuses every request. It makes no plan, so nothing on the host is looked at or run.
    pub(crate) fn serve(channel: BorrowedFd, _: impl FnOnce() -> Result<Plan, ConfineError>) -> u8 {
        leave_the_client();
        let refuse = |_: serde::de::IgnoredAny| Err(super::refusal("start a shell"));
        while link::answer_one(channel, refuse).is_ok() {}
        1
    }
}

pub(crate) mod identity {
    use crate::confine::User;

    pub(crate) fn user_for(uid: u32, gid: u32) -> User {
        User { uid, gid, from_root: false }
    }
}
