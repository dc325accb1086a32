//! Piles only grow, and outlive their tenant.

use serde_json::json;

use crate::harness::{Caller, Hosting, NEW};
use crate::support::{assert_has, assert_lacks};

const PILE: &str = "/pile/self.pile";
const SHARED: &str = "/pile/shared.pile";
const SEEDED: &str = "tenant.pile_seed = \"seed.pile\"";

fn append(caller: &Caller, path: &str, content: &str) {
    caller.call("append_file", json!({ "path": path, "content": content })).ok();
}

fn write_seed(hosting: &Hosting, contents: &str) {
    std::fs::write(hosting.fixture.base.join("seed.pile"), contents).unwrap();
}

#[test]
fn a_pile_takes_appends_and_no_other_change() {
    for hosting in Hosting::for_each_user() {
        write_seed(&hosting, "seed\n");
        let (token, gateway) = (hosting.create("a", SEEDED), hosting.serve(&[]));
        let caller = gateway.caller(&token, NEW);
        assert_eq!(caller.sh("echo $PILE; echo x > other"), format!("{PILE}\n"));
        append(&caller, PILE, "more\n");

        for (tool, arguments) in [
            ("write_file", json!({ "path": PILE, "content": "" })),
            ("edit_file", json!({ "path": PILE, "edits": [{ "oldText": "seed", "newText": "" }] })),
            ("move_file", json!({ "source": PILE, "destination": "moved" })),
            ("delete_path", json!({ "path": PILE, "permanent": true })),
        ] {
            assert_has(caller.call(tool, arguments).error(), "append");
        }
        for change in [
            ": > $PILE",
            "truncate -s 1 $PILE",
            "echo x | dd of=$PILE conv=notrunc",
            "rm -f $PILE",
            "mv other $PILE",
            "chmod 0 $PILE",
            "touch /pile/new",
        ] {
            let result = caller.call("exec", json!({ "command": change })).data();
            let complaint = result["stderr"].as_str().unwrap();
            let causes = ["Operation not permitted", "Read-only file system"];
            assert!(causes.iter().any(|it| complaint.contains(it)), "{change}: {result}");
        }
        assert_eq!(caller.sh("cat $PILE"), "seed\nmore\n");
    }
}

#[test]
fn a_pile_outlives_destroy_unless_it_is_purged() {
    for hosting in Hosting::for_each_user() {
        let gateway = hosting.serve(&[]);
        let create = || gateway.caller(&hosting.create("a", SEEDED), NEW);
        write_seed(&hosting, "first seed\n");
        append(&create(), PILE, "one\n");
        hosting.run(&["user", "destroy", "a", "--yes"]);

        write_seed(&hosting, "second seed\n");
        let successor = create();
        append(&successor, PILE, "two\n");
        assert_eq!(successor.sh("cat $PILE"), "first seed\none\ntwo\n");

        hosting.run(&["user", "destroy", "a", "--yes"]);
        hosting.run(&["user", "destroy", "a", "--yes", "--purge"]);
        assert_eq!(create().sh("cat $PILE"), "second seed\n");
    }
}

#[test]
fn the_shared_pile_is_for_those_whose_policy_grants_it() {
    for hosting in Hosting::for_each_user() {
        if !crate::backend::SHARES_PILES {
            let policy = hosting.write_policy("a", "tenant.shared_pile = true");
            let mut create = hosting.fixture.command();
            create
                .args(["user", "create", "a", "--policy", &policy])
                .args(crate::backend::flags(&hosting));
            assert_has(
                String::from_utf8_lossy(&create.output().unwrap().stderr),
                "remove shared_pile",
            );
            continue;
        }
        let gateway = hosting.serve(&[]);
        let [a, b, outsider] = [("a", true), ("b", true), ("outsider", false)].map(|(name, on)| {
            gateway.caller(&hosting.create(name, &format!("tenant.shared_pile = {on}")), NEW)
        });
        append(&a, SHARED, "from a\n");
        append(&a, PILE, "private\n");
        append(&b, SHARED, "from b\n");
        assert_has(
            b.call("write_file", json!({ "path": SHARED, "content": "" })).error(),
            "append",
        );
        hosting.run(&["user", "destroy", "a", "--yes", "--purge"]);
        assert_eq!(b.sh("cat $SHARED_PILE $PILE"), "from a\nfrom b\n");

        let read = outsider.call("read_text_file", json!({ "path": SHARED }));
        assert_has(read.error(), "No such file or directory");
        assert_eq!(outsider.sh("ls /pile; echo $SHARED_PILE"), "self.key\nself.pile\n\n");
    }
}

#[test]
fn each_tenant_has_a_key_of_its_own_that_lasts_as_long_as_its_pile() {
    for hosting in Hosting::for_each_user() {
        let named = "shell.env.GREETING = 'for ${PLAYGROUND_TENANT}'";
        let (token, gateway) = (hosting.create("a", named), hosting.serve(&[]));
        let caller = gateway.caller(&token, NEW);
        let seen = caller.sh("echo $GREETING $PILE_KEY; stat -c %a $PILE_KEY");
        assert_eq!(seen, "for a /pile/self.key\n600\n");
        let key = caller.sh("cat $PILE_KEY");
        assert!(key.len() == 64 && key.chars().all(|it| it.is_ascii_hexdigit()), "{key}");
        caller.call("write_file", json!({ "path": "/pile/self.key", "content": "" })).error();
        let result = caller.call("exec", json!({ "command": ": > $PILE_KEY" })).data();
        assert_has(result["stderr"].to_string(), "Read-only file system");

        let reader = hosting.run(&["user", "token", "add", "a", "--label", "r", "--read-only"]);
        let reader = gateway.caller(&reader, NEW);
        let (read, search) = (
            json!({ "path": "/pile/self.key" }),
            json!({ "path": "/pile", "pattern": "^[0-9a-f]+" }),
        );
        assert_has(caller.call("read_text_file", read.clone()).ok(), &key);
        assert_has(caller.call("search_text", search.clone()).ok(), &key);
        assert_has(reader.call("read_text_file", read).error(), "No such file");
        assert_lacks(reader.call("search_text", search).ok(), &key);
        assert_eq!(caller.call("create_checkpoint", json!({})).data()["files"], 0);

        let key_of_new = |name| (hosting.create(name, ""), hosting.inside(name, "cat $PILE_KEY")).1;
        assert_ne!(key_of_new("b"), key);
        hosting.run(&["user", "destroy", "a", "--yes"]);
        assert_eq!(key_of_new("a"), key);
        hosting.run(&["user", "destroy", "a", "--yes", "--purge"]);
        assert_ne!(key_of_new("a"), key);
    }
}
