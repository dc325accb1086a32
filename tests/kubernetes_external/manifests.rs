//! What deploy/kubernetes lets the gateway do, as the API server decides it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::cluster::{Api, CLUSTER, SHIPPED_NAMESPACE, items, path, text};
use crate::harness::Hosting;
use crate::support::{assert_has, eventually};

#[test]
fn the_gateway_has_these_rights_among_the_tenants_and_none_elsewhere() {
    let hosting = Hosting::new();
    let (own, gateway) = (hosting.namespace(), Api::new(&hosting.kubeconfig()));
    let rights = |namespace: &str| {
        let url = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
        let review = gateway.send("POST", url, &json!({ "spec": { "namespace": namespace } }));
        let mut rights = BTreeSet::new();
        for rule in items(&review["status"]["resourceRules"]) {
            let verbs = items(&rule["verbs"]).map(text).collect::<Vec<_>>().join(",");
            // Every account may ask about itself.
            let kinds = items(&rule["resources"]).map(text).filter(|it| !it.starts_with("self"));
            rights.extend(kinds.map(|kind| format!("{kind}: {verbs}")));
        }
        Vec::from_iter(rights)
    };
    assert_eq!(
        rights(&own),
        [
            "events: list",
            "jobs: create,get,delete",
            "persistentvolumeclaims: create,get,patch,delete",
            "pods: list",
            "podtemplates: get",
            "secrets: create,get",
        ]
    );
    for namespace in ["playground", "default", "kube-system"] {
        assert_eq!(rights(namespace), [""; 0]);
    }
}

#[test]
fn the_tenants_namespace_admits_the_shipped_pod_and_no_stronger_one() {
    let template = path(SHIPPED_NAMESPACE, "podtemplates/playground-tenant");
    let mut pod = CLUSTER.admin.get(&template).unwrap()["template"].take();
    pod["metadata"]["name"] = "trial".into();
    pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = "1Gi".into();
    let refusal = |edit: &dyn Fn(&mut Value)| {
        let mut pod = pod.clone();
        edit(&mut pod["spec"]);
        let url = path(SHIPPED_NAMESPACE, "pods?dryRun=All");
        CLUSTER.admin.try_send("POST", &url, &pod).err().map(|it| it.message)
    };
    let token = |spec: &mut Value| spec["automountServiceAccountToken"] = true.into();
    eventually("the policy is in force", || refusal(&token).is_some());
    assert_eq!(refusal(&|_| ()), None);

    let of_container = |key: &'static str, value: Value| {
        move |spec: &mut Value| spec["containers"][0][key] = value.clone()
    };
    let of_context = |key: &'static str, value: Value| {
        move |spec: &mut Value| spec["containers"][0]["securityContext"][key] = value.clone()
    };
    let cases: [(&dyn Fn(&mut Value), &str); 12] = [
        (&token, "no service account token"),
        (
            &|spec| {
                spec["hostUsers"] = true.into();
                of_context("procMount", "Default".into())(spec);
            },
            "a user namespace of its own",
        ),
        (&|spec| spec["hostNetwork"] = true.into(), "`hostUsers` is false"),
        (&|spec| spec["hostIPC"] = true.into(), "`hostUsers` is false"),
        (
            &|spec| spec["volumes"][0] = json!({ "name": "tmp", "hostPath": { "path": "/x" } }),
            "mounts only",
        ),
        (&|spec| spec["initContainers"] = json!([{ "name": "x", "image": "x" }]), "no privilege"),
        (&of_context("runAsNonRoot", false.into()), "no privilege"),
        (&of_context("allowPrivilegeEscalation", true.into()), "no privilege"),
        (&of_context("capabilities", json!({ "drop": ["ALL"], "add": ["CHOWN"] })), "no privilege"),
        (&of_context("seLinuxOptions", json!({ "type": "spc_t" })), "no SELinux label"),
        (
            &of_container("ports", json!([{ "containerPort": 80, "hostPort": 80 }])),
            "no port of the node",
        ),
        (&of_container("resources", json!({})), "a memory limit"),
    ];
    for (edit, cause) in cases {
        assert_has(refusal(edit).unwrap_or_default(), cause);
    }

    for (class, is_listed) in [("kata", true), ("gvisor", true), ("unlisted", false)] {
        let object = json!({ "metadata": { "name": class }, "handler": class });
        CLUSTER.admin.send("POST", "/apis/node.k8s.io/v1/runtimeclasses", &object);
        let in_class = |spec: &mut Value| {
            spec["runtimeClassName"] = class.into();
            spec["hostUsers"] = Value::Null;
            of_context("procMount", Value::Null)(spec);
        };
        if !is_listed {
            assert_has(refusal(&in_class).unwrap_or_default(), "a user namespace of its own");
            continue;
        }
        assert_eq!(refusal(&in_class), None);
        for namespace in ["hostNetwork", "hostPID", "hostIPC"] {
            let sharing = |spec: &mut Value| {
                in_class(spec);
                spec["shareProcessNamespace"] = false.into();
                spec[namespace] = true.into();
            };
            assert_has(refusal(&sharing).unwrap_or_default(), "no namespace of the node");
        }
    }
}

#[test]
fn the_gateway_cannot_get_a_service_accounts_token_through_a_secret() {
    let hosting = Hosting::new();
    let (url, gateway) = (hosting.url("secrets?dryRun=All"), Api::new(&hosting.kubeconfig()));
    let secret = |kind: Option<&str>| {
        let annotations = json!({ "kubernetes.io/service-account.name": "default" });
        json!({
            "metadata": { "name": "trial", "annotations": annotations },
            "type": kind,
            "stringData": { ".dockerconfigjson": "{}", "username": "dummy" },
        })
    };
    let refusal = |kind| gateway.try_send("POST", &url, &secret(kind)).err().map(|it| it.message);
    let token = Some("kubernetes.io/service-account-token");
    eventually("the policy is in force", || refusal(token).is_some());
    for kind in [token, Some("kubernetes.io/basic-auth")] {
        assert_has(refusal(kind).unwrap_or_default(), "is Opaque");
    }
    for kind in [None, Some("Opaque"), Some("kubernetes.io/dockerconfigjson")] {
        assert_eq!(refusal(kind), None);
    }
    CLUSTER.admin.send("POST", &path("default", "secrets?dryRun=All"), &secret(token));
}

/// Nothing here enforces a network policy. This shows only that they fit the pods.
#[test]
fn the_network_policies_name_the_gateways_pod_and_the_links_port() {
    let gateways = || CLUSTER.admin.list(&path("playground", "pods"));
    eventually("the restricted level admits the gateway's pod", || gateways().len() == 1);
    let policy = |name| {
        let url = path(SHIPPED_NAMESPACE, &format!("networkpolicies/{name}"));
        CLUSTER.admin.get(&url).unwrap()["spec"].take()
    };
    assert_eq!(
        policy("deny-all"),
        json!({ "podSelector": {}, "policyTypes": ["Ingress", "Egress"] })
    );
    let opening = policy("from-the-gateway")["ingress"][0].take();
    assert_eq!(opening["ports"][0]["port"], super::link::PORT);
    for (key, value) in opening["from"][0]["podSelector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&gateways()[0]["metadata"]["labels"][key], value);
    }
}
