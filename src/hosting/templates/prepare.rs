//! Gives a template what it needs to be a sandbox's `/`: mount points, the user, and its home.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::error::TemplateError;
use super::tree::Tree;
use crate::sandbox::Layered;

/// Each is made a real folder, in place of a link too. Parents come first.
const FOLDERS: [&str; 5] = ["/etc", "/home", Layered::HOME, "/run", "/var"];
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
const LONGEST_LIST: u64 = 1 << 20;

/// The SDKs run each command in a login shell, and /etc/profile would undo the image's `ENV PATH`.
const KEEP_PATH: &str = r#"# From playground: /etc/profile has reset PATH. Take back the one that this shell was given.
if [ -n "${BASH_VERSION-}" ] && [ -r /proc/$$/environ ]; then
    while IFS= read -r -d '' playground_variable; do
        case $playground_variable in PATH=*) PATH=${playground_variable#PATH=} ;; esac
    done </proc/$$/environ
    unset playground_variable
fi
"#;

/// All that `base` has.
pub(super) fn make_folders(tree: &mut Tree) -> Result<(), TemplateError> {
    for path in FOLDERS.map(Path::new) {
        if !tree.is_folder(path) {
            tree.add_folder(path, 0o755).map_err(TemplateError::at(path))?;
        }
    }
    for path in TEMPORARY.map(Path::new) {
        tree.add_folder(path, 0o1777).map_err(TemplateError::at(path))?;
    }
    for path in Layered::OWN_FOLDERS.map(Path::new) {
        let emptied = tree.remove(path).and_then(|()| tree.add_folder(path, 0o755));
        emptied.map_err(TemplateError::at(path))?;
    }
    Ok(())
}

pub(super) fn make_settings(tree: &mut Tree) -> Result<(), TemplateError> {
    let (name, id, home) = (Layered::USER_NAME, Layered::USER.uid, Layered::HOME);
    let has_bash = tree.open("/bin/bash".as_ref()).is_ok();
    let shell = if has_bash { "/bin/bash" } else { "/bin/sh" };
    let user = format!("{name}:x:{id}:{id}:{name}:{home}:{shell}\n");
    let files = [
        ("/etc/passwd", without_the_user(tree, "/etc/passwd") + &user),
        ("/etc/group", without_the_user(tree, "/etc/group") + &format!("{name}:x:{id}:\n")),
        // These three are of the machine that built the image.
        ("/etc/hostname", Layered::HOSTNAME.to_owned()),
        ("/etc/hosts", Layered::HOSTS.to_owned()),
        ("/etc/resolv.conf", String::new()),
        ("/etc/profile.d/00-playground-path.sh", KEEP_PATH.to_owned()),
    ];
    let now = crate::hosting::tenants::now().try_into().unwrap_or_default();
    for (path, text) in files {
        let (path, size) = (Path::new(path), text.len() as u64);
        let added = tree.add_file(path, (0o644, now), size, text.as_bytes());
        added.map_err(TemplateError::at(path))?;
    }
    Ok(())
}

/// The real path of an image's `WORKDIR`, which is made if it is missing. `/` counts as none.
pub(super) fn make_working_directory(
    tree: &mut Tree,
    path: &str,
) -> Result<Option<PathBuf>, TemplateError> {
    let real = tree.make_folders(path.as_ref()).map_err(TemplateError::at(path.as_ref()))?.path;
    let overlaps = |own: &&str| real.starts_with(own) || Path::new(own).starts_with(&real);
    if real.parent().is_none() {
        Ok(None)
    } else if Layered::OWN_FOLDERS.iter().any(overlaps) || real.to_str().is_none() {
        Err(TemplateError::image(format_args!("a sandbox can't work in its WORKDIR, {real:?}")))
    } else {
        Ok(Some(real))
    }
}

/// The lines of /etc/passwd or /etc/group, less those that have the user's name or number.
fn without_the_user(tree: &mut Tree, path: &str) -> String {
    let mut bytes = Vec::new();
    let _: io::Result<_> =
        tree.open(path.as_ref()).and_then(|it| it.take(LONGEST_LIST).read_to_end(&mut bytes));
    let id = Layered::USER.uid.to_string();
    let is_another = |line: &&str| {
        let mut fields = line.split(':');
        fields.next() != Some(Layered::USER_NAME) && fields.nth(1) != Some(&id)
    };
    String::from_utf8_lossy(&bytes).lines().filter(is_another).flat_map(|it| [it, "\n"]).collect()
}
