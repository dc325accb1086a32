//! Why something could not be confined, and what to do about it.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Crosses process boundaries, so the step and the cause travel as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("can't {step}: {cause}{}", fix.advice())]
pub(crate) struct SandboxError {
    step: String,
    cause: String,
    pub(crate) fix: Fix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fix {
    None,
    AllowNamespaces,
    AllowOverlays,
    EnableLandlock,
    EnableSeccomp,
    ChangeOwner,
    ChangeGrant,
    Restart,
    /// This system lacks the layer altogether.
    UseAnotherSystem,
}

impl Fix {
    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::None => "",
            Self::AllowNamespaces => {
                ". This host withholds user namespaces, or mounts in them. `playground doctor` \
                 prints the fix for it. Or choose the weaker `--policy no-namespaces`"
            }
            Self::AllowOverlays => {
                ". A draft needs user namespaces, overlayfs, and a state directory on a local \
                 filesystem that is no overlay itself, which `--state DIR` chooses. \
                 `playground doctor` says more"
            }
            Self::EnableLandlock => {
                ". playground needs Linux 5.19 or later with Landlock on: add `landlock` to the \
                 kernel's `lsm=` list, and let a container make the landlock_* calls"
            }
            Self::EnableSeccomp => ". playground needs a kernel with CONFIG_SECCOMP_FILTER",
            Self::ChangeOwner => {
                ". A session is never root. Give the directory to an ordinary user with chown, \
                 or start playground as one"
            }
            Self::ChangeGrant => ". Change the root, or `read` and `write` in the policy's [shell]",
            Self::Restart => ". Restart playground",
            Self::UseAnotherSystem => {
                ". Run the provider on Linux: `playground mcp --backend ssh` does so on another \
                 host, and `playground mcp --backend lima` in a VM"
            }
        }
    }
}

impl SandboxError {
    pub(crate) fn new(step: impl Display, cause: impl Display, fix: Fix) -> Self {
        Self { step: step.to_string(), cause: cause.to_string(), fix }
    }
}

/// Names the step that an error interrupted.
pub(crate) trait Step<T>: Sized {
    fn step_or(self, step: impl Display, fix: Fix) -> Result<T, SandboxError>;

    fn step(self, step: impl Display) -> Result<T, SandboxError> {
        self.step_or(step, Fix::None)
    }
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step_or(self, step: impl Display, fix: Fix) -> Result<T, SandboxError> {
        self.map_err(|cause| SandboxError::new(step, cause, fix))
    }
}
