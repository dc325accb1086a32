//! How a process becomes one of a tenant's: its provider, its worker or an operator's shell.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crate::hosting::backends::{BackendError, Hosted};
use crate::hosting::database::{StoreError, TenantName};
use crate::hosting::tenants::{Hosting, Presence, Role};
use crate::policy::{Policy, RuleKind};
use crate::provider::setup::{Setup, SetupError};
use crate::root::Root;
use crate::sandbox::hosting::TenantView;
use crate::sandbox::volume;
use crate::state::State;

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

    /// Enters the tenant's view, as the tenant. The process must have one thread, and must keep the
    /// presence until it ends.
    pub(crate) fn enter(self) -> Result<(Setup, Presence), BackendError> {
        let Self { tenant, presence } = self;
        let piles = prepare_piles(&tenant)?;
        let Hosted { hosting, folder, record, mut policy, .. } = tenant;
        volume::attach(hosting.state(), folder.name().as_str(), &folder.root())?;

        let mut mounts =
            vec![(folder.root(), Path::new(ROOT)), (folder.provider_state(), Path::new(STATE))];
        let environment = &mut policy.shell.env;
        environment.insert("PLAYGROUND_TENANT".to_owned(), folder.name().to_string());
        // Git's last resort, so that a tenant can commit before it has set an identity.
        environment.entry("EMAIL".to_owned()).or_insert(format!("{}@localhost", folder.name()));
        for pile in &piles {
            mounts.push((pile.on_host.clone(), Path::new(pile.inside)));
            environment.insert(pile.variable.to_owned(), pile.inside.to_owned());
        }
        TenantView { cover: hosting.whole_state(), mounts, uid: record.uid }.enter(&policy)?;
        Ok((open_inside(policy, &piles, folder.name())?, presence))
    }
}

fn open_inside(
    policy: Policy,
    piles: &[GrantedPile],
    name: &TenantName,
) -> Result<Setup, SetupError> {
    let mut root = Root::open(&[ROOT, PILES], &policy)?;
    for pile in piles {
        root.restrict(pile.inside.into(), RuleKind::AppendOnly, "(the pile)");
    }
    let state = State::open(Some(Path::new(STATE)))?;
    let mut setup = Setup::from_parts(policy, root, &state)?;
    setup.audit = setup.audit.for_tenant(name.as_str());
    Ok(setup)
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
