//! A stand-in for the scheduler, the kubelet and the storage driver.
//!
//! It runs each tenant pod's own command as a plain process, on a loopback address of its own, with
//! a folder for each volume. There is no container: no image, no security context but the uid, no
//! cgroup and no network policy.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Api, items, name, path, text, uid};
use crate::support::is_root;

const TENANTS_PODS: &str = "/api/v1/pods?labelSelector=app.kubernetes.io/name=playground-tenant";
/// The one image that this node has.
const IMAGE: &str = "registry.example/playground:";
const RESTART_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Node {
    api: Api,
    folder: PathBuf,
    containers: Arc<Mutex<HashMap<String, Container>>>,
}

struct Container {
    address: Ipv4Addr,
    process: Option<Child>,
    due: Instant,
}

impl Node {
    pub(super) fn start(api: Api, folder: &Path) -> Self {
        // The pods' user may be unable to reach the build folder.
        let (built, own) = (env!("CARGO_BIN_EXE_playground"), folder.join("playground"));
        if fs::hard_link(built, &own).is_err() {
            assert!(Command::new("cp").arg(built).arg(&own).status().unwrap().success());
        }
        let node = Self { api, folder: folder.to_owned(), containers: Arc::default() };
        let own = node.clone();
        std::thread::spawn(move || {
            let mut ended = HashSet::new();
            while let Some(pods) = own.api.get(TENANTS_PODS) {
                items(&pods["items"]).for_each(|pod| own.tend(pod, &mut ended));
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        node
    }

    pub fn volume(&self, claim: &Value) -> PathBuf {
        self.folder.join(uid(claim))
    }

    pub fn process_of(&self, pod: &Value) -> Option<Pid> {
        self.containers.lock().unwrap().get(uid(pod))?.process.as_ref().map(Pid::from_child)
    }

    /// Where the pod's volume of that name is, unless it is the claim.
    pub fn mount(&self, pod: &Value, volume: &str) -> PathBuf {
        self.folder.join(format!("{}-{volume}", uid(pod)))
    }

    fn tend(&self, pod: &Value, ended: &mut HashSet<String>) {
        let url = path(text(&pod["metadata"]["namespace"]), &format!("pods/{}", name(pod)));
        // The pod may have gone meanwhile.
        let send =
            |method, at: &str, body| drop(self.api.try_send(method, &format!("{url}{at}"), &body));
        let is_leaving = pod["metadata"]["deletionTimestamp"].is_string();
        if ended.contains(uid(pod)) {
            if is_leaving {
                send("DELETE", "", json!({ "gracePeriodSeconds": 0 }));
            }
        } else if pod["spec"]["nodeName"].is_string() {
            if let Some(status) = self.run(pod, is_leaving) {
                if matches!(text(&status["phase"]), "Succeeded" | "Failed") {
                    ended.insert(uid(pod).to_owned());
                }
                send("PATCH", "/status", json!({ "status": status }));
            }
        } else if pod["spec"]["nodeSelector"].is_null() {
            let binding =
                json!({ "metadata": { "name": name(pod) }, "target": { "name": "stand-in" } });
            send("POST", "/binding", binding);
        }
    }

    /// The pod's status, if it has changed.
    fn run(&self, pod: &Value, is_leaving: bool) -> Option<Value> {
        let mut containers = self.containers.lock().unwrap();
        let container = containers.entry(uid(pod).to_owned()).or_insert_with(|| Container {
            address: Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)),
            process: None,
            due: Instant::now(),
        });
        let (spec, address) = (&pod["spec"]["containers"][0], container.address);
        let status = |phase: &str, state: Value, last: Value| {
            let container = json!({
                "name": spec["name"], "image": spec["image"], "imageID": "", "ready": false,
                "restartCount": 0, "state": state, "lastState": last,
            });
            Some(json!({ "phase": phase, "podIP": address, "containerStatuses": [container] }))
        };
        let ended = |code: i32| json!({ "terminated": { "exitCode": code } });
        let waiting =
            |reason: &str| json!({ "waiting": { "reason": reason, "message": spec["image"] } });

        let Some(process) = &mut container.process else {
            if is_leaving {
                return status("Failed", ended(137), json!({}));
            } else if !text(&spec["image"]).starts_with(IMAGE) {
                return status("Pending", waiting("ImagePullBackOff"), json!({}));
            } else if Instant::now() < container.due {
                return None;
            }
            container.process = Some(self.spawn(pod, address)?);
            return status("Running", json!({ "running": {} }), json!({}));
        };
        if is_leaving {
            let _ = kill_process(Pid::from_child(process), Signal::TERM);
        }
        let code = process.try_wait().unwrap()?.code().unwrap_or(137);
        (container.process, container.due) = (None, Instant::now() + RESTART_AFTER);
        if code == 0 {
            return status("Succeeded", ended(0), json!({}));
        }
        let mut last = ended(code);
        last["terminated"]["message"] = fs::read_to_string(self.mount(pod, "log")).unwrap().into();
        status("Running", waiting("CrashLoopBackOff"), last)
    }

    /// Nothing, while a volume's source is missing.
    fn spawn(&self, pod: &Value, address: Ipv4Addr) -> Option<Child> {
        let spec = &pod["spec"]["containers"][0];
        let user = is_root().then(|| spec["securityContext"]["runAsUser"].as_u64().unwrap() as u32);
        let mut mounts = Vec::new();
        for mount in items(&spec["volumeMounts"]) {
            let volume = items(&pod["spec"]["volumes"]).find(|it| it["name"] == mount["name"]);
            let folder = self.prepare(pod, volume.unwrap())?;
            std::os::unix::fs::chown(&folder, user, user).unwrap();
            mounts.push((text(&mount["mountPath"]), folder));
        }
        let mut variables = HashMap::new();
        for variable in items(&spec["env"]) {
            let is_address = variable["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP";
            let value =
                if is_address { address.to_string() } else { text(&variable["value"]).into() };
            variables.insert(text(&variable["name"]), value);
        }
        let mut words = items(&spec["command"]).chain(items(&spec["args"])).map(|word| {
            let expand = |word: String, (name, value): (_, &String)| {
                word.replace(&format!("$({name})"), value)
            };
            let word = variables.iter().fold(text(word).to_owned(), expand);
            let moved = |(at, folder): &(&str, PathBuf)| {
                Some(folder.join(Path::new(&word).strip_prefix(at).ok()?))
            };
            mounts.iter().find_map(moved).unwrap_or(word.into())
        });
        let mut command = Command::new(self.folder.join(words.next().unwrap()));
        command.args(words).current_dir("/").env_clear().envs(&variables);
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", "/");
        if let Some(user) = user {
            command.uid(user).gid(user);
        }
        let log = File::create(self.mount(pod, "log")).unwrap();
        Some(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    fn prepare(&self, pod: &Value, volume: &Value) -> Option<PathBuf> {
        let at = |kind, name| path(text(&pod["metadata"]["namespace"]), &format!("{kind}/{name}"));
        let folder = match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(claim) => {
                let bound = json!({ "status": { "phase": "Bound" } });
                let status = at("persistentvolumeclaims", claim) + "/status";
                self.volume(&self.api.try_send("PATCH", &status, &bound).ok()?)
            }
            None => self.mount(pod, text(&volume["name"])),
        };
        fs::create_dir_all(&folder).unwrap();
        if let Some(secret) = volume["secret"]["secretName"].as_str() {
            let secret = self.api.get(&at("secrets", secret))?;
            for item in items(&volume["secret"]["items"]) {
                let bytes = STANDARD.decode(text(&secret["data"][text(&item["key"])])).unwrap();
                fs::write(folder.join(text(&item["path"])), bytes).unwrap();
            }
        }
        Some(folder)
    }
}
