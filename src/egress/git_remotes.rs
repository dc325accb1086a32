//! Git's settings in a session, for the hosts that have a credential.

use std::fmt::Write;

use super::credentials::placeholder;
use crate::policy::Network;
use crate::policy::hosts::{HostPattern, Target};

const HTTPS: u16 = 443;
const SSH: u16 = 22;
/// Forges that take a token as the password want this name, or any.
const USER: &str = "x-access-token";

/// Has git log in with the placeholder, and reach a remote that is spelled as SSH over HTTPS.
/// Neither a host nor a variable's name has a character that git or a shell would read specially.
pub(crate) fn settings(network: &Network) -> String {
    let credentials = network.credentials.iter().map(|it| &it.host);
    let named = credentials.chain(network.rules.iter().map(|it| &it.host)).chain(&network.allow);
    let (mut text, mut done) = (String::new(), Vec::<Target>::new());
    for pattern in named {
        let Some(host) = pattern.host() else { continue };
        let target = Target { host: host.clone(), port: pattern.port().unwrap_or(HTTPS) };
        let credential = network.credentials.iter().find(|it| it.host.matches(&target));
        let Some(credential) = credential.filter(|_| !done.contains(&target)) else { continue };
        let authority = if target.port == HTTPS { host.to_string() } else { target.to_string() };

        // Without TLS, a secret travels only to a port that the credential names.
        let in_clear = credential.host.port().is_some_and(|port| port != HTTPS);
        for scheme in ["https"].into_iter().chain(in_clear.then_some("http")) {
            let _ = writeln!(text, "[credential \"{scheme}://{authority}\"]\n\tusername = {USER}");
            let _ =
                writeln!(text, "\thelper = \"!echo password={}; :\"", placeholder(&credential.env));
        }
        if !done.iter().any(|it| it.host == *host) && !is_open_to_ssh(network, &target) {
            let _ = writeln!(text, "[url \"https://{authority}/\"]");
            let ports =
                [String::new(), format!(":{SSH}"), ":2222".into(), format!(":{}", target.port)];
            let urls = ports.iter().flat_map(|port| {
                ["ssh://git@", "ssh://", "git+ssh://git@"].map(|it| format!("{it}{host}{port}/"))
            });
            for spelling in urls.chain([format!("git@{host}:"), format!("git@{host}:/")]) {
                let _ = writeln!(text, "\tinsteadOf = {spelling}");
            }
        }
        done.push(target);
    }
    text
}

/// A policy that opens port 22 means ssh to be used, if it spells out the port or the host.
fn is_open_to_ssh(network: &Network, target: &Target) -> bool {
    let ssh = Target { host: target.host.clone(), port: SSH };
    let is_meant = |it: &HostPattern| it.port().is_some() || it.host().is_some();
    network.allow.iter().any(|it| it.matches(&ssh) && is_meant(it))
        && !network.rules.iter().any(|rule| rule.governs(&ssh))
}
