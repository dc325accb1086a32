//! How a process becomes one of a tenant's: its provider, its worker or an operator's shell.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crate::hosting::tenants::database::DatabaseError;
use crate::hosting::tenants::{
    HostingDir, HostingError, Pile, ProcessKind, ProcessLock, TenantConfig, TenantDir, TenantName,
};
use crate::policy::{Policy, RuleKind};
use crate::provider::setup::{Setup, SetupError};
use crate::root::Root;
use crate::sandbox::hosting::TenantView;
use crate::sandbox::volume;
use crate::state::State;

const ROOT: &str = "/playground";
/// A second root, read-only but for the piles. `git clone URL .` needs the first one empty.
const PILES: &str = "/pile";
const OWN_PILE: &str = "/pile/self.pile";
const SHARED_PILE: &str = "/pile/shared.pile";
const STATE: &str = "/playground-state";

/// A process that is counted as the tenant's, and still has the operator's rights.
pub(crate) struct TenantProcess {
    tenant: TenantConfig,
    process_lock: ProcessLock,
}

pub(crate) fn register(
    hosting: &HostingDir,
    name: &TenantName,
    fallback: Option<&str>,
    kind: ProcessKind,
) -> Result<TenantProcess, HostingError> {
    let dir = TenantDir::new(hosting, name);
    if !dir.exists() {
        return Err(DatabaseError::Unknown(name.clone()).into());
    }
    let process_lock = dir.register_process(kind)?;
    Ok(TenantProcess { tenant: TenantConfig::load(hosting, name, fallback)?, process_lock })
}

impl TenantProcess {
    pub(crate) fn listen(&self) -> Result<UnixListener, HostingError> {
        self.tenant.dir.listen()
    }

    /// Enters the tenant's view, as the tenant. The process must have one thread, and must keep the
    /// lock until it ends.
    pub(crate) fn enter(self) -> Result<(Setup, ProcessLock), HostingError> {
        let Self { tenant, process_lock } = self;
        let piles = prepare_piles(&tenant)?;
        let TenantConfig { dir, record, mut policy, .. } = tenant;
        volume::attach(dir.hosting.state(), dir.name.as_str(), &dir.root())?;

        let mut mounts =
            vec![(dir.root(), Path::new(ROOT)), (dir.provider_state(), Path::new(STATE))];
        let environment = &mut policy.shell.env;
        environment.insert("PLAYGROUND_TENANT".to_owned(), dir.name.to_string());
        // Git's last resort, so that a tenant can commit before it has set an identity.
        environment.entry("EMAIL".to_owned()).or_insert(format!("{}@localhost", &dir.name));
        for pile in &piles {
            mounts.push((pile.on_host.clone(), Path::new(pile.inside)));
            environment.insert(pile.variable.to_owned(), pile.inside.to_owned());
        }
        let (name, state) = (dir.name.clone(), dir.hosting.whole_state().to_owned());
        // Its descriptors lead to every tenant's files, whatever the view shows.
        drop(dir);
        TenantView { cover: &state, mounts, uid: record.uid }.enter(&policy)?;
        Ok((open_inside(policy, &piles, &name)?, process_lock))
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
    setup.mark_as_tenant(name.as_str());
    setup.audit = setup.audit.for_tenant(name.as_str());
    Ok(setup)
}

pub(super) struct GrantedPile {
    on_host: PathBuf,
    inside: &'static str,
    variable: &'static str,
}

pub(super) fn prepare_piles(tenant: &TenantConfig) -> Result<Vec<GrantedPile>, HostingError> {
    let settings = &tenant.policy.tenant;
    let own = tenant.dir.pile();
    let on_host = own.prepare(settings.pile_seed.as_deref(), tenant.record.uid)?;
    let mut piles = vec![GrantedPile { on_host, inside: OWN_PILE, variable: "PILE" }];
    if settings.shared_pile {
        let on_host = Pile::shared(&tenant.dir.hosting).prepare(None, None)?;
        piles.push(GrantedPile { on_host, inside: SHARED_PILE, variable: "SHARED_PILE" });
    }
    Ok(piles)
}
