//! Fuzz entry points for the parsers of DNS and SOCKS5. Each panics when a guarantee fails.
#![allow(clippy::unwrap_used)]

use std::io::Cursor;
use std::net::IpAddr;

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use super::resolver::Resolver;
use super::socks::open_tunnel;
use super::stand_in::reporter;
use crate::policy::hosts::Target;

/// Reads `data` as a query. A reply echoes no more than the question, and only an allowed name
/// gets an address. Says whether one did.
pub(crate) fn dns(data: &[u8]) -> bool {
    const HEADER: usize = 12;
    const ANSWER: usize = 16;

    let (resolver, allow) = (Resolver::new(None), ["*.example.com".parse().unwrap()]);
    let Some(reply) = resolver.answer(data, &allow, &reporter()) else { return false };
    let has_address = reply[7] == 1;
    let question = &reply[HEADER..reply.len() - if has_address { ANSWER } else { 0 }];
    assert!(reply[..2] == data[..2] && data[HEADER..].starts_with(question));
    if has_address {
        let address = IpAddr::from(*reply.last_chunk::<4>().unwrap());
        assert!(resolver.host_at(address).to_string().ends_with(".example.com"));
    }
    has_address
}

/// Reads `data` as all that a SOCKS5 server sends. A tunnel opens only on its word of success, and
/// then carries exactly what follows that. Says whether one opened.
pub(crate) fn socks(data: &[u8]) -> bool {
    let server = tokio::io::join(Cursor::new(data.to_vec()), tokio::io::sink());
    let target = Target::parse("example.org", 443).unwrap();
    let opened = open_tunnel(Box::new(server), Some(("me", "word")), &target).now_or_never();
    let Ok(mut tunnel) = opened.unwrap() else { return false };
    let mut carried = Vec::new();
    tunnel.read_to_end(&mut carried).now_or_never().unwrap().unwrap();

    let ([5, 0, reply @ ..] | [5, 2, _, 0, reply @ ..]) = data else { panic!("{data:?}") };
    let (length, rest) = match reply {
        [_, 0, _, 1, rest @ ..] => (4, rest),
        [_, 0, _, 4, rest @ ..] => (16, rest),
        [_, 0, _, 3, length, rest @ ..] => (usize::from(*length), rest),
        _ => panic!("{data:?}"),
    };
    assert_eq!(carried, rest[length + 2..]);
    true
}
