//! One real control plane for all the tests, with deploy/kubernetes applied to it.

mod api;
mod node;

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

pub use api::{Api, items, name, path, text, uid};
pub use node::Node;

use crate::support::eventually;

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/kubernetes");
pub const SHIPPED_NAMESPACE: &str = "playground-tenants";

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);

pub struct Cluster {
    pub admin: Api,
    pub node: Node,
    folder: PathBuf,
    port: u16,
    manifests: String,
    _control_plane: Child,
}

impl Cluster {
    fn start() -> Self {
        for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"] {
            let found = Command::new(program).arg("--help").output();
            assert!(found.is_ok(), "{program} must be on PATH; see docs/kubernetes.md");
        }
        let folder = tempfile::Builder::new().prefix("pg-cluster-").tempdir().unwrap().keep();
        // Pods run as another user, who must get to their volumes.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o711)).unwrap();
        let signer = rcgen::KeyPair::generate().unwrap();
        let token = format!("{:032x}", fastrand::u128(..));
        write_private(&folder.join("sa.key"), &signer.serialize_pem());
        write_private(&folder.join("sa.pub"), &signer.public_key_pem());
        write_private(&folder.join("tokens.csv"), &format!("{token},admin,admin,system:masters\n"));

        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|it| it.local_addr().unwrap().port());
        let mut command = Command::new("sh");
        command.args(["-c", include_str!("control-plane.sh"), "control-plane"]);
        command.args(ports.map(|port| port.to_string())).current_dir(&folder);
        // The controllers' requests a second. Kubernetes' default is 20.
        command.arg(std::env::var("CONTROLLER_QPS").unwrap_or("500".into()));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let control_plane = command.spawn().unwrap();

        eventually("the API server has its key", || folder.join("apiserver.key").exists());
        let kubeconfig = folder.join("admin.json");
        write_private(&kubeconfig, &kubeconfig_for(&folder, ports[2], &token, "default"));
        let admin = Api::new(&kubeconfig);
        eventually("the API server is ready", || admin.get("/readyz").is_some());
        writeln!(control_plane.stdin.as_ref().unwrap()).unwrap();

        let manifests = kubectl(&folder, &["kustomize", MANIFESTS], "");
        let node = Node::start(admin.clone(), &folder);
        let cluster =
            Self { admin, node, folder, port: ports[2], manifests, _control_plane: control_plane };
        cluster.apply(&cluster.manifests, SHIPPED_NAMESPACE);
        cluster
    }

    /// Applies the manifests once more, with a new name for the tenants' namespace, and gives it.
    pub fn new_namespace(&self) -> String {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("tenants-{}", MADE.fetch_add(1, Ordering::Relaxed));
        let is_theirs = |it: &&str| it.contains(SHIPPED_NAMESPACE) && !it.contains("StatefulSet");
        let theirs: Vec<_> = self.manifests.split("---\n").filter(is_theirs).collect();
        let renamed = (theirs.join("---\n").replace(SHIPPED_NAMESPACE, &namespace))
            .replace("  name: playground-tenant-pods", &format!("  name: {namespace}-pods"))
            .replace("  name: playground-tenant-secrets", &format!("  name: {namespace}-secrets"));
        self.apply(&renamed, &namespace);
        namespace
    }

    fn apply(&self, manifests: &str, namespace: &str) {
        // The server's verdict on one copy holds for all, and kubectl is slow to get it.
        let validate =
            if namespace == SHIPPED_NAMESPACE { "--validate=strict" } else { "--validate=false" };
        let strictly = ["--server-side", validate, "--warnings-as-errors"];
        kubectl(&self.folder, &[&["apply", "-f", "-"][..], &strictly].concat(), manifests);
        let account = path(namespace, "serviceaccounts/default");
        eventually("pods can be made", || self.admin.get(&account).is_some());
    }

    /// Writes a kubeconfig with a token of the shipped service account, and no other right.
    pub fn write_gateways_kubeconfig(&self, file: &Path, namespace: &str) {
        let request = path("playground", "serviceaccounts/playground-gateway/token");
        let issued = self.admin.send("POST", &request, &json!({ "spec": {} }));
        let token = text(&issued["status"]["token"]);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        write_private(file, &kubeconfig_for(&self.folder, self.port, token, namespace));
        let (gateway, pods) = (Api::new(file), path(namespace, "pods"));
        eventually("its rights are in force", || gateway.get(&pods).is_some());
    }
}

fn kubeconfig_for(folder: &Path, port: u16, token: &str, namespace: &str) -> String {
    use base64::Engine;
    let authority = fs::read(folder.join("apiserver.crt")).unwrap();
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority-data": base64::engine::general_purpose::STANDARD.encode(authority),
    });
    let context = json!({ "cluster": "test", "user": "test", "namespace": namespace });
    let config: Value = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": { "token": token } }],
        "contexts": [{ "name": "test", "context": context }],
    });
    config.to_string()
}

fn write_private(file: &Path, contents: &str) {
    use std::os::unix::fs::OpenOptionsExt;
    let mut options = fs::File::options();
    let file = options.write(true).create(true).truncate(true).mode(0o600).open(file);
    file.unwrap().write_all(contents.as_bytes()).unwrap();
}

fn kubectl(folder: &Path, arguments: &[&str], input: &str) -> String {
    let mut command = Command::new("kubectl");
    command.args(arguments).env("KUBECONFIG", folder.join("admin.json")).env("HOME", folder);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
