//! `--tenant NAME`, for the commands that otherwise work on the user's own roots.

use super::Common;
use crate::policy::Policy;
use crate::provider::setup::Setup;
use crate::state::State;

/// A tenant's roots, policy and state, as its provider has them.
pub(super) struct Entered {
    pub(super) setup: Setup,
    pub(super) state: State,
    /// `playground`, with the flag that names the operator's state, for a command to paste.
    pub(super) program: String,
}

/// Gives this process the tenant's uid and view, so that nothing that the tenant made is read with
/// the operator's rights. Call it before the second thread, and with nothing of the state open.
pub(super) fn enter(common: &Common, name: &str) -> anyhow::Result<Entered> {
    let program = State::open(common.state().as_deref())?.command();
    let (setup, state) = enter_tenant(common, name)?;
    Ok(Entered { setup, state, program })
}

/// What the tenant's next start would run under.
pub(super) fn policy(common: &Common, name: &str) -> anyhow::Result<Policy> {
    policy_of_tenant(common, name)
}

cfg_select! {
    feature = "hosting" => {
        use super::hosting::{enter_tenant, policy_of_tenant};
    }
    _ => {
        const NO_HOSTING: &str = "this build has no tenants: it lacks the feature `hosting`";

        fn enter_tenant(_: &Common, _: &str) -> anyhow::Result<(Setup, State)> {
            anyhow::bail!(NO_HOSTING)
        }

        fn policy_of_tenant(_: &Common, _: &str) -> anyhow::Result<Policy> {
            anyhow::bail!(NO_HOSTING)
        }
    }
}
