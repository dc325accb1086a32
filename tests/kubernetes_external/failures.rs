//! What goes wrong is named, can be run again, and loses no file.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::cluster::{CLUSTER, uid};
use super::objects::CLAIMS;
use crate::harness::{Hosting, NEW};
use crate::support::{assert_has, eventually};

const CREATE: [&str; 4] = ["user", "create", "a", "--backend=kubernetes"];
const ATTACH: [&str; 5] = ["user", "attach", "a", "--", "true"];

fn set_image(hosting: &Hosting, image: &str) {
    hosting.edit_template(|it| it["template"]["spec"]["containers"][0]["image"] = image.into());
}

fn put_to_sleep(hosting: &Hosting) {
    let job = format!("jobs/{}", super::cluster::name(&hosting.object("jobs", "a")));
    CLUSTER.admin.send("DELETE", &hosting.url(&job), &json!({ "propagationPolicy": "Foreground" }));
    eventually("the pod has gone", || hosting.has_nothing_awake());
}

#[test]
fn a_cluster_that_is_missing_or_down_is_named_and_create_runs_again() {
    let hosting = Hosting::new();
    assert_has(hosting.refuses(&CREATE), "set KUBECONFIG");

    hosting.namespace();
    let working = std::fs::read(hosting.kubeconfig()).unwrap();
    let refusal_with = |pointer: &str, value: String| {
        let mut config: Value = serde_json::from_slice(&working).unwrap();
        *config.pointer_mut(pointer).unwrap() = value.into();
        std::fs::write(hosting.kubeconfig(), config.to_string()).unwrap();
        hosting.refuses(&CREATE)
    };
    let rude = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("https://{}", rude.local_addr().unwrap());
    std::thread::spawn(move || rude.incoming().for_each(drop));
    let refusal = refusal_with("/clusters/0/cluster/server", server.clone());
    assert_has(refusal, format!("can't reach the API server at {server}"));
    assert_has(refusal_with("/users/0/user/token", "wrong".into()), "Unauthorized");
    assert_has(refusal_with("/contexts/0/context/namespace", "default".into()), "forbidden");
    assert_has(
        refusal_with("/contexts/0/context/namespace", "../x".into()),
        "no name of a namespace",
    );
    assert!(hosting.listed("a").is_null());

    std::fs::write(hosting.kubeconfig(), working).unwrap();
    let mut unbounded = CREATE.to_vec();
    unbounded.push("--policy=strict");
    assert_has(hosting.refuses(&unbounded), "sized by limits.disk");
    hosting.create("a", "");
    assert_eq!(hosting.inside("a", "pwd"), "/playground");
}

#[test]
fn a_pod_that_cannot_start_says_why_and_keeps_destroy_from_losing_the_pile() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let append = json!({ "path": "/pile/self.pile", "content": "kept" });
    gateway.caller(&token, NEW).call("append_file", append).ok();
    put_to_sleep(&hosting);

    set_image(&hosting, "registry.example/mistyped");
    assert_has(hosting.refuses(&ATTACH), "ImagePullBackOff: registry.example/mistyped");
    assert_has(hosting.refuses(&["user", "destroy", "a", "--yes"]), "its pile can't be saved");
    assert_eq!(hosting.objects(CLAIMS).len(), 1);

    set_image(&hosting, "registry.example/playground:mended");
    assert_eq!(hosting.json(&["clean"])["destroyed"], json!(["a"]));
    assert!(hosting.objects(CLAIMS).is_empty());
    let pile = hosting.fixture.state.join("hosting/piles/a.pile");
    assert_eq!(std::fs::read_to_string(pile).unwrap(), "kept");
}

#[test]
fn a_refused_pod_says_why_and_a_mended_template_counts_at_once() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    let set = |class: Value| {
        hosting.edit_template(|it| it["template"]["spec"]["runtimeClassName"] = class)
    };
    set("missing".into());
    assert_has(hosting.refuses(&ATTACH), "RuntimeClass \"missing\" not found");
    set(Value::Null);
    hosting.run(&ATTACH);
}

#[test]
fn a_job_without_its_keys_is_replaced_on_the_same_files() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    hosting.wake("a").sh("echo kept > file");
    let first = hosting.object("jobs", "a");
    hosting.delete("secrets", "a");
    assert_eq!(hosting.wake("a").sh("cat file"), "kept\n");
    assert_ne!(uid(&hosting.object("jobs", "a")), uid(&first));
}

#[test]
fn a_lost_claim_is_an_error_and_never_an_empty_root() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    hosting.delete(CLAIMS, "a");
    assert_has(hosting.refuses(&ATTACH), "has gone; restore it");
    hosting.run(&["user", "destroy", "a", "--yes"]);
    hosting.create("a", "");
    hosting.run(&ATTACH);
}

#[test]
fn a_forgotten_tenants_claim_goes_to_no_other_unless_it_is_handed_over() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    hosting.inside("a", "echo old > file");
    hosting.run(&["user", "destroy", "a", "--yes", "--forget"]);

    assert_has(hosting.refuses(&CREATE), "an earlier tenant of this name");
    assert_has(hosting.refuses(&ATTACH), "has gone");
    hosting.run(&["user", "destroy", "a", "--yes", "--purge"]);

    let mut claim = hosting.object(CLAIMS, "a");
    claim["metadata"]["annotations"].as_object_mut().unwrap().remove("playground/site").unwrap();
    let url = hosting.url(&format!("{CLAIMS}/{}", super::cluster::name(&claim)));
    CLUSTER.admin.send("PUT", &url, &claim);
    hosting.run(&CREATE);
    assert_eq!(hosting.inside("a", "cat file"), "old");
}

#[test]
fn an_awake_tenant_needs_no_api_server() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    caller.sh("kept=yes");

    let namespace = hosting.namespace();
    let bindings =
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings");
    let mut binding = CLUSTER.admin.list(&bindings).remove(0);
    CLUSTER.admin.send("DELETE", &bindings, &Value::Null);
    eventually("the API server refuses us", || !hosting.output(&ATTACH).status.success());
    eventually("the link has closed", || gateway.metric("links") == 0);
    assert_eq!(caller.sh("echo $kept"), "yes\n");

    binding["metadata"] = json!({ "name": "restored" });
    CLUSTER.admin.send("POST", &bindings, &binding);
    eventually("the tenant can be destroyed", || hosting.output(&ATTACH).status.success());
}
