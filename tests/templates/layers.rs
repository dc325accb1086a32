//! Copying a sandbox's layer, for forks and snapshots.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::images::{Layer, names};
use super::sandbox::Api;
use crate::harness::Hosting;
use crate::support::assert_has;

#[test]
fn a_fork_and_a_snapshot_have_every_change_and_then_go_their_own_way() {
    let layer =
        Layer::new().file("opt/gone", "1").file("opt/remade/old", "1").file("opt/kept", "1");
    let archive = layer.with_system().tar();
    for hosting in Hosting::for_each_user() {
        hosting.add("t", &archive);
        let api = Api::new(&hosting, "");
        let source = api.create("t");
        source.sh(
            "cd /opt; rm -r gone remade; mkdir remade; echo 2 >>kept; echo new >remade/new
             ln remade/new twin; ln -s /opt/kept link; mkfifo fifo; chmod 751 twin; chmod 555 remade",
        );
        let look = "cd /opt; stat -c '%n %F %a %h %U %y' fifo kept link twin remade/*; stat -c '%a %y' remade; ls; cat link twin";
        let before = source.sh(look);
        let (fork, snapshot) = (source.fork(), api.key.snapshot(&source.id, None));
        source.sh("echo source >/opt/twin");
        assert_eq!(fork.sh(look), before);
        fork.sh("echo fork >>/opt/twin; rm /opt/kept");
        assert_eq!(api.create(&snapshot).sh(look), before);
        assert_eq!(source.sh("cat /opt/twin /opt/kept"), "source\n12\n");

        let owner =
            |id: &str, path| hosting.root_of(id).join(path).symlink_metadata().unwrap().uid();
        for path in ["opt", "opt/twin", "opt/link", "opt/fifo"] {
            assert_eq!(owner(&fork.id, path), owner(&fork.id, ""));
        }
    }
}

#[test]
fn a_copy_of_a_layer_follows_no_link_and_is_no_larger_than_the_layer() {
    for hosting in Hosting::for_each_user() {
        let api = Api::new(&hosting, "[limits]\ndisk = \"8MiB\"");
        let (source, out) = (api.create("base"), &hosting.fixture.out);
        source.sh(&format!(
            "ln -s {out:?} folder; ln -s {out:?}/canary file; truncate -s 1G sparse; echo end >>sparse
             head -c 1000000 /dev/zero >0; for it in {{1..20}}; do ln 0 $it; done
             mkdir -p $(printf 'd/%.0s' {{1..1200}})"
        ));
        let fork = source.fork();
        let home = hosting.root_of(&fork.id).join("home/user");
        assert!(home.join("folder").is_symlink() && home.join("file").is_symlink());
        assert!(home.join("sparse").metadata().unwrap().blocks() < 100);
        assert_eq!(fork.sh("tail -c 4 sparse; stat -c %h 0; find d | wc -l"), "end\n21\n1200\n");
        hosting.fixture.assert_canary_intact();
        assert_eq!(Vec::from_iter(names(out)), ["canary"]);

        let links = api.create("base");
        links.sh("deep=$(printf 'd/%.0s' {1..500}); mkdir -p $deep; >$deep/0; for it in {1..20}; do ln $deep/0 $deep/$it; done");
        assert_has(api.key.act(&links.id, "snapshots", json!({})).complaint(409), "limits.disk");

        source.call("exec", json!({ "command": "head -c 9000000 /dev/zero >large" }));
        let before = hosting.sandbox_dirs();
        assert_has(api.key.act(&source.id, "snapshots", json!({})).complaint(409), "limits.disk");
        assert_eq!(hosting.sandbox_dirs(), before);
    }
}
