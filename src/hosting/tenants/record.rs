//! A tenant's record: how it is run. The supervisor trusts it, and the gateway can't write it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::database::DatabaseError;
use super::error::{HostingError, IoContext};
use super::name::TenantName;
use super::state_path::{DirLock, StatePath, private_file, sync_parent};
use super::tenant_dir::TenantDir;
use crate::sandbox::hosting::is_root;

const VERSION: u32 = 1;
pub(super) const RECORD: &str = "record.json";
const CREDENTIALS: &str = "credentials.json";

/// Where a tenant's provider runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BackendKind {
    /// On this host
    Local,
    /// On another host, over ssh
    Ssh,
    /// In a Lima VM of its own
    Lima,
    /// A pod and a volume claim in a cluster
    Kubernetes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TenantRecord {
    pub(crate) backend: BackendKind,
    /// What the backend needs to find the tenant.
    pub(crate) remote: Option<Remote>,
    /// Random. It tells a tenant that runs elsewhere from an earlier one of its name, whose files
    /// `destroy --forget` has left there.
    pub(crate) id: Option<String>,
    /// A shipped policy's name, or an absolute path. Without one, the gateway's applies.
    pub(crate) policy: Option<String>,
    /// Of a local tenant. Without one, it runs as the operator.
    pub(crate) uid: Option<u32>,
    #[serde(rename = "stage")]
    pub(crate) phase: Phase,
    /// Of a tenant that the sandbox API has made. The supervisor's verbs reach no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sandbox: Option<SandboxOrigin>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SandboxOrigin {
    pub(crate) key: TenantName,
    pub(crate) template: TenantName,
}

impl TenantRecord {
    pub(crate) const LOCAL: Self = Self {
        backend: BackendKind::Local,
        remote: None,
        id: None,
        policy: None,
        uid: None,
        phase: Phase::Serving,
        sandbox: None,
    };

    pub(crate) fn is_kept(&self) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Suspended | Phase::Paused)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Remote {
    Ssh(SshHost),
    Lima(LimaVm),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SshHost {
    pub(crate) destination: String,
    pub(crate) config: Option<PathBuf>,
    /// The remote host's playground, as one plain word for its shell.
    pub(crate) program: String,
    #[serde(rename = "site")]
    pub(crate) controller: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LimaVm {
    pub(crate) instance: String,
    pub(crate) template: String,
    /// A Linux build of playground, on this host.
    pub(crate) binary: PathBuf,
}

/// Whether the tenant may run. It is recorded before `suspend` or `destroy` touches anything, so
/// that nothing starts meanwhile, and a `destroy` that is cut short can be finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    Serving,
    Suspended,
    /// A sandbox that its client has paused, or a snapshot.
    Paused,
    Destroying,
    Purging,
}

#[derive(Serialize, Deserialize)]
struct VersionedFile<T> {
    version: u32,
    #[serde(flatten)]
    rest: T,
}

impl TenantDir {
    pub(crate) fn record(&self) -> Result<Option<TenantRecord>, HostingError> {
        let record: Option<TenantRecord> = read(&self.path.join(RECORD))?;
        // An ordinary user's tenants have no uid. If root took that state over, they would run as
        // root.
        let is_local = |record: &&TenantRecord| record.backend == BackendKind::Local;
        if record.as_ref().filter(is_local).is_some_and(|it| it.uid.is_some() != is_root()) {
            return Err(HostingError::OwnerChanged(self.name.clone()));
        }
        Ok(record)
    }

    pub(crate) fn write_record(
        &self,
        record: &TenantRecord,
        _: &DirLock,
    ) -> Result<(), HostingError> {
        self.write(RECORD, &versioned(record))
    }

    pub(crate) fn id(&self) -> Result<Option<String>, HostingError> {
        Ok(self.record()?.and_then(|record| record.id))
    }

    /// Does nothing to a tenant without a record.
    pub(crate) fn mark(&self, phase: Phase, _: &DirLock) -> Result<(), HostingError> {
        if self.record()?.is_none() {
            return Ok(());
        }
        self.change_record(|record| record.phase = phase).map(drop)
    }

    /// Never brings back a tenant that is being destroyed.
    pub(crate) fn set_suspended(&self, is: bool) -> Result<TenantRecord, HostingError> {
        self.change_record(|record| {
            if record.is_kept() {
                record.phase = if is { Phase::Suspended } else { Phase::Serving };
            }
        })
    }

    pub(crate) fn refuse_if_suspended(&self) -> Result<(), HostingError> {
        match self.record()?.map(|record| record.phase) {
            Some(Phase::Suspended) => Err(HostingError::Suspended(self.name.clone())),
            _ => Ok(()),
        }
    }

    /// The record of a tenant that is not being destroyed.
    pub(crate) fn kept_record(&self) -> Result<TenantRecord, HostingError> {
        let record = self.record()?.filter(TenantRecord::is_kept);
        record.ok_or_else(|| DatabaseError::Unknown(self.name.clone()).into())
    }

    /// It has a lock of its own, since the others are held while a remote host or a VM answers.
    pub(super) fn change_record(
        &self,
        change: impl FnOnce(&mut TenantRecord),
    ) -> Result<TenantRecord, HostingError> {
        let unknown = || DatabaseError::Unknown(self.name.clone());
        let lock = self.path.join("record.lock");
        lock.if_present("create", |dir, it| dir.open_with(it, &private_file()))?
            .ok_or_else(unknown)?;
        let lock = lock.lock()?;
        let mut record = self.record()?.ok_or_else(unknown)?;
        change(&mut record);
        self.write_record(&record, &lock).map(|()| record)
    }

    /// Keeps what a controller has sent, and gives the policy's path.
    pub(crate) fn write_settings(
        &self,
        policy: &str,
        policy_digest: Option<String>,
        credentials: &BTreeMap<String, String>,
        _: &DirLock,
    ) -> Result<String, HostingError> {
        self.write(
            CREDENTIALS,
            &versioned(Credentials { variables: credentials.clone(), policy_digest }),
        )?;
        self.write("policy.toml", policy)?;
        let path = self.path.absolute.join("policy.toml");
        let text = path.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"));
        text.map(str::to_owned).context("use", &path)
    }

    /// The variables that a controller has sent for the tenant's proxy.
    pub(crate) fn credentials(&self) -> Result<BTreeMap<String, String>, HostingError> {
        Ok(read::<Credentials>(&self.path.join(CREDENTIALS))?.unwrap_or_default().variables)
    }

    /// The digest of the policy as its controller has it, before it was resolved for this host.
    pub(super) fn sent_policy_digest(&self) -> Result<Option<String>, HostingError> {
        Ok(read::<Credentials>(&self.path.join(CREDENTIALS))?.unwrap_or_default().policy_digest)
    }

    fn write(&self, name: &str, text: &str) -> Result<(), HostingError> {
        let path = self.path.join(name);
        if path.read().is_ok_and(|found| found.as_deref() == Some(text.as_bytes())) {
            return Ok(());
        }
        self.path.create_dir()?;
        path.replace(|file| file.write_all(text.as_bytes()))?;
        self.path.attempt("write", sync_parent)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Credentials {
    variables: BTreeMap<String, String>,
    policy_digest: Option<String>,
}

pub(super) fn versioned(rest: impl Serialize) -> String {
    format!("{:#}\n", serde_json::json!(VersionedFile { version: VERSION, rest }))
}

pub(super) fn read<T: serde::de::DeserializeOwned>(
    file: &StatePath,
) -> Result<Option<T>, HostingError> {
    let path = &file.absolute;
    let Some(json) = file.read()? else {
        return Ok(None);
    };
    let head: VersionedFile<IgnoredAny> = serde_json::from_slice(&json).context("read", path)?;
    if head.version != VERSION {
        return Err(HostingError::TooNew { path: path.clone(), found: head.version });
    }
    serde_json::from_slice(&json).context("read", path)
}
