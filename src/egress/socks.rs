//! The client's side of SOCKS5 (RFC 1928), with an optional password (RFC 1929).

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::transport::Stream;
use crate::policy::hosts::{Host, Target};

const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

/// A name is sent as a name under `socks5://` too: behind such a proxy, DNS is often closed.
pub(super) async fn open_tunnel(
    mut stream: Stream,
    login: Option<(&str, &str)>,
    target: &Target,
) -> io::Result<Stream> {
    let methods: &[u8] =
        if login.is_some() { &[VERSION, 2, NO_LOGIN, PASSWORD] } else { &[VERSION, 1, NO_LOGIN] };
    match (ask(&mut stream, methods).await?, login) {
        ([VERSION, NO_LOGIN], _) => {}
        ([VERSION, PASSWORD], Some((user, password))) => {
            let login = [vec![1], with_length(user)?, with_length(password)?].concat();
            if ask(&mut stream, &login).await?[1] != 0 {
                return Err(io::Error::other("it refused the login"));
            }
        }
        ([VERSION, _], _) => return Err(io::Error::other("it wants another kind of login")),
        _ => return Err(io::Error::other("it doesn't speak SOCKS5")),
    }

    let (kind, host) = match &target.host {
        Host::Name(name) => (NAME, with_length(name)?),
        Host::Address(IpAddr::V4(ip)) => (IPV4, ip.octets().to_vec()),
        Host::Address(IpAddr::V6(ip)) => (IPV6, ip.octets().to_vec()),
    };
    let request = [&[VERSION, CONNECT, 0, kind], &host[..], &target.port.to_be_bytes()].concat();
    match ask(&mut stream, &request).await?[1] {
        0 => {}
        2 => return Err(io::Error::other("its own rules forbid that")),
        code => return Err(io::Error::other(format!("it couldn't connect (SOCKS reply {code})"))),
    }
    // The reply goes on with a zero, the proxy's own address and a port. Then the target speaks.
    let length = match stream.read_u16().await?.to_be_bytes()[1] {
        IPV4 => 4,
        IPV6 => 16,
        NAME => stream.read_u8().await?,
        _ => return Err(io::Error::other("it doesn't speak SOCKS5")),
    };
    stream.read_exact(&mut vec![0; usize::from(length) + 2]).await?;
    Ok(stream)
}

/// Every reply begins with a version and a code.
async fn ask(stream: &mut Stream, request: &[u8]) -> io::Result<[u8; 2]> {
    stream.write_all(request).await?;
    Ok(stream.read_u16().await?.to_be_bytes())
}

fn with_length(text: &str) -> io::Result<Vec<u8>> {
    let length = u8::try_from(text.len())
        .map_err(|_| io::Error::other("a SOCKS5 user or password has 255 bytes at most"))?;
    Ok([&[length], text.as_bytes()].concat())
}
