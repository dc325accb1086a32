//! The size of a request's head.

use crate::origin::Origin;
use crate::proxied;
use crate::support::{Fixture, assert_has};

#[test]
fn a_head_over_64_kib_is_not_passed_on() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let mut client = fixture.serve_with(&format!("network.allow = ['{}']", origin.address()));
    let line = format!("GET http://{}/", origin.address());
    let with_head = |bytes| proxied(&line, &format!("A: $(printf %0{bytes}d 0)"));
    // The proxy hangs up on the rest of the head, so the client may or may not read its 431.
    client.exec(&with_head(100_000));
    assert_eq!(origin.seen(), "");
    assert_has(client.sh(&with_head(60_000)), "hello");
}
