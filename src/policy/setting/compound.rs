//! Values with parts: hosts, credentials and workers.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Item, Written};
use crate::policy::hosts::HostPattern;
use crate::policy::{Credential, PolicyError, Problem, Worker};

impl Item for HostPattern {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        let text = written.text("given hosts in quotes")?;
        text.parse().map_err(|cause| {
            let (key, host) = (written.key, text.chars().take(300).collect());
            written.error(Problem::Host { key, host, cause })
        })
    }

    fn show(&self) -> Value {
        json!(self.to_string())
    }

    fn schema() -> Value {
        json!({ "type": "string", "examples": ["example.org", "*.example.com", "127.0.0.1:8080"] })
    }
}

impl Item for Credential {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "a list of { host = \"...\", env = \"...\" }";
        match written.fields(["host", "env", "optional", "url_env"], EXPECTED)? {
            [Some(host), Some(env), optional, url_env] => Ok(Self {
                host: Item::read(host)?,
                env: Item::read(env)?,
                optional: optional.map_or(Ok(false), Item::read)?,
                url_env: url_env.map(Item::read).transpose()?,
            }),
            _ => Err(written.invalid(EXPECTED)),
        }
    }

    fn show(&self) -> Value {
        // A policy's identity is made of this, so a key that isn't used must not appear.
        let mut shown = json!({ "host": self.host.to_string(), "env": self.env });
        if self.optional {
            shown["optional"] = json!(true);
        }
        if let Some(name) = &self.url_env {
            shown["url_env"] = json!(name);
        }
        shown
    }

    fn schema() -> Value {
        json!({
            "type": "object",
            "properties": {
                "host": HostPattern::schema(),
                "env": String::schema(),
                "optional": { "type": "boolean" },
                "url_env": String::schema(),
            },
            "required": ["host", "env"],
            "additionalProperties": false,
        })
    }
}

impl Item for Worker {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str =
            "{ command = [\"program\", ...] }, { url = \"...\", token_file = \"...\" }, or both";
        let words = |command: Written<'_>| {
            let words = command.items()?.map(|word| Ok(word.text(EXPECTED)?.into()));
            let words = words.collect::<Result<Vec<String>, PolicyError>>()?;
            if words.first().is_none_or(String::is_empty) {
                return Err(command.invalid(EXPECTED));
            }
            Ok(words)
        };
        match written.fields(["command", "url", "token_file"], EXPECTED)? {
            [Some(command), None, None] => Ok(Self::Command(words(command)?)),
            [command, Some(url), token_file] => {
                let url = loopback_url(url)?;
                let token_file = token_file.map(PathBuf::read).transpose()?;
                Ok(match command.map(words).transpose()? {
                    Some(command) => Self::Http { command, url, token_file },
                    None => Self::Url { url, token_file },
                })
            }
            _ => Err(written.invalid(EXPECTED)),
        }
    }

    fn show(&self) -> Value {
        let (mut shown, token_file) = match self {
            Self::Command(command) => (json!({ "command": command }), &None),
            Self::Url { url, token_file } => (json!({ "url": url }), token_file),
            Self::Http { command, url, token_file } => {
                (json!({ "command": command, "url": url }), token_file)
            }
        };
        if let Some(file) = token_file {
            shown["token_file"] = file.show();
        }
        shown
    }

    fn schema() -> Value {
        json!({
            "type": "object",
            "properties": {
                "command": { "type": "array", "items": { "type": "string" }, "minItems": 1 },
                "url": { "type": "string" },
                "token_file": PathBuf::schema(),
            },
            "anyOf": [{ "required": ["command"] }, { "required": ["url"] }],
            "additionalProperties": false,
        })
    }
}

/// The worker's bearer travels in the clear, so it must not leave this machine.
fn loopback_url(written: Written<'_>) -> Result<String, PolicyError> {
    const EXPECTED: &str = "given an http URL on loopback, such as \"http://127.0.0.1:9000/mcp\"";
    let text = written.text(EXPECTED)?;
    let on_loopback = |url: &url::Url| match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    match url::Url::parse(text) {
        Ok(url) if url.scheme() == "http" && on_loopback(&url) => Ok(url.into()),
        _ => Err(written.invalid(EXPECTED)),
    }
}
