//! Fits a policy's credentials to the variables that the server was started with.

use super::hosts::HostPattern;
use super::{Location, Policy, PolicyError, Problem, coherence};

impl Policy {
    /// Leaves out each optional credential that has no value, and turns each one with a `url_env`
    /// to that URL's host, which it allows. The policy's identity stays as it is.
    ///
    /// `has_value` must make no copy of a secret, which every later fork would inherit.
    pub(crate) fn with_variables(
        mut self,
        has_value: fn(&str) -> bool,
    ) -> Result<Self, PolicyError> {
        let value = |name: &str| std::env::var(name).ok().filter(|it| !it.trim().is_empty());
        let (shell, network) = (&mut self.shell, &mut self.network);
        for credential in &mut network.credentials {
            let Some(name) = &credential.url_env else { continue };
            let Some(url) = shell.env.get(name).cloned().or_else(|| value(name)) else { continue };
            let Some(hosts) = hosts_of(&url) else {
                let problem = Problem::BaseUrl { name: name.clone() };
                return Err(Location::whole(&self.name).error(problem));
            };
            credential.host = hosts[0].clone();
            for host in hosts {
                if !network.allow.contains(&host) {
                    network.allow.push(host);
                }
            }
            shell.env.insert(name.clone(), url);
        }
        network.credentials.retain(|it| !it.optional || has_value(&it.env));
        network
            .credentials
            .dedup_by(|it, earlier| it.host == earlier.host && it.env == earlier.env);
        if let Some(problem) = coherence::loopback_conflict(network) {
            return Err(Location::whole(&self.name).error(problem));
        }
        Ok(self)
    }
}

/// The URL's host and port, and then the address that `localhost` takes to be reached.
fn hosts_of(url: &str) -> Option<Vec<HostPattern>> {
    let url = url::Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()))?;
    // A session gets the URL, and would get a login in it.
    if !url.username().is_empty() || url.password().is_some() {
        return None;
    }
    let (host, port) =
        (url.host_str().filter(|it| !it.contains('*'))?, url.port_or_known_default()?);
    let hosts = [host].into_iter().chain((host == "localhost").then_some("127.0.0.1"));
    hosts.map(|host| format!("{host}:{port}").parse().ok()).collect()
}
