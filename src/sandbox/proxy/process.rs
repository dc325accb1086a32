//! Starts the proxy as a process of its own, which can reach the network but not the roots.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use super::publish::{self, Published};
use super::service::Service;
use crate::audit::Log;
use crate::egress::{CertificateAuthority, ambient, environment};
use crate::policy::Policy;
use crate::sandbox;
use crate::sandbox::{Egress, Role, SandboxError, Step, channel, confine_self};
use crate::state::{State, StateError};

/// The proxy's first message: its authority's certificate, once it is confined.
type Ready = Result<Vec<u8>, SandboxError>;

/// Forks the proxy, if the policy needs one, so call it before the first thread.
pub(crate) fn start(
    policy: &Policy,
    state: &Path,
    providers_log: &Log,
    provider: Option<OwnedFd>,
    observer: Option<Arc<OwnedFd>>,
) -> Result<Option<Egress>, SandboxError> {
    let network = &policy.network;
    let is_closed = network.allow.is_empty() && network.ask.is_empty() && observer.is_none();
    if !policy.shell.enabled || (is_closed && network.publish.is_empty()) {
        return Ok(None);
    }
    let Published { listeners, marks, taken } = publish::open(&network.publish)?;
    let mut authorities = ambient::authorities();

    let (link, theirs) = channel::pair().step("make the proxy's channel")?;
    let others = [theirs.as_fd(), rustix::stdio::stderr()];
    let others = others.into_iter().chain(observer.as_ref().map(AsFd::as_fd));
    let for_ports = listeners.iter().map(AsFd::as_fd).chain(marks.iter().map(AsFd::as_fd));
    let keep: Vec<_> = for_ports.chain(others).chain(provider.as_ref().map(AsFd::as_fd)).collect();
    let proxy = sandbox::fork(&keep, || {
        sandbox::detach_from_client();
        let service = open_log(policy, state).and_then(|(audit, folder)| {
            let authority =
                CertificateAuthority::generate().step("make the proxy's certificate authority")?;
            let proxy = ambient::proxy(network, &authorities, authority).step("start the proxy")?;
            confine_to_dialling(folder)?;
            Ok(Service::new(proxy, audit.labelled_as(providers_log), observer.clone()))
        });
        let ready: Ready = service.as_ref().map(Service::certificate).map_err(Clone::clone);
        let sent = channel::send(&theirs, &ready, &[] as &[OwnedFd]);
        // The provider reports a failure to start.
        let Ok(service) = service else { return 1 };
        let served = sent.and_then(|()| service.run(&theirs, provider.as_ref(), &listeners));
        served
            .inspect_err(|error| tracing::error!("the proxy has stopped: {error}"))
            .is_err()
            .into()
    })
    .step("start the proxy")?;
    drop((theirs, provider, listeners, marks));

    let (ready, _): (Ready, _) = channel::receive(&link).step("start the proxy")?;
    let certificate = CertificateDer::from(ready?);
    if !network.credentials.is_empty() || !network.rules.is_empty() {
        authorities.push(certificate);
    }
    Ok(Some(Egress {
        proxy,
        link: link.into(),
        taken_ports: taken,
        addresses: environment::listeners(network),
        variables: environment::variables(network),
        files: environment::files(&authorities),
    }))
}

/// Leaves this process the network, what resolving a name takes, its audit folder, and the
/// descriptors that it holds. Call it before the second thread.
pub(crate) fn confine_to_dialling(audit: Option<OwnedFd>) -> Result<(), SandboxError> {
    let resolver = ambient::resolver_files();
    confine_self(&Role {
        read: resolver.iter().map(AsFd::as_fd).collect(),
        write: audit.iter().map(AsFd::as_fd).collect(),
        dials: true,
        ..Role::default()
    })
}

/// Opened afresh: a lock taken through a shared descriptor would not exclude the provider.
fn open_log(policy: &Policy, state: &Path) -> Result<(Log, Option<OwnedFd>), SandboxError> {
    let open = || {
        let state = State::open(Some(state))?;
        let log = state.audit_log(policy)?;
        let folder = policy.audit.enabled.then(|| state.audit()).transpose()?;
        Ok::<_, StateError>((log, folder.map(|folder| folder.dir.into())))
    };
    open().step("open the audit log for the proxy")
}
