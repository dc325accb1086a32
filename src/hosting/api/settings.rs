//! The bodies of requests, and their checks. A setting that can't be honoured is refused.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::{invalid, unsupported};
use crate::hosting::http::HttpRefusal;
use crate::hosting::tenants::database::{SandboxNetwork, SandboxSettings, SandboxSize};
use crate::shell::check_variables;

pub(super) const DEFAULT_TIMEOUT: u32 = 300;
const LONGEST_TIMEOUT: u32 = 30 * 24 * 3600;
const METADATA_BYTES: usize = 16 << 10;
const LONGEST_HOST: usize = 255;
const MOST_FORKS: u32 = 100;

type Strings = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CreateBody {
    #[serde(rename = "templateID")]
    pub(super) template: Option<String>,
    timeout: Option<u32>,
    metadata: Option<Strings>,
    env_vars: Option<Strings>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<NetworkBody>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<u32>,
    /// Every sandbox needs its access token, which the SDKs send whenever they were given one.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    #[serde(flatten)]
    pub(super) size: WantedSize,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AutoResume {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkBody {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    allow_public_traffic: Option<bool>,
    mask_request_host: Option<String>,
    expose_localhost_ports: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NetworkUpdate {
    allow_internet_access: Option<bool>,
    #[serde(flatten)]
    network: NetworkBody,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct WantedSize {
    #[serde(rename = "cpuCount")]
    cpus: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u64>,
}

/// The body of each request about one sandbox. A route reads the fields that it has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ActionBody {
    #[serde(alias = "duration")]
    pub(super) timeout: Option<u32>,
    pub(super) paused_retention_seconds: Option<u32>,
    count: Option<u32>,
    name: Option<String>,
    memory: Option<bool>,
    #[serde(flatten)]
    pub(super) size: WantedSize,
}

/// An empty body has no settings.
pub(super) fn parse<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, HttpRefusal> {
    if body.trim_ascii().is_empty() {
        return Ok(T::default());
    }
    let refusal = |cause| invalid(format!("The body is not valid: {:.200}.", format!("{cause}")));
    serde_json::from_slice::<Option<T>>(body).map(Option::unwrap_or_default).map_err(refusal)
}

impl CreateBody {
    /// `env` is a snapshot's, which the request's variables add to.
    pub(super) fn into_settings(self, mut env: Strings) -> Result<SandboxSettings, HttpRefusal> {
        refuse_others("", &self.rest)?;
        refuse_memory(self.auto_pause_memory)?;
        env.extend(self.env_vars.unwrap_or_default());
        check_variables(&env)
            .map_err(|cause| invalid(format!("`envVars` is not valid. {cause}")))?;
        let metadata = self.metadata.unwrap_or_default();
        check_size("metadata", &metadata, METADATA_BYTES)?;
        Ok(SandboxSettings {
            env,
            metadata,
            network: self.network.unwrap_or_default().check(self.allow_internet_access)?,
            timeout: lifetime(self.timeout)?,
            auto_pause: self.auto_pause.unwrap_or(false),
            auto_resume: self.auto_resume.is_some_and(|it| it.enabled),
            paused_retention: self.paused_retention_seconds,
        })
    }
}

impl NetworkBody {
    fn check(self, allow_internet_access: Option<bool>) -> Result<SandboxNetwork, HttpRefusal> {
        refuse_others("network.", &self.rest)?;
        if self.expose_localhost_ports == Some(false) {
            return Err(unsupported(
                "`network.exposeLocalhostPorts` can't be false: every port of a sandbox is on its loopback.",
            ));
        }
        let (allow_out, deny_out) =
            (self.allow_out.unwrap_or_default(), self.deny_out.unwrap_or_default());
        let is_bad = |host: &&String| {
            !(1..=LONGEST_HOST).contains(&host.len())
                || !host.bytes().all(|it| it.is_ascii_graphic())
        };
        if let Some(host) = self.mask_request_host.iter().find(is_bad) {
            return Err(invalid(format!("`network` has {host:.80?}, which is no host.")));
        }
        let network = SandboxNetwork {
            allow_internet_access,
            allow_out,
            deny_out,
            allow_public_traffic: self.allow_public_traffic,
            mask_request_host: self.mask_request_host,
            revision: 0,
        };
        network.narrowing().map_err(|cause| invalid(format!("`network`: {cause}.")))?;
        Ok(network)
    }
}

impl NetworkUpdate {
    /// What it leaves out of the outward settings is cleared. Those of the ports stay.
    pub(super) fn replace(self, old: SandboxNetwork) -> Result<SandboxNetwork, HttpRefusal> {
        let new = self.network.check(self.allow_internet_access)?;
        if new.allow_public_traffic.is_some() || new.mask_request_host.is_some() {
            return Err(unsupported(
                "The settings of a sandbox's ports are fixed at its creation.",
            ));
        }
        let SandboxNetwork { allow_public_traffic, mask_request_host, revision, .. } = old;
        Ok(SandboxNetwork {
            allow_public_traffic,
            mask_request_host,
            revision: revision + 1,
            ..new
        })
    }
}

impl WantedSize {
    /// A provider's limits are set before it reads anything of a request.
    pub(super) fn check(self, size: SandboxSize) -> Result<(), HttpRefusal> {
        let (cpus, memory) = (size.cpus, size.memory_bytes >> 20);
        if self.cpus.is_none_or(|it| it == cpus) && self.memory.is_none_or(|it| it == memory) {
            return Ok(());
        }
        Err(unsupported(format!(
            "Choosing a sandbox's size is not supported. This key's policy gives each one \
             cpuCount {cpus} and memoryMB {memory}."
        )))
    }
}

impl ActionBody {
    pub(super) fn parse(body: &[u8]) -> Result<Self, HttpRefusal> {
        let body: Self = parse(body)?;
        refuse_memory(body.memory)?;
        // Zero is for `set_timeout`, where it ends the sandbox now.
        lifetime(body.timeout.filter(|it| *it > 0))?;
        Ok(body)
    }

    pub(super) fn forks(&self) -> Result<u32, HttpRefusal> {
        let count = Some(self.count.unwrap_or(1)).filter(|it| (1..=MOST_FORKS).contains(it));
        count.ok_or_else(|| invalid(format!("`count` must be from 1 to {MOST_FORKS}.")))
    }

    pub(super) fn snapshot_name(&self) -> Result<Option<String>, HttpRefusal> {
        let Some(name) = self.name.as_deref().map(untagged) else { return Ok(None) };
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_.:/".contains(&it);
        if !(1..=128).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(invalid("A snapshot's name is 1 to 128 letters, digits and `-_.:/`."));
        }
        Ok(Some(name.to_owned()))
    }
}

/// `NAME` and `NAME:default` are one template.
pub(super) fn untagged(name: &str) -> &str {
    name.strip_suffix(":default").unwrap_or(name)
}

/// For how many seconds a sandbox is to run.
pub(super) fn lifetime(timeout: Option<u32>) -> Result<u32, HttpRefusal> {
    let seconds = timeout.unwrap_or(DEFAULT_TIMEOUT);
    let refusal = || invalid(format!("`timeout` must be from 1 to {LONGEST_TIMEOUT} seconds."));
    (1..=LONGEST_TIMEOUT).contains(&seconds).then_some(seconds).ok_or_else(refusal)
}

fn refuse_memory(keeps_memory: Option<bool>) -> Result<(), HttpRefusal> {
    if keeps_memory == Some(true) {
        return Err(unsupported(
            "Keeping memory is not supported: a pause or a snapshot keeps files, and no process. \
             Leave the mode out, or ask for `filesystem`.",
        ));
    }
    Ok(())
}

/// The SDKs send some settings that nobody chose, as empty values.
fn refuse_others(prefix: &str, rest: &Map<String, Value>) -> Result<(), HttpRefusal> {
    let is_empty = |value: &Value| match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    match rest.iter().find(|(_, value)| !is_empty(value)) {
        Some((name, _)) => Err(unsupported(format!("`{prefix}{name:.80}` is not supported."))),
        None => Ok(()),
    }
}

fn check_size(field: &str, strings: &Strings, most: usize) -> Result<(), HttpRefusal> {
    let bytes: usize = strings.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
    if bytes > most {
        return Err(invalid(format!("`{field}` has more than {} KiB.", most >> 10)));
    }
    Ok(())
}
