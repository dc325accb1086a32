//! A suggestion, as TOML with a reason on each line.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::policy::Policy;
use crate::root::RealPath;

/// A table, and a list in it.
type Key = (&'static str, &'static str);
pub(super) const READ: Key = ("shell", "read");
pub(super) const WRITE: Key = ("shell", "write");
pub(super) const DEVICES: Key = ("shell", "devices");
pub(super) const ALLOW: Key = ("network", "allow");
const KEYS: [Key; 4] = [READ, WRITE, DEVICES, ALLOW];

const MAX_WITHHELD: usize = 50;

pub(super) struct Line {
    key: Key,
    pub(super) entry: String,
    reason: String,
}

#[derive(Default)]
pub(super) struct Suggestion {
    pub(super) lines: Vec<Line>,
    /// What was tried and isn't suggested, with the cause.
    pub(super) withheld: Vec<String>,
}

impl Suggestion {
    pub(super) fn add(&mut self, key: Key, entry: &str, reason: String) {
        self.lines.push(Line { key, entry: entry.to_owned(), reason });
    }

    pub(super) fn withhold(&mut self, subject: &str, cause: &str) {
        if self.withheld.len() < MAX_WITHHELD {
            self.withheld.push(format!("{}: {cause}", quoted(subject)));
        }
    }

    /// A policy that has all of `base`, and these lines.
    pub(super) fn to_toml(&self, base: &Policy) -> anyhow::Result<String> {
        let mut document = self.start(base)?;
        let mut text = "version = 1\n".to_owned();
        document.remove("version");
        for (name, value) in document.iter().filter(|(_, value)| !value.is_table()) {
            writeln!(text, "{name} = {value}")?;
        }
        document.retain(|_, value| value.is_table());
        for line in &self.lines {
            document.entry(line.key.0).or_insert_with(|| Table::new().into());
        }
        for (table, settings) in &mut document {
            let Value::Table(settings) = settings else { continue };
            writeln!(text, "\n[{table}]")?;
            for key in KEYS.into_iter().filter(|key| key.0 == table) {
                let inherited = settings.remove(key.1);
                let inherited = inherited.iter().flat_map(Value::as_array).flatten();
                let inherited =
                    inherited.flat_map(Value::as_str).filter(|it| !self.covers(it.as_ref()));
                let own = self.lines.iter().filter(|line| line.key == key);
                let own = own.map(|line| (line.entry.as_str(), line.reason.as_str()));
                let mut list = String::new();
                for (entry, reason) in inherited.map(|it| (it, "granted before")).chain(own) {
                    writeln!(list, "    {}, # {reason}", quoted(entry))?;
                }
                if !list.is_empty() {
                    writeln!(text, "{} = [\n{list}]", key.1)?;
                }
            }
            settings.iter().try_for_each(|(name, value)| writeln!(text, "{name} = {value}"))?;
        }
        if self.lines.is_empty() {
            text.push_str("# There is nothing to add.\n");
        }
        Ok(text)
    }

    /// No grant may lie in a `write` path, and `extends` takes none away. So a policy that has
    /// such a grant is written out instead.
    fn start(&self, base: &Policy) -> anyhow::Result<Table> {
        if base.shell.read.iter().chain(&base.shell.write).any(|it| self.covers(it)) {
            return Ok(base.to_toml().parse()?);
        }
        // `../team.toml` would otherwise be named by way of the current directory.
        let plain = |file: &PathBuf| match file.parent().zip(file.file_name()) {
            Some((folder, name)) => RealPath::of(folder).real.join(name),
            None => file.clone(),
        };
        let name = base.sources().last().map_or_else(|| PathBuf::from(base.name()), plain);
        Ok(format!("extends = {}", quoted(&name.to_string_lossy())).parse()?)
    }

    fn covers(&self, path: &Path) -> bool {
        let mut written = self.lines.iter().filter(|line| line.key == WRITE);
        let real = RealPath::of(path).real;
        path.is_absolute()
            && written.any(|it| real.starts_with(RealPath::of(it.entry.as_ref()).real))
    }
}

/// A TOML string on one line, with no character that is invisible or drives a terminal.
pub(super) fn quoted(text: &str) -> String {
    let spell = |it: char| match it {
        '"' | '\\' => format!("\\{it}"),
        ' '..='~' => it.to_string(),
        // The fillers of Hangul count as letters, and show as nothing.
        _ if it.is_alphanumeric() && !"\u{115f}\u{1160}\u{3164}\u{ffa0}".contains(it) => {
            it.to_string()
        }
        ..='\u{ffff}' => format!("\\u{:04X}", u32::from(it)),
        _ => format!("\\U{:08X}", u32::from(it)),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}
