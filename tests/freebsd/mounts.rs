//! What nullfs can't hold by itself, and is refused or undone instead.

use serde_json::json;

use crate::jails::project;
use crate::support::assert_has;

#[test]
fn move_file_takes_no_folder_out_of_a_root_or_a_pin() {
    let fixture = project();
    let mut client = crate::support::Client::start(
        fixture.command().arg("mcp").args([&fixture.root, &fixture.out]),
    );
    client.sh("mkdir folder .git/folder");
    let mut go = |source: &str, destination: &str| {
        client.call("move_file", json!({ "source": source, "destination": destination }))
    };
    let in_other_root = fixture.out.join("folder");
    assert_has(go("folder", in_other_root.to_str().unwrap()).error(), "out of its parent");
    assert_has(go(".git/folder", "unpinned").error(), "out of its parent");
    assert!(!in_other_root.exists() && !fixture.root.join("unpinned").exists());
    go("folder", "renamed").ok();
}
