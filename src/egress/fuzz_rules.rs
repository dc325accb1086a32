//! Fuzz entry points for `network.rules`. Each panics when a guarantee fails.
#![allow(clippy::unwrap_used)]

use std::net::IpAddr;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;

use super::fuzz::converse;
use super::proxy::Proxy;
use super::rules::Commands;
use super::stand_in::{API, StandIn};
use crate::policy::Policy;
use crate::policy::request_rule::RequestRule;

const POLICY: &str = "version = 1
[network]
allow = ['*:*']
rules = [
    { host = 'api.example.com', methods = ['GET'], paths = ['/open/**'] },
    { host = 'api.example.com', paths = ['/app.git/**'], push = ['refs/heads/agent/*'] },
]";

fn rules() -> Vec<RequestRule> {
    Policy::from_toml(POLICY).unwrap().network.rules
}

pub(super) fn ruled_proxy(network: &Arc<StandIn>, allow: &[&str]) -> Arc<Proxy> {
    let proxy = network.proxy_without_rules(allow, Matcher::builder().build());
    Arc::new(Proxy { rules: rules(), ..proxy })
}

/// Sends `data` to the proxy's port. Whatever reaches the origin must be permitted, however often
/// a server decodes its path and whatever it takes for a separator. Gives how many requests did.
pub(crate) fn requests(data: &[u8]) -> usize {
    let network = StandIn::new(|_, _| vec![IpAddr::from([93, 184, 216, 34])]);
    converse(&ruled_proxy(&network, &["api.example.com:*"]), data);
    let heads = network.seen().heads;
    for (head, _) in &heads {
        let [method, target, _] = head.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{head:?}")
        };
        let mut path = target.split('?').next().unwrap().to_owned();
        for _ in 0..3 {
            let is_gits = path.ends_with("/git-upload-pack") || path.ends_with("/git-receive-pack");
            let is_permitted = match method {
                "GET" => path.starts_with("/open/") || path.starts_with("/app.git/"),
                "HEAD" => path.starts_with("/app.git/"),
                _ => method == "POST" && path.starts_with("/app.git/") && is_gits,
            };
            assert!(is_permitted, "{head:?}");
            assert!(!path.split(['/', '\\', ';', '\0']).any(|it| it == ".."), "{head:?}");
            let pair = format!("path={}", path.replace(['&', '+'], "_"));
            path = url::form_urlencoded::parse(pair.as_bytes()).next().unwrap().1.into_owned();
        }
        let head = head.to_lowercase();
        let is_gits_form =
            !target.contains('?') && head.contains("\r\ncontent-type: application/x-git-");
        assert!(method != "POST" || is_gits_form, "{head:?}");
        assert!(head.contains(&format!("\r\nhost: {API}\r\n")), "{head:?}");
        assert!(!head.contains("\r\nupgrade:") && !head.contains("\r\nx-http-method"), "{head:?}");
    }
    heads.len()
}

/// Reads `data` as the body of a push, whole and a byte at a time. If it is let through, a lenient
/// server must find only permitted commands in it. Says whether it was.
pub(crate) fn push(data: &[u8]) -> bool {
    let (mut whole, mut stepwise) = (Commands::default(), Commands::default());
    let has_ended = whole.read(data).ok();
    let mut steps = (0..=data.len()).map(|end| stepwise.read(&data[..end]).ok());
    assert_eq!(steps.find(|it| *it != Some(false)).unwrap_or(Some(false)), has_ended);
    assert_eq!(whole.length, stepwise.length);

    let rules = rules();
    let refs: Vec<_> = rules.iter().flat_map(|rule| rule.push.iter().flatten()).collect();
    if has_ended != Some(true) || whole.check(&refs, true).is_err() {
        return false;
    }
    let (mut rest, mut names) = (data, Vec::new());
    while !rest.starts_with(b"0000") {
        let length = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap();
        let line = String::from_utf8_lossy(&rest[4..length]);
        match line.split('\0').next().unwrap().split_ascii_whitespace().collect::<Vec<_>>()[..] {
            ["shallow", _] => {}
            [_, new, name] => {
                assert!(name.starts_with("refs/heads/agent/") && !name.contains(".."), "{line:?}");
                assert!(new.contains(|it| it != '0'), "{line:?}");
                names.push(name.to_owned());
            }
            _ => panic!("{line:?}"),
        }
        rest = &rest[length..];
    }
    assert!(whole.updates.iter().map(|it| &it.name).eq(&names));
    true
}
