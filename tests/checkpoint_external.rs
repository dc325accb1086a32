//! Checkpoints on a filesystem with reflinks. Needs root, a loop device and xfsprogs.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

use support::{Fixture, cannot_run, is_root};

/// Prints the MiB in use after each step. The mount, and with it the loop device, ends with the
/// script's namespace.
const SCRIPT: &str = r#"
    mount -o loop ../image ../home
    cd ../home
    export PLAYGROUND_STATE=$PWD/state
    used() { sync -f .; df -m --output=used . | tail -n 1; }
    call() {
        meta='"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}'
        printf '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":%s,"_meta":{%s}}}\n' \
            "$1" "$2" "$meta" | "$0" mcp root | grep structuredContent >&2
    }
    mkdir root
    used
    echo small >root/a
    head -c 40000001 /dev/urandom >root/large
    sha256sum root/* >sums
    used
    call create_checkpoint '{}'
    used
    rm root/*
    call restore_checkpoint '{"checkpoint":"cp-1"}'
    used
    sha256sum --quiet -c sums
    echo changed | dd of=root/large conv=notrunc status=none
    call restore_checkpoint '{"checkpoint":"cp-1"}'
    sha256sum --quiet -c sums
"#;

#[test]
fn large_files_share_their_blocks_on_xfs() {
    let fixture = Fixture::new();
    let image = fixture.base.join("image");
    std::fs::File::create(&image).unwrap().set_len(400 << 20).unwrap();
    let made = fixture.program("mkfs.xfs").args(["-q", "-m", "reflink=1"]).arg(&image).status();
    if !is_root() || !made.is_ok_and(|status| status.success()) {
        return cannot_run("mounting XFS needs root and mkfs.xfs");
    }
    let mut script = fixture.program("unshare");
    let output =
        script.args(["--mount", "bash", "-euc", SCRIPT]).arg(fixture.binary()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let text = String::from_utf8(output.stdout).unwrap();
    let used: Vec<u64> = text.split_whitespace().map(|it| it.parse().unwrap()).collect();
    let [empty, written, saved, restored] = used[..] else { panic!("{text}") };
    assert!(written >= empty + 38 && saved <= written + 2 && restored <= written + 2, "{used:?}");
}
