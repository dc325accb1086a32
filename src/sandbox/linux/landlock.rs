//! Landlock rulesets. Every right that the kernel knows is handled, as a hard requirement.

use std::os::fd::BorrowedFd;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{FileType, fstat};

use super::sys;
use crate::sandbox::{Fix, SandboxError, Step};

/// Below this, every rename between folders fails.
const OLDEST_ABI: u32 = 2;
/// From here on, connecting to a pathname socket takes a right.
pub(crate) const UNIX_SOCKET_ABI: u32 = 9;

#[derive(Clone, Copy)]
pub(crate) enum Allow {
    List,
    Read,
    ReadAndRun,
    /// Change files, folders and symlinks. Run nothing.
    Store,
    /// Read, write and control what exists. Make nothing.
    Use,
    /// All but making devices.
    Work,
}

pub(crate) struct Ruleset {
    rules: RulesetCreated,
    abi: ABI,
}

/// What a ruleset denies beyond files.
#[derive(Clone, Copy)]
pub(crate) struct Denies {
    pub(crate) network: bool,
}

pub(crate) fn abi() -> Result<u32, SandboxError> {
    match sys::landlock_abi() {
        Ok(abi @ OLDEST_ABI..) => Ok(abi),
        Ok(abi) => Err(format!("its ABI {abi} is too old")),
        Err(error) => Err(error.to_string()),
    }
    .step_or("use Landlock", Fix::EnableLandlock)
}

/// `None` on a system that has no such thing.
pub(crate) fn landlock_abi() -> Option<Result<u32, SandboxError>> {
    Some(abi())
}

impl Ruleset {
    pub(crate) fn new(denies: Denies) -> Result<Self, SandboxError> {
        let abi = ABI::from(abi()?.cast_signed());
        let create = || {
            let mut rules = landlock::Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(abi))?;
            if denies.network && !AccessNet::from_all(abi).is_empty() {
                rules = rules.handle_access(AccessNet::from_all(abi))?;
            }
            if !Scope::from_all(abi).is_empty() {
                rules = rules.scope(Scope::from_all(abi))?;
            }
            rules.create()
        };
        Ok(Self { rules: create().step("make a Landlock ruleset")?, abi })
    }

    pub(crate) fn allow(&mut self, fd: BorrowedFd, allow: Allow) -> Result<(), SandboxError> {
        const STEP: &str = "add a Landlock rule";
        let is_folder = FileType::from_raw_mode(fstat(fd).step(STEP)?.st_mode).is_dir();
        let known = if is_folder { AccessFs::from_all } else { AccessFs::from_file }(self.abi);
        let rule = PathBeneath::new(fd, allow.rights(self.abi) & known);
        (&mut self.rules).add_rule(rule).map(drop).step(STEP)
    }

    /// Binds this thread and all that it starts, so call it before the second thread.
    pub(crate) fn enforce(self) -> Result<(), SandboxError> {
        self.rules.restrict_self().map(drop).step("enforce the Landlock ruleset")
    }
}

impl Allow {
    fn rights(self, abi: ABI) -> BitFlags<AccessFs> {
        use AccessFs::*;
        match self {
            Self::List => ReadDir.into(),
            Self::Read => ReadDir | ReadFile,
            Self::ReadAndRun => ReadDir | ReadFile | Execute,
            Self::Use => ReadDir | ReadFile | WriteFile | Truncate | IoctlDev,
            Self::Store => {
                let make = MakeReg | MakeDir | MakeSym | MakeFifo | MakeSock;
                ReadDir | ReadFile | WriteFile | Truncate | RemoveFile | RemoveDir | Refer | make
            }
            Self::Work => AccessFs::from_all(abi) & !(MakeChar | MakeBlock | IoctlDev),
        }
    }
}
