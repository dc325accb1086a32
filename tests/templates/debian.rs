//! A real Debian system, built on this machine.

use std::process::Command;

use serde_json::json;

use super::images::Image;
use super::sandbox::Api;
use crate::harness::Hosting;
use crate::support::assert_has;

const MAKE_WHEEL: &str = r#"
import zipfile
with zipfile.ZipFile("greet-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greet.py", "def main(): print('hello from', __file__)")
    for name, text in {
        "METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
        "RECORD": "",
    }.items():
        wheel.writestr("greet-1.0.dist-info/" + name, text)
"#;

#[test]
#[ignore = "needs root, mmdebstrap and a Debian mirror"]
fn pip_installs_anywhere_in_a_debian_image() {
    let packages = "--include=base-files,bash,coreutils,dash,dpkg,python3-pip";
    let mirror = std::env::var("DEBIAN_MIRROR").unwrap_or("http://deb.debian.org/debian".into());
    let mut build = Command::new("mmdebstrap");
    let built =
        build.args(["--variant=extract", packages, "bookworm", "-", &mirror]).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let settings =
        json!({ "Env": ["PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_NO_INDEX=1"], "WorkingDir": "/src" });
    let archive = Image::new(&[built.stdout], settings).archive();

    for hosting in Hosting::for_each_user() {
        hosting.add("debian", &archive);
        let api = Api::new(&hosting, "");
        let (sandbox, other) = (api.create("debian"), api.create("debian"));
        sandbox.write("make.py", MAKE_WHEEL).ok();
        assert_has(
            sandbox.sh("python3 make.py; pip install -q *.whl; cd /; greet"),
            "hello from /usr/local/lib/python3",
        );
        sandbox.sh("pip install -q --target /opt/anywhere *.whl; test -f /opt/anywhere/greet.py");
        assert_has(sandbox.fork().sh("bash -lc greet"), "hello from");
        assert_has(other.sh_fails("python3 -c 'import greet'"), "No module named");
        sandbox.sh("pip uninstall -qy greet; test ! -e /usr/local/bin/greet");
    }
}
