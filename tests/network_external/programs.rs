//! Each program fetches over HTTPS from a plain allowed host, and from a credential's host, whose
//! TLS the proxy ends. Each also meets a host that is not allowed.

use std::fs;
use std::process::Command;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::origin::{NAME, Origin, PLACEHOLDER, SECRET};
use crate::support::{Client, Fixture, assert_has, assert_lacks, cannot_run, eventually};

const TABLES: &str = "[network]\nallow = ['origin.test', 'other.test']\n\
                      credentials = [{ host = 'origin.test', env = 'TOKEN' }]";

struct Trial {
    fixture: Fixture,
    origin: Origin,
}

impl Trial {
    fn of(program: &str) -> Option<Self> {
        if Command::new(program).arg("--version").output().is_err() {
            cannot_run(&format!("{program} is not installed"));
            return None;
        }
        let fixture = Fixture::new();
        Some(Self { origin: Origin::start(&fixture.base), fixture })
    }

    /// Runs `script` on the host, in the folder that the origin serves.
    fn stock(&self, script: &str) {
        let mut shell = self.fixture.program("sh");
        assert!(
            shell
                .args(["-ec", script])
                .current_dir(&self.origin.folder)
                .status()
                .unwrap()
                .success()
        );
    }

    /// `script` finds its host in `$host`. `secret` is how the origin should see the token.
    fn fetches(&self, script: &str, output: &str, secret: &str) {
        let mut server = self.origin.chained_server(&self.fixture, TABLES);
        // The fixture's HOME is empty; these say where the toolchains are.
        let homes = ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_ROOT"];
        server.envs(std::env::vars().filter(|(name, _)| homes.contains(&name.as_str())));
        let mut client = Client::start(&mut server);
        let against = |host| format!("(set -e; host={host}; cd \"$(mktemp -d)\"\n{script}\n)");
        assert_has(client.sh(&against("other.test")), output);
        assert_lacks(self.origin.seen(), secret);
        assert_has(client.sh(&against(NAME)), output);
        assert_has(self.origin.seen(), secret);

        let refused =
            client.call("exec", json!({ "command": against("denied.test"), "wait_ms": 55_000 }));
        assert_ne!(refused.data()["exit_code"], 0);
        assert_has(refused.text(), "denied.test:443 is not in the policy's network.allow");
        assert_lacks(self.origin.seen(), "denied.test");
    }
}

fn as_login() -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    BASE64_STANDARD.encode(format!("me:{SECRET}"))
}

#[test]
fn curl_needs_no_set_up() {
    let Some(trial) = Trial::of("curl") else { return };
    let script = "head -c 3000000 /dev/urandom >sent\n\
                  curl -fsS -u \"me:$TOKEN\" --data-binary @sent https://$host/ | cmp - sent\n\
                  curl -fsS http://$host/";
    trial.fetches(script, "hello", &as_login());
}

#[test]
fn plain_curl_reaches_a_listed_host_port_beside_the_sessions_own_server() {
    let Some(Trial { fixture, origin }) = Trial::of("curl") else { return };
    fixture.write("own.txt", "from inside");
    let tables = format!(
        "[network]\nallow = ['{0}']\ncredentials = [{{ host = '{0}', env = 'TOKEN' }}]",
        origin.address()
    );
    let mut client = Client::start(&mut origin.server(&fixture, &tables));
    let command = "/usr/bin/python3 -m http.server --bind 127.0.0.1 8000";
    client.call("exec", json!({ "command": command, "background": true })).ok();
    eventually("the session's server answers", || {
        client.exec("curl -s localhost:8000/own.txt")["stdout"] == "from inside"
    });
    for start in ["http://127.0.0.1", "http://localhost", "https://127.0.0.1", "https://localhost"]
    {
        assert_eq!(client.sh(&format!("curl -fsS {start}:{}/", origin.port)), "hello\n");
    }
    client.sh(&format!("curl -fsS -H \"X-Key: $TOKEN\" https://{}/", origin.address()));
    assert_has(origin.seen(), SECRET);
    assert_lacks(origin.seen(), PLACEHOLDER);
}

#[test]
fn git_needs_no_set_up() {
    let Some(trial) = Trial::of("git") else { return };
    trial.stock(
        "git init -q work; echo cloned >work/file; git -C work add file
         git -C work -c user.name=Test -c user.email=test@example.com commit -qm First
         git clone -q --bare work repo.git; git -C repo.git update-server-info",
    );
    let script =
        "git -c \"http.extraHeader=X-Key: $TOKEN\" clone -q https://$host/repo.git; cat repo/file";
    trial.fetches(script, "cloned", SECRET);
}

#[test]
fn cargo_needs_no_set_up() {
    let Some(trial) = Trial::of("cargo") else { return };
    trial.stock(
        r#"mkdir -p tiny-1.0.0/src ti/ny; touch tiny-1.0.0/src/lib.rs
        printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' >tiny-1.0.0/Cargo.toml
        tar czf tiny.crate tiny-1.0.0
        echo '{"dl": "https://other.test/{crate}.crate", "auth-required": true}' >config.json"#,
    );
    let digest = Sha256::digest(fs::read(trial.origin.folder.join("tiny.crate")).unwrap());
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let entry =
        json!({ "name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest });
    fs::write(trial.origin.folder.join("ti/ny/tiny"), entry.to_string()).unwrap();
    let script = r#"cargo init -q --vcs none --name app
        echo 'tiny = { version = "1", registry = "test" }' >>Cargo.toml
        export CARGO_REGISTRIES_TEST_INDEX=sparse+https://$host/ CARGO_REGISTRIES_TEST_TOKEN=$TOKEN
        CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token CARGO_NET_RETRY=0 cargo fetch 2>&1"#;
    trial.fetches(script, "Downloaded tiny v1.0.0", SECRET);
}

#[test]
fn pip_needs_no_set_up() {
    let Some(trial) = Trial::of("pip") else { return };
    trial.stock(
        r#"info=tiny-1.0.dist-info; mkdir $info; echo '# installed' >tiny.py; touch $info/RECORD
        printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' >$info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
        /usr/bin/python3 -m zipfile -c tiny-1.0-py3-none-any.whl tiny.py $info"#,
    );
    let script = "pip install -q --retries 0 --no-index --disable-pip-version-check --target . \
                  https://me:$TOKEN@$host/tiny-1.0-py3-none-any.whl; cat tiny.py";
    trial.fetches(script, "installed", &as_login());
}

#[test]
fn npm_needs_no_set_up() {
    let Some(trial) = Trial::of("npm") else { return };
    trial.stock(
        r#"mkdir package; echo '{"name": "tiny", "version": "1.0.0"}' >package/package.json
        echo '// installed' >package/index.js; tar czf tiny.tgz package"#,
    );
    let version = json!({ "name": "tiny", "version": "1.0.0", "dist": { "tarball": "https://other.test/tiny.tgz" } });
    let listing = json!({ "name": "tiny", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
    fs::write(trial.origin.folder.join("tiny"), listing.to_string()).unwrap();
    let script = "echo {} >package.json; echo \"//$host/:_authToken=$TOKEN\" >.npmrc\n\
                  npm install --no-audit --no-update-notifier --fetch-retries 0 \
                  --registry https://$host/ tiny; cat node_modules/tiny/index.js";
    trial.fetches(script, "installed", SECRET);
}

#[test]
fn java_needs_no_set_up() {
    let Some(trial) = Trial::of("javac") else { return };
    let source = r#"import java.net.URI;
        import java.net.http.*;
        class Get {
            public static void main(String[] url) throws Exception {
                URI uri = URI.create(url[0]);
                uri.toURL().openStream().close();
                var request = HttpRequest.newBuilder(uri).header("X-Key", System.getenv("TOKEN"));
                var text = HttpResponse.BodyHandlers.ofString();
                System.out.print(HttpClient.newHttpClient().send(request.build(), text).body());
            }
        }"#;
    let source = trial.fixture.write("Get.java", source);
    assert!(trial.fixture.program("javac").arg(source).status().unwrap().success());
    let script = format!("java -cp '{}' Get https://$host/", trial.fixture.root.display());
    trial.fetches(&script, "hello", SECRET);
}
