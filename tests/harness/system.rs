//! A small system to make a template of.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::Hosting;

impl Hosting {
    /// A new folder with an empty `etc`, these programs of the host's, and their libraries.
    pub fn system_of(&self, name: &str, programs: &[&str]) -> PathBuf {
        let top = self.fixture.base.join(name);
        fs::create_dir_all(top.join("etc")).unwrap();
        let needed = Command::new("ldd").args(programs).output().unwrap().stdout;
        let needed = String::from_utf8(needed).unwrap();
        let libraries = needed.split_whitespace().filter(|it| it.starts_with('/'));
        for file in libraries.map(|it| it.trim_end_matches(':')).chain(programs.iter().copied()) {
            let copy = top.join(&file[1..]);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        top
    }
}
