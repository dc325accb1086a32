//! A session's network, through the built binary. Every server is one that a test starts on
//! loopback, and the clients are bash and git.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod network {
    pub mod allow;
    pub mod credentials;
    pub mod direct;
    pub mod forge;
    pub mod heads;
    pub mod process;
    pub mod publish;
    pub mod push;
    pub mod rules;
    pub mod upstream;
}
mod origin;
mod support;

/// A command that sends one request to `address`, a `host:port`, and prints the whole answer.
fn http(address: &str, line: &str, header: &str) -> String {
    format!(
        "(to={address}; exec 3<>/dev/tcp/${{to%:*}}/${{to#*:}} && \
         printf '%s\\r\\n' \"{line} HTTP/1.1\" \"Host: $to\" \"{header}\" 'Connection: close' '' >&3 && \
         cat <&3)"
    )
}

/// The same, to the proxy that the session's environment names.
fn proxied(line: &str, header: &str) -> String {
    http("${http_proxy#http://}", line, header)
}

fn get(address: &str) -> String {
    http(address, "GET /", "Accept: */*")
}
