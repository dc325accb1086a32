//! What a diff shows, and its bounds.

use serde_json::json;

use super::operator::{Operator, text};
use crate::support::{assert_has, assert_lacks};

#[test]
fn files_are_listed_with_a_patch_that_git_can_reverse() {
    let operator = Operator::new();
    operator.sh("mkdir old; printf 'a\\r\\nb\\r\\n' >'é dos'; printf 'x' >old/f; seq 50 >long; echo 1 >same");
    let (id, before) = (operator.create(), operator.tree());
    operator.sh("mkdir -p new/inner; echo hi >new/inner/f; rm -r old; sed -i 's/^2/two/' long; printf 'c\\r\\n' >>'é dos'");
    let size = operator.store_size();

    let diff = operator.run(&["diff", &id]);
    assert_eq!(diff["added"], json!(["new/inner/f"]));
    assert_eq!(diff["changed"], json!(["long", "é dos"]));
    assert_eq!(diff["removed"], json!(["old/f"]));
    assert_eq!(operator.store_size(), size);
    assert_eq!(
        operator.run(&["diff", &id, "old"])["counts"],
        json!({ "added": 0, "changed": 0, "removed": 1 })
    );

    std::fs::write(operator.base.join("patch"), text(&diff["diff"])).unwrap();
    operator.git(&["apply", "-R", "../patch"]);
    assert_eq!(operator.tree(), before);
}

#[test]
fn what_is_not_text_is_described() {
    let operator = Operator::new();
    operator.sh(
        "mkdir dir; printf '\\0a' >binary; echo 1 | tee mode large; chmod 644 mode; ln -s a link
        printf '\\xe9' >latin; printf '\\xff\\xfea\\0\\n\\0' >utf16",
    );
    let id = operator.create();
    operator.sh(
        "mkdir empty; chmod 711 dir mode; printf '\\0b' >binary; seq 300000 >large; ln -sf b link
        printf '\\xe8' >latin; printf '\\xff\\xfeb\\0\\n\\0' >utf16",
    );
    let diff = operator.run(&["diff", &id]);
    assert_eq!(diff["added"], json!(["empty/"]));
    assert_eq!(
        diff["changed"],
        json!(["binary", "dir/", "large", "latin", "link", "mode", "utf16"])
    );
    for part in [
        "Binary files a/binary and b/binary differ",
        "a/large and b/large differ, and are too large",
        "a/latin and b/latin differ only in their encoding",
        "-symlink to a\n+symlink to b\n",
        "mode: mode 0644",
        "+++ b/utf16\n@@ -1 +1 @@\n-a\n+b\n",
    ] {
        assert_has(text(&diff["diff"]), part);
    }
}

#[test]
fn a_large_diff_fits_in_a_reply_and_says_how_to_see_more() {
    let operator = Operator::new();
    let mut client = operator.serve_with("[limits]\nreply = \"16KiB\"");
    client.call("create_checkpoint", json!({})).ok();
    for number in 0..1000 {
        operator.write(format!("file-{number}"), "line\n".repeat(20));
    }
    let all = client.call("diff_checkpoint", json!({ "checkpoint": "cp-1" }));
    assert!(all.ok().len() <= 16 << 10 && all.data().to_string().len() <= 16 << 10);
    assert_has(all.ok(), "Name fewer in `paths`");
    assert_eq!(
        (&all.data()["truncated"], &all.data()["counts"]["added"]),
        (&json!(true), &json!(1000))
    );

    let one =
        client.call("diff_checkpoint", json!({ "checkpoint": "cp-1", "paths": ["file-999"] }));
    assert_has(one.ok(), "+++ b/file-999\n@@ -0,0 +1,20 @@");
    assert_lacks(one.ok(), "Cut");
}
