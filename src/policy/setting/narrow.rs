//! The entries of `network.rules` and `shell.devices`.

use serde_json::{Value, json};

use super::{Item, Written};
use crate::policy::hosts::HostPattern;
use crate::policy::request_rule::{RequestRule, Wildcard};
use crate::policy::{DevicePattern, PolicyError, Problem};

const MOST_ENTRIES: usize = 256;

const RULE: &str = "tables with a `host`, and any of `methods`, `paths` and `push`";
const METHODS: &str = "given `methods` as a list of one or more, such as [\"GET\", \"HEAD\"]; \
                       CONNECT can't be held to a rule";
const PATHS: &str = "given `paths` as a list of one or more, such as [\"/repos/acme/**\"]: each \
                     starts with `/`, and has no query, brace, `;`, `//` or dot segment";
const REFS: &str = "given `push` as a list of whole ref names, such as [\"refs/heads/agent/*\"]";
const GITS_METHODS: &str = "given GET and POST, which git uses, or no `methods`, beside `push`";

impl Item for RequestRule {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        let [host, methods, paths, push] =
            written.fields(["host", "methods", "paths", "push"], RULE)?;
        let rule = Self {
            host: Item::read(host.ok_or_else(|| written.invalid(RULE))?)?,
            methods: methods.map(|it| list(it, 1, METHODS, method)).transpose()?,
            paths: paths.map(|it| list(it, 1, PATHS, Wildcard::for_paths)).transpose()?,
            push: push.map(|it| list(it, 0, REFS, Wildcard::for_refs)).transpose()?,
        };
        let lacks = |name: &str| rule.methods.as_ref().is_some_and(|it| !it.contains(&name.into()));
        match push {
            Some(push) if lacks("GET") || lacks("POST") => Err(push.invalid(GITS_METHODS)),
            _ => Ok(rule),
        }
    }

    fn show(&self) -> Value {
        let mut shown = json!({ "host": self.host.to_string() });
        if let Some(methods) = &self.methods {
            shown["methods"] = json!(methods);
        }
        for (name, patterns) in [("paths", &self.paths), ("push", &self.push)] {
            if let Some(patterns) = patterns {
                shown[name] = patterns.iter().map(|it| it.text.as_str()).collect();
            }
        }
        shown
    }

    fn schema() -> Value {
        let list = |least: usize, pattern: &str| {
            let items = json!({ "type": "string", "pattern": pattern });
            json!({ "type": "array", "items": items, "minItems": least })
        };
        json!({
            "type": "object",
            "properties": {
                "host": <HostPattern as Item>::schema(),
                "methods": list(1, "^[A-Za-z-]+$"),
                "paths": list(1, "^/"),
                "push": list(0, "^refs/"),
            },
            "required": ["host"],
            "additionalProperties": false,
        })
    }
}

fn list<T>(
    written: Written<'_>,
    least: usize,
    expected: &'static str,
    parse: fn(&str) -> Option<T>,
) -> Result<Vec<T>, PolicyError> {
    let entries: Vec<_> = written.items().map_err(|_| written.invalid(expected))?.collect();
    if entries.len() < least {
        return Err(written.invalid(expected));
    } else if entries.len() > MOST_ENTRIES {
        return Err(written.error(Problem::TooMany { key: written.key, most: MOST_ENTRIES }));
    }
    let read = |it: Written<'_>| parse(it.text(expected)?).ok_or_else(|| it.invalid(expected));
    entries.into_iter().map(read).collect()
}

fn method(text: &str) -> Option<String> {
    let is_word = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphabetic() || it == '-');
    Some(text.to_ascii_uppercase()).filter(|name| is_word && name != "CONNECT")
}

impl Item for DevicePattern {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "a list of paths under /dev, with three characters or more before \
                                a wildcard, such as [\"/dev/kvm\", \"/dev/nvidia*\"]";
        Self::parse(written.text(EXPECTED)?).ok_or_else(|| written.invalid(EXPECTED))
    }

    fn show(&self) -> Value {
        json!(self.as_str())
    }

    fn schema() -> Value {
        json!({ "type": "string", "pattern": "^/dev/", "examples": ["/dev/kvm", "/dev/nvidia*"] })
    }
}
