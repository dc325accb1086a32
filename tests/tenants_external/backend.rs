//! A real sshd on loopback for each test, with keys, a home and a state directory of its own.
//!
//! The test holds the port and starts `sshd -i` for each connection, as inetd would, so that it can
//! cut a link and leaves no daemon behind.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::harness::Hosting;
use crate::support::{Fixture, is_root};

const SSHD: &str = "/usr/sbin/sshd";
pub const BUILT: &str = env!("CARGO_BIN_EXE_playground");
pub const SHARES_PILES: bool = true;

pub fn flags(hosting: &Hosting) -> Vec<String> {
    let config = Sshd::of(hosting).config.display().to_string();
    ["--backend", "ssh", "--host", "far", "--ssh-config", &config].map(String::from).into()
}

/// ssh runs only for a user with an account.
pub fn fixtures() -> Vec<Fixture> {
    vec![Fixture::new()]
}

pub struct Sshd {
    /// The far account's home, and where its commands start.
    pub home: PathBuf,
    /// For the client: it leads every host name here.
    pub config: PathBuf,
    pub is_down: AtomicBool,
    links: Mutex<Vec<TcpStream>>,
}

impl Sshd {
    pub fn of(hosting: &Hosting) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<PathBuf, Arc<Sshd>>> = Mutex::new(BTreeMap::new());
        let home = hosting.fixture.base.join("far");
        Arc::clone(ALL.lock().unwrap().entry(home.clone()).or_insert_with(|| Self::start(home)))
    }

    fn start(home: PathBuf) -> Arc<Self> {
        assert!(Path::new(SSHD).exists(), "install openssh-server");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        configure(&home, listener.local_addr().unwrap().port());
        let (config, (is_down, links)) = (home.join("ssh_config"), Default::default());
        let sshd = Arc::new(Self { home, config, is_down, links });
        let shared = Arc::clone(&sshd);
        std::thread::spawn(move || listener.incoming().flatten().for_each(|it| shared.serve(it)));
        sshd
    }

    fn serve(&self, link: TcpStream) {
        if self.is_down.load(Ordering::SeqCst) {
            return;
        }
        let copy = || OwnedFd::from(link.try_clone().unwrap());
        let mut command = Command::new(SSHD);
        command.arg("-ief").arg(self.home.join("sshd_config"));
        let mut sshd = command.stdin(copy()).stdout(copy()).stderr(Stdio::null()).spawn().unwrap();
        drop(command);
        self.links.lock().unwrap().push(link.try_clone().unwrap());
        std::thread::spawn(move || (sshd.wait(), link.shutdown(Shutdown::Both)));
    }

    pub fn cut_links(&self) {
        self.links.lock().unwrap().drain(..).for_each(|link| drop(link.shutdown(Shutdown::Both)));
    }
}

fn configure(home: &Path, port: u16) {
    fs::create_dir(home).unwrap();
    // A root sshd insists on this empty folder, which its service would make.
    if is_root() {
        fs::create_dir_all("/run/sshd").unwrap();
    }
    for key in ["host", "client"] {
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(home.join(key));
        assert!(keygen.status().unwrap().success());
    }
    let host_key = fs::read_to_string(home.join("host.pub")).unwrap();
    let (at, programs) = (home.display(), Path::new(BUILT).parent().unwrap().display());
    let server = format!(
        "HostKey {at}/host\nAuthorizedKeysFile {at}/client.pub\nStrictModes no\nUsePAM no\n\
         PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
         SetEnv HOME={at} PATH={programs}:/usr/bin:/bin\n\
         ForceCommand cd && eval \"$SSH_ORIGINAL_COMMAND\"\n"
    );
    let client = format!(
        "HostName 127.0.0.1\nPort {port}\nIdentityFile {at}/client\nIdentitiesOnly yes\n\
         IdentityAgent none\nHostKeyAlias far\nUserKnownHostsFile {at}/known_hosts\n\
         KexAlgorithms curve25519-sha256\n"
    );
    fs::write(home.join("sshd_config"), server).unwrap();
    fs::write(home.join("ssh_config"), client).unwrap();
    fs::write(home.join("known_hosts"), format!("far {host_key}")).unwrap();
}
