//! An image's name in a registry, as Docker spells it.

use std::str::FromStr;

use url::{Host, Url};

use super::error::TemplateError;
use super::image::Digest;

const DOCKER_HUB: &str = "registry-1.docker.io";

pub(super) struct Reference {
    /// The registry's, with no path.
    pub(super) origin: Url,
    pub(super) repository: String,
    pub(super) tag: String,
    /// It wins over the tag.
    pub(super) digest: Option<Digest>,
}

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl FromStr for Reference {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, TemplateError> {
        parse(text).ok_or_else(|| TemplateError::Reference(text.to_owned()))
    }
}

fn parse(text: &str) -> Option<Reference> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("docker", text));
    let (rest, digest) = match rest.split_once('@') {
        Some((rest, digest)) => (rest, Some(Digest::try_from(digest.to_owned()).ok()?)),
        None => (rest, None),
    };
    let (host, rest) = match rest.split_once('/') {
        Some(("docker.io" | "index.docker.io", rest)) => (DOCKER_HUB, rest),
        Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
        _ => (DOCKER_HUB, rest),
    };
    let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let is_name = |name: &str| {
        name.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_')
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
    };
    let is_lower_case = !repository.contains(|it: char| it.is_ascii_uppercase());
    if !repository.split('/').all(is_name) || !is_lower_case || !is_name(tag) {
        return None;
    }
    let at = |scheme| Url::parse(&format!("{scheme}://{host}/")).ok().filter(|it| it.path() == "/");
    let origin = match scheme {
        "docker" => at("http").filter(is_loopback).or_else(|| at("https"))?,
        "http" | "https" => at(scheme)?,
        _ => return None,
    };
    let library = if host == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
    let repository = format!("{library}{repository}");
    Some(Reference { origin, repository, tag: tag.to_owned(), digest })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_reference_is_read_as_docker_reads_it() {
        let read =
            |text| parse(text).map(|it| format!("{}{} {}", it.origin, it.repository, it.tag));
        for (text, expected) in [
            ("debian", "https://registry-1.docker.io/library/debian latest"),
            ("docker.io/python:3.13-slim", "https://registry-1.docker.io/library/python 3.13-slim"),
            ("team/app:v1", "https://registry-1.docker.io/team/app v1"),
            ("docker://example.test:8443/a/b/c", "https://example.test:8443/a/b/c latest"),
            ("localhost:5000/app:1", "http://localhost:5000/app 1"),
            ("[::1]:5000/app", "http://[::1]:5000/app latest"),
            ("https://127.0.0.1:5000/app", "https://127.0.0.1:5000/app latest"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
        for text in ["", "App", "a.test/../b", "a:b/c?d", "a:", "a@sha256:0", "ftp://a.test/b"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
