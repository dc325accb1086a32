//! A tenant's objects are created, found again, scaled and removed.

use serde_json::json;

use super::cluster::{CLUSTER, uid};
use crate::harness::{Hosting, NEW};
use crate::support::eventually;

pub const CLAIMS: &str = "persistentvolumeclaims";

#[test]
fn a_tenant_scales_from_a_claim_to_a_pod_and_back_with_no_gateway_running() {
    let hosting = Hosting::new();
    hosting.create("team_a", "limits.idle = '1s'");
    let claim = hosting.object(CLAIMS, "team_a");
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], (12_u64 << 30).to_string());
    assert!(hosting.has_nothing_awake());

    let mut client = hosting.wake("team_a");
    client.sh("echo kept > file");
    let first_keys = hosting.object("secrets", "team_a")["data"].take();
    drop(client);
    eventually("the cluster has removed all but the claim", || hosting.has_nothing_awake());

    let mut client = hosting.wake("team_a");
    assert_eq!(client.sh("cat file"), "kept\n");
    assert_eq!(uid(&hosting.object(CLAIMS, "team_a")), uid(&claim));
    assert_ne!(hosting.object("secrets", "team_a")["data"], first_keys);

    hosting.run(&["user", "destroy", "team_a", "--yes"]);
    assert!(hosting.objects(CLAIMS).is_empty());
    eventually("the keys have gone too", || hosting.has_nothing_awake());
}

#[test]
fn a_pod_has_the_policys_limits_and_the_templates_classes() {
    let hosting = Hosting::new();
    let class = json!({ "metadata": { "name": "walled" }, "handler": "walled" });
    CLUSTER.admin.send("POST", "/apis/node.k8s.io/v1/runtimeclasses", &class);
    hosting.edit_template(|template| {
        template["metadata"]["annotations"]["playground/storage-class"] = "fast".into();
        template["template"]["spec"]["runtimeClassName"] = "walled".into();
    });
    hosting.create("a_b", "limits = { memory = '1GiB', cpus = 0.5 }");
    hosting.create("a-b", "network.allow = ['example.test']");
    let [mut one, mut other] = ["a_b", "a-b"].map(|tenant| hosting.wake(tenant));
    one.sh("touch mine");
    assert_eq!(other.sh("ls"), "");

    assert_eq!(hosting.object(CLAIMS, "a_b")["spec"]["storageClassName"], "fast");
    let [closed, open] = ["a_b", "a-b"].map(|tenant| hosting.object("pods", tenant));
    assert_eq!(closed["spec"]["runtimeClassName"], "walled");
    assert_eq!(
        closed["spec"]["containers"][0]["resources"]["limits"],
        json!({ "memory": (1280 << 20).to_string(), "cpu": "500m", "ephemeral-storage": "256Mi" })
    );
    let egress = [&closed, &open].map(|pod| &pod["metadata"]["labels"]["playground/egress"]);
    assert_eq!(egress, ["false", "true"]);
}

#[test]
fn a_gateway_that_lost_its_state_finds_the_files_again() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    hosting.inside("a", "echo kept > file");
    std::fs::remove_dir_all(&hosting.fixture.state).unwrap();

    hosting.create("a", "");
    assert_eq!(hosting.inside("a", "cat file"), "kept");
}

#[test]
fn an_evicted_pod_is_followed_by_another_on_the_same_files() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    caller.sh("echo kept > file; in_memory=yes");
    let first = hosting.object("pods", "a");

    hosting.delete("pods", "a");
    eventually("the pod has gone", || {
        hosting.objects("pods").iter().all(|it| uid(it) != uid(&first))
    });
    eventually("its link has closed", || gateway.metric("links") == 0);
    assert_eq!(caller.sh("cat file; echo $in_memory"), "kept\n\n");
}

#[test]
fn a_claim_grows_with_the_quota_and_never_shrinks() {
    let hosting = Hosting::new();
    let class = json!({
        "metadata": { "name": "growing" }, "provisioner": "none.test", "allowVolumeExpansion": true,
    });
    CLUSTER.admin.send("POST", "/apis/storage.k8s.io/v1/storageclasses", &class);
    hosting.edit_template(|it| {
        it["metadata"]["annotations"]["playground/storage-class"] = "growing".into()
    });
    hosting.create("a", "");
    for (disk, claimed) in [(10, 12_u64), (20, 22), (1, 22)] {
        hosting.write_policy("a", &format!("limits.disk = '{disk}GiB'"));
        hosting.inside("a", "true");
        let size = hosting.object(CLAIMS, "a")["spec"]["resources"]["requests"]["storage"].take();
        assert_eq!(size, (claimed << 30).to_string());
    }
}
