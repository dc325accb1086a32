//! How a process becomes one of a tenant's: its provider, its worker or an operator's shell.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crate::backend::{BackendError, Hosted};
use crate::host::tenants::kernel::View;
use crate::host::tenants::{Hosting, Presence, Role};
use crate::policy::Policy;
use crate::tenant::{StoreError, TenantName};

const ROOT: &str = "/playground";
/// A second root, read-only but for the piles. In the first they would be in `git clone`'s way.
const PILES: &str = "/pile";
const OWN_PILE: &str = "/pile/self.pile";
const SHARED_PILE: &str = "/pile/shared.pile";
const STATE: &str = "/playground-state";

/// A process that is counted as the tenant's, and still has the operator's rights.
pub(crate) struct Announced {
    tenant: Hosted,
    presence: Presence,
}

/// A process in the tenant's view, with the tenant's uid. Paths are as they appear there.
pub(crate) struct Entered {
    pub(crate) policy: Policy,
    pub(crate) roots: [PathBuf; 2],
    pub(crate) piles: Vec<PathBuf>,
    pub(crate) state: PathBuf,
    /// To be kept until the process ends.
    pub(crate) presence: Presence,
}

pub(crate) fn announce(
    hosting: &Hosting,
    name: &TenantName,
    fallback: Option<&str>,
    role: Role,
) -> Result<Announced, BackendError> {
    let folder = hosting.folder(name);
    if !folder.exists() {
        return Err(StoreError::Unknown(name.clone()).into());
    }
    let presence = folder.announce(role)?;
    Ok(Announced { tenant: Hosted::load(hosting, name, fallback)?, presence })
}

impl Announced {
    pub(crate) fn listen(&self) -> Result<UnixListener, BackendError> {
        Ok(self.tenant.folder.listen()?)
    }

    /// The process must have one thread.
    pub(crate) fn enter(self) -> Result<Entered, BackendError> {
        let Self { tenant, presence } = self;
        let piles = prepare_piles(&tenant)?;
        let Hosted { hosting, folder, record, mut policy, .. } = tenant;

        let mut mounts =
            vec![(folder.root(), Path::new(ROOT)), (folder.provider_state(), Path::new(STATE))];
        let environment = &mut policy.shell.env;
        environment.insert("PLAYGROUND_TENANT".to_owned(), folder.name().to_string());
        for pile in &piles {
            mounts.push((pile.on_host.clone(), Path::new(pile.inside)));
            environment.insert(pile.variable.to_owned(), pile.inside.to_owned());
        }
        View { cover: hosting.state(), mounts, uid: record.uid }.enter()?;

        Ok(Entered {
            policy,
            roots: [ROOT.into(), PILES.into()],
            piles: piles.iter().map(|pile| pile.inside.into()).collect(),
            state: STATE.into(),
            presence,
        })
    }
}

pub(super) struct GrantedPile {
    on_host: PathBuf,
    inside: &'static str,
    variable: &'static str,
}

pub(super) fn prepare_piles(tenant: &Hosted) -> Result<Vec<GrantedPile>, BackendError> {
    let settings = &tenant.policy.tenant;
    let own = tenant.hosting.pile(tenant.folder.name());
    let on_host = own.prepare(settings.pile_seed.as_deref(), tenant.record.uid)?;
    let mut piles = vec![GrantedPile { on_host, inside: OWN_PILE, variable: "PILE" }];
    if settings.shared_pile {
        let on_host = tenant.hosting.shared_pile().prepare(None, None)?;
        piles.push(GrantedPile { on_host, inside: SHARED_PILE, variable: "SHARED_PILE" });
    }
    Ok(piles)
}
