//! The messages between a controller and a remote host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, Write};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::hosting::tenants::{Detail, HostingError, LogPosition, TenantConfig, TenantName};

const VERSION: u32 = 1;
/// Starts each reply. A login shell's start-up files may print anything before the first.
const MARK: &str = "playground-remote ";
/// With the reply itself, of which a part of a log is the longest.
const MAX_BEFORE_A_REPLY: u64 = 2 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct RemoteRequest {
    /// It becomes a directory's name, so it is checked as a tenant's name is.
    #[serde(rename = "site")]
    pub(super) controller: TenantName,
    pub(super) name: TenantName,
    /// See `Transport::id_of`.
    pub(super) id: Option<String>,
    #[serde(rename = "order")]
    pub(super) operation: RemoteOperation,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RemoteOperation {
    /// These three take [`RemoteSettings`]. Only the first makes a tenant. Their first reply is
    /// where an earlier tenant's files were moved, if any were in its way.
    Provision,
    Update,
    Connect,
    Worker(Vec<String>),
    Attach(Vec<OsString>),
    /// Whether it is live. A controller of the first release asks this.
    Status,
    Inspect(Detail),
    Log(LogPosition),
    EndShells(Option<String>),
    Stop,
    /// Marks the record here too, so that a link that is already on its way starts nothing.
    Suspend,
    Resume,
    Tidy,
    /// Ends the tenant's processes for good, and hands back its pile.
    Retire,
    Remove,
}

/// What a tenant runs under. It may hold secrets, so it travels on stdin.
#[derive(Serialize, Deserialize)]
pub(super) struct RemoteSettings {
    pub(super) policy: String,
    /// The values of the policy's credentials, by variable.
    pub(super) credentials: BTreeMap<String, String>,
    /// The length of the pile on offer.
    pub(super) pile: Option<u64>,
    /// The pile's key. The controller makes it, so it outlives the remote host's copy.
    pub(super) key: Option<String>,
    pub(super) policy_digest: Option<String>,
}

impl RemoteRequest {
    /// One word, in which no shell and no option parser finds anything to interpret.
    pub(super) fn word(
        controller: &str,
        name: &TenantName,
        id: Option<String>,
        operation: &RemoteOperation,
    ) -> String {
        let request =
            serde_json::json!({ "site": controller, "name": name, "id": id, "order": operation });
        format!("v{VERSION}_{}", URL_SAFE_NO_PAD.encode(request.to_string()))
    }

    pub(super) fn parse(word: &str) -> io::Result<Self> {
        let body = word.strip_prefix(&format!("v{VERSION}_")).ok_or_else(|| {
            io::Error::other("it speaks another version; install the same playground on both sides")
        })?;
        Ok(serde_json::from_slice(&URL_SAFE_NO_PAD.decode(body).map_err(io::Error::other)?)?)
    }
}

impl RemoteSettings {
    /// Resolves what the policy takes from this machine: variables, the pile's seed and the worker.
    pub(super) fn of(tenant: &TenantConfig, pile: Option<u64>) -> Result<Self, HostingError> {
        let with_value = |name: String| std::env::var(&name).ok().map(|value| (name, value));
        let mut policy = tenant.policy.clone();
        for (name, value) in policy.shell.pass_env.drain(..).filter_map(with_value) {
            policy.shell.env.entry(name).or_insert(value);
        }
        (policy.tenant.pile_seed, policy.tenant.worker) = (None, None);
        let credentials = policy.network.credentials.iter().flat_map(|it| it.variables()).cloned();
        Ok(Self {
            credentials: credentials.filter_map(with_value).collect(),
            policy: policy.to_toml(),
            pile,
            key: Some(tenant.dir.pile().read_key()?),
            policy_digest: Some(tenant.policy_digest()?),
        })
    }
}

pub(super) fn write_reply(
    mut output: impl Write,
    reply: Result<impl Serialize, String>,
) -> io::Result<()> {
    writeln!(output, "{MARK}{}", serde_json::json!(reply))?;
    output.flush()
}

pub(super) fn read_reply<T: DeserializeOwned>(
    input: impl BufRead,
) -> io::Result<Result<T, String>> {
    for line in input.take(MAX_BEFORE_A_REPLY).split(b'\n') {
        if let Some((_, reply)) = String::from_utf8_lossy(&line?).split_once(MARK) {
            return Ok(serde_json::from_str(reply)?);
        }
    }
    Err(io::Error::other("it gave no answer"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn word(json: &str) -> String {
        format!("v1_{}", URL_SAFE_NO_PAD.encode(json))
    }

    #[test]
    fn a_request_of_version_1_is_read_and_names_no_path() {
        let request = RemoteRequest::parse(&word(
            r#"{"site":"s","name":"a","id":"7","order":{"worker":["x"]}}"#,
        ));
        let RemoteRequest { id, operation, .. } = request.unwrap();
        assert_eq!(id.as_deref(), Some("7"));
        assert!(matches!(operation, RemoteOperation::Worker(command) if command == ["x"]));
        for bad in [
            word(r#"{"site":"..","name":"a","order":"remove"}"#),
            word(r#"{"site":"s","name":"../a","order":"remove"}"#),
            word(r#"{"site":"s","name":"a","order":"remove"}"#).replace("v1_", "v2_"),
        ] {
            assert!(RemoteRequest::parse(&bad).is_err());
        }
    }

    #[test]
    fn a_reply_is_found_after_a_shells_chatter_but_not_after_a_flood() {
        let after = |chatter: &[u8]| {
            let mut output = chatter.to_vec();
            write_reply(&mut output, Ok(7)).unwrap();
            read_reply::<u8>(&*output).ok()
        };
        assert_eq!(after(b"Welcome\r\n\xff no newline"), Some(Ok(7)));
        assert_eq!(after(&[b'y'; MAX_BEFORE_A_REPLY as usize]), None);
    }
}
