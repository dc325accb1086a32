//! How a process becomes one of a tenant's: its provider, its worker or an operator's shell.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use super::sandbox::SandboxFiles;
use crate::hosting::ambient::installed_program;
use crate::hosting::tenants::database::DatabaseError;
use crate::hosting::tenants::{
    BackendKind, HostingDir, HostingError, Pile, ProcessKind, ProcessLock, TenantConfig, TenantDir,
    TenantName,
};
use crate::policy::{Policy, RuleKind};
use crate::provider::setup::{LayeredFiles, Setup, SetupError};
use crate::root::Root;
use crate::sandbox::hosting::TenantView;
use crate::sandbox::volume;
use crate::state::State;

const ROOT: &str = "/playground";
/// A second root, read-only but for the piles. `git clone URL .` needs the first one empty.
const PILES: &str = "/pile";
const OWN_PILE: &str = "/pile/self.pile";
const SHARED_PILE: &str = "/pile/shared.pile";
const KEY: &str = "/pile/self.key";
pub(crate) const STATE: &str = "/playground-state";
/// Where a session sees playground's own file, if it is to run it.
pub(crate) const OWN_PROGRAM: &str = "/playground-program/playground";

/// A process that is counted as the tenant's, and still has the operator's rights.
pub(crate) struct TenantProcess {
    tenant: TenantConfig,
    process_lock: ProcessLock,
    /// Whether its sessions get [`OWN_PROGRAM`].
    pub(crate) shows_own_program: bool,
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
    let tenant = if kind == ProcessKind::Operator {
        let record = dir.kept_record()?;
        if record.backend != BackendKind::Local {
            return Err(HostingError::Elsewhere { name: name.clone(), what: "--tenant" });
        }
        TenantConfig::of(dir, record, fallback)?
    } else {
        TenantConfig::load(hosting, name, fallback)?
    };
    if matches!(kind, ProcessKind::Provider | ProcessKind::Worker) {
        tenant.dir.note_start(kind.as_str(), tenant.policy_digest()?);
    }
    Ok(TenantProcess { tenant, process_lock, shows_own_program: false })
}

impl TenantProcess {
    pub(crate) fn listen(&self) -> Result<UnixListener, HostingError> {
        self.tenant.dir.listen()
    }

    /// Enters the tenant's view, as the tenant. The process must have one thread, and must keep the
    /// lock until it ends.
    pub(crate) fn enter(self) -> Result<(Setup, ProcessLock), HostingError> {
        let Self { tenant, process_lock, shows_own_program } = self;
        let is_sandbox = tenant.record.sandbox.is_some();
        let piles = if is_sandbox { Vec::new() } else { prepare_piles(&tenant)? };
        let program = shows_own_program.then(installed_program).transpose();
        let program = program.map_err(|cause| tenant.did_not_start(cause))?;
        let TenantConfig { dir, record, mut policy, .. } = tenant;
        volume::attach(dir.hosting.state(), dir.name.as_str(), &dir.root())?;

        let mut mounts = vec![(dir.provider_state(), Path::new(STATE))];
        let sandbox = record.sandbox.map(|it| SandboxFiles::take(&dir, &it.template, &mut mounts));
        let (sandbox, layer) = sandbox.transpose()?.unzip();
        mounts.extend((!is_sandbox).then(|| (dir.root(), Path::new(ROOT))));
        mounts.extend(program.map(|program| (program, Path::new(OWN_PROGRAM))));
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
        TenantView { cover: &state, mounts, uid: record.uid, layer }.enter(&policy)?;
        policy.shell.read.extend(shows_own_program.then(|| OWN_PROGRAM.into()));
        let (root, layered) = match sandbox {
            Some(sandbox) => sandbox.open(&mut policy).map(|(root, files)| (root, Some(files)))?,
            None => (open_root(&policy, &piles)?, None),
        };
        Ok((open_inside(policy, root, layered, &name)?, process_lock))
    }
}

fn open_root(policy: &Policy, piles: &[GrantedPile]) -> Result<Root, SetupError> {
    let open = || Root::open(&[ROOT, PILES], policy);
    let mut root = open()?;
    for pile in piles {
        match pile.inside {
            KEY => root.add_secret(KEY.into(), "(the pile's key)", open()?),
            pile => root.restrict(pile.into(), RuleKind::AppendOnly, "(the pile)"),
        }
    }
    Ok(root)
}

fn open_inside(
    policy: Policy,
    root: Root,
    layered: Option<LayeredFiles>,
    name: &TenantName,
) -> Result<Setup, SetupError> {
    let state = State::open(Some(Path::new(STATE)))?;
    let mut setup = Setup::from_parts(policy, root, &state)?;
    setup.layered = layered;
    setup.mark_as_tenant(name.as_str());
    setup.audit = setup.audit.for_tenant(name.as_str());
    Ok(setup)
}

/// A file in `/pile`.
pub(super) struct GrantedPile {
    on_host: PathBuf,
    inside: &'static str,
    variable: &'static str,
}

pub(super) fn prepare_piles(tenant: &TenantConfig) -> Result<Vec<GrantedPile>, HostingError> {
    let settings = &tenant.policy.tenant;
    let own = tenant.dir.pile();
    let key = own.prepare_key(tenant.record.uid)?;
    let on_host = own.prepare(settings.pile_seed.as_deref(), tenant.record.uid)?;
    let mut piles = vec![
        GrantedPile { on_host, inside: OWN_PILE, variable: "PILE" },
        GrantedPile { on_host: key, inside: KEY, variable: "PILE_KEY" },
    ];
    if settings.shared_pile {
        let on_host = Pile::shared(&tenant.dir.hosting).prepare(None, None)?;
        piles.push(GrantedPile { on_host, inside: SHARED_PILE, variable: "SHARED_PILE" });
    }
    Ok(piles)
}
