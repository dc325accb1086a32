//! The flags that say where a tenant runs.

use std::path::absolute;

use anyhow::{Context, ensure};

use crate::hosting::tenants::{
    BackendKind, HostingDir, LimaVm, Placement, Remote, SshHost, TenantName,
};

/// Ubuntu, Lima's default, gives an ordinary user no user namespaces.
const LIMA_TEMPLATE: &str = "template://debian";

#[derive(clap::Args)]
#[command(next_help_heading = "Backend")]
pub(super) struct PlacementFlags {
    /// Where the tenant's provider runs. A new tenant's default is local
    #[arg(long, value_enum)]
    pub(super) backend: Option<BackendKind>,
    /// For ssh: [USER@]HOST, ssh://[USER@]HOST:PORT, or an alias from ssh's configuration
    #[arg(long, value_parser = plain_word, requires = "backend")]
    host: Option<String>,
    /// For ssh: a configuration file, in place of ~/.ssh/config
    #[arg(long, value_name = "FILE", requires = "host")]
    ssh_config: Option<String>,
    /// For ssh: playground's path on that host [default: playground]
    #[arg(long, value_name = "PATH", value_parser = plain_word, requires = "host")]
    remote_program: Option<String>,
    /// For lima: a Linux build of playground, to copy into the VM
    #[arg(long, value_name = "FILE", requires = "backend")]
    guest_binary: Option<String>,
    /// For lima: the VM's template [default: template://debian]
    #[arg(long, value_name = "TEMPLATE", value_parser = no_option, requires = "guest_binary")]
    lima_template: Option<String>,
}

/// A word that is no option to ssh, and that a shell leaves as it is, but for `~/`.
fn plain_word(text: &str) -> anyhow::Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+@:/~".contains(c);
    ensure!(text.chars().all(is_plain), "only letters, digits and . _ - + @ : / ~ may be in it");
    no_option(text)
}

fn no_option(text: &str) -> anyhow::Result<String> {
    ensure!(!text.is_empty() && !text.starts_with('-'), "it can't be empty, or start with `-`");
    Ok(text.to_owned())
}

/// A path that a record can keep.
fn lasting(path: &str) -> anyhow::Result<std::path::PathBuf> {
    let path = absolute(path)?;
    ensure!(path.to_str().is_some(), "{path:?} is not UTF-8");
    Ok(path)
}

impl PlacementFlags {
    pub(super) fn resolve(
        self,
        hosting: &HostingDir,
        name: &TenantName,
    ) -> anyhow::Result<Option<Placement>> {
        let Some(kind) = self.backend else { return Ok(None) };
        ensure!(self.host.is_none() || kind == BackendKind::Ssh, "--host is for --backend ssh");
        let is_lima = kind == BackendKind::Lima;
        ensure!(self.guest_binary.is_none() || is_lima, "--guest-binary is for --backend lima");
        let remote = match kind {
            BackendKind::Local | BackendKind::Kubernetes => None,
            BackendKind::Ssh => Some(Remote::Ssh(SshHost {
                destination: self.host.context("--backend ssh needs --host")?,
                config: self.ssh_config.as_deref().map(lasting).transpose()?,
                program: self.remote_program.unwrap_or_else(|| "playground".to_owned()),
                controller: hosting.controller_id()?,
            })),
            BackendKind::Lima => {
                // Lima's names are stricter than tenants', and end up in a socket's short path.
                let hash = blake3::hash(format!("{}/{name}", hosting.controller_id()?).as_bytes());
                let binary = self.guest_binary.context("--backend lima needs --guest-binary")?;
                Some(Remote::Lima(LimaVm {
                    instance: format!("playground-{}", &hash.to_hex()[..12]),
                    template: self.lima_template.unwrap_or_else(|| LIMA_TEMPLATE.to_owned()),
                    binary: lasting(&binary)?,
                }))
            }
        };
        Ok(Some(Placement { kind, remote }))
    }
}
