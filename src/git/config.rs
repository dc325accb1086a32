//! One file of git's configuration: its grammar, and edits that leave the rest of it as it was.
//!
//! Includes are not followed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;
use std::io::{self, Read};
use std::ops::Range;

use crate::root::Folder;

pub(crate) const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SyntaxError {
    #[error("it is larger than {MAX_BYTES} bytes")]
    TooLarge,
    #[error("line {0} is not valid git configuration")]
    Line(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// In lower case, as is `name`.
    pub(crate) section: String,
    pub(crate) subsection: Option<Vec<u8>>,
    pub(crate) name: String,
}

/// `None` for a name with no `=`, which means true.
pub(crate) type Value = Option<Vec<u8>>;

/// Each key's values in order. In an edit, a key with none is removed.
pub(crate) type Settings = BTreeMap<Key, Vec<Value>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    text: Vec<u8>,
    sections: Vec<Section>,
    settings: Settings,
}

#[derive(Clone, Debug)]
struct Section {
    header: Range<usize>,
    variables: Vec<(Key, Value, Range<usize>)>,
}

impl Key {
    pub(crate) fn new(section: &str, subsection: Option<&[u8]>, name: &str) -> Self {
        let subsection = subsection.map(<[u8]>::to_vec);
        Self { section: section.into(), subsection, name: name.into() }
    }

    /// Another key of the same section.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subsection = self.subsection.as_deref().map(String::from_utf8_lossy);
        let subsection = subsection.map(|it| format!("{it}.")).unwrap_or_default();
        write!(f, "{}.{subsection}{}", self.section, self.name)
    }
}

impl Config {
    /// Accepts what git does, except a NUL. Git cuts a key short there, so that it would read
    /// `[core "fsmonitor\0"] x` as `core.fsmonitor`.
    pub(crate) fn parse(text: &[u8]) -> Result<Self, SyntaxError> {
        if text.len() > MAX_BYTES {
            return Err(SyntaxError::TooLarge);
        }
        let line_at = |at| SyntaxError::Line(1 + memchr::memchr_iter(b'\n', &text[..at]).count());
        if let Some(at) = memchr::memchr(0, text) {
            return Err(line_at(at));
        }
        let mut parser = Parser { text, at: if text.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 } };
        let sections = parser.sections().ok_or_else(|| line_at(parser.at.saturating_sub(1)))?;
        let mut settings = Settings::new();
        for (key, value, _) in sections.iter().flat_map(|it| &it.variables) {
            settings.entry(key.clone()).or_default().push(value.clone());
        }
        Ok(Self { text: text.to_vec(), sections, settings })
    }

    /// Reads a regular file. A symlink is not followed.
    pub(crate) fn read(folder: &Folder, name: &OsStr) -> io::Result<Self> {
        let mut text = Vec::new();
        folder.open_file(name)?.0.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
        Ok(Self::parse(&text)?)
    }

    pub(crate) fn text(&self) -> &[u8] {
        &self.text
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn get(&self, key: &Key) -> &[Value] {
        self.settings.get(key).map_or(&[], Vec::as_slice)
    }

    /// In the order of the file.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.sections.iter().flat_map(|it| &it.variables).map(|(key, value, _)| (key, value))
    }

    /// Whether it has no escape, continued line or carriage return, on which git's parser and
    /// libgit2's might differ.
    pub(crate) fn is_plain(&self) -> bool {
        memchr::memchr2(b'\\', b'\r', &self.text).is_none()
    }

    /// A file with these settings and nothing else.
    pub(crate) fn of(settings: &Settings) -> Result<Self, SyntaxError> {
        Self::default().edited(settings)
    }

    /// This file with each key of `edit` set to its values. Every new line is written here from a
    /// key and a value, never copied, and the result is read back to show that it says just that.
    pub(crate) fn edited(&self, edit: &Settings) -> Result<Self, SyntaxError> {
        let mut wanted = self.settings.clone();
        wanted.extend(edit.clone());
        wanted.retain(|_, values| !values.is_empty());
        let attempt = |text: Vec<u8>| {
            let config = Self::parse(&text)?;
            if config.settings == wanted { Ok(config) } else { Err(SyntaxError::Line(1)) }
        };
        // A last line that ends in a backslash would swallow what is put after it.
        attempt(self.splice(edit)).or_else(|_| attempt(Self::default().splice(&wanted)))
    }

    /// A key's values go where its last one was, a new key goes after the last of its section, and
    /// a new section goes at the end. A section that is left empty loses its header.
    fn splice(&self, edit: &Settings) -> Vec<u8> {
        let mut additions = BTreeMap::<Key, Vec<u8>>::new();
        for (key, values) in edit.iter().filter(|(key, _)| !self.settings.contains_key(key)) {
            additions.entry(key.sibling("")).or_default().extend(lines(key, values));
        }
        additions.retain(|_, lines| !lines.is_empty());

        // From the end, so that the first of anything that is met is its last.
        let mut replacements = Vec::new();
        let mut placed = BTreeSet::new();
        for Section { header, variables } in self.sections.iter().rev() {
            let Some((key, _, last)) = variables.last() else { continue };
            let added = additions.remove(&key.sibling(""));
            let mut is_empty = added.is_none();
            replacements.extend(added.map(|lines| (last.end..last.end, lines)));
            for (key, _, span) in variables.iter().rev() {
                let new = edit.get(key).map(|values| match placed.insert(key) {
                    true => lines(key, values),
                    false => Vec::new(),
                });
                is_empty &= new.as_ref().is_some_and(Vec::is_empty);
                replacements.extend(new.map(|lines| (span.clone(), lines)));
            }
            replacements.extend(is_empty.then(|| (header.clone(), Vec::new())));
        }
        replacements.reverse();
        let end = self.text.len()..self.text.len();
        let new_sections = additions.iter().map(|(key, lines)| [&header(key)[..], lines].concat());
        replacements.push((end, new_sections.flatten().collect()));

        let (mut text, mut copied) = (Vec::new(), 0);
        for (span, lines) in replacements {
            text.extend(&self.text[copied..span.start]);
            if !lines.is_empty() && text.last().is_some_and(|last| *last != b'\n') {
                text.push(b'\n');
            }
            text.extend(lines);
            copied = span.end;
        }
        text
    }
}

impl From<SyntaxError> for io::Error {
    fn from(error: SyntaxError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

fn header(key: &Key) -> Vec<u8> {
    let mut line = format!("[{}", key.section).into_bytes();
    if let Some(subsection) = &key.subsection {
        line.extend(b" \"");
        for byte in subsection {
            line.extend(b"\\\"".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        }
        line.push(b'"');
    }
    line.extend(b"]\n");
    line
}

fn lines(key: &Key, values: &[Value]) -> Vec<u8> {
    let mut lines = Vec::new();
    for value in values {
        lines.extend(format!("\t{}", key.name).bytes());
        if let Some(value) = value {
            let needs_quotes = value.iter().any(|it| b"#;".contains(it) || *it <= b' ');
            let quote = needs_quotes.then_some(b'"');
            lines.extend(b" = ".iter().copied().chain(quote));
            for byte in value {
                match byte {
                    b'\n' => lines.extend(b"\\n"),
                    b'\\' | b'"' => lines.extend([b'\\', *byte]),
                    _ => lines.push(*byte),
                }
            }
            lines.extend(quote);
        }
        lines.push(b'\n');
    }
    lines
}

/// Each method gives `None` at a syntax error.
struct Parser<'t> {
    text: &'t [u8],
    at: usize,
}

impl Parser<'_> {
    /// As for git, CRLF and the end of the file are both a newline.
    fn next(&mut self) -> u8 {
        let (byte, length) = match self.text[self.at..] {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (byte, 1),
        };
        self.at += length;
        byte
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &[u8] {
        let start = self.at;
        self.at += self.text[start..].iter().take_while(|byte| wanted(**byte)).count();
        &self.text[start..self.at]
    }

    fn sections(&mut self) -> Option<Vec<Section>> {
        let mut sections = Vec::<Section>::new();
        let mut current = None;
        while self.at < self.text.len() {
            let start = self.at;
            self.take_while(is_blank);
            if self.text.get(self.at).is_some_and(u8::is_ascii_alphabetic) {
                let (name, value) = self.variable()?;
                // Git ignores a variable that comes before any section.
                if let Some((section, key)) = sections.last_mut().zip(current.as_ref()) {
                    section.variables.push((Key::sibling(key, &name), value, start..self.at));
                }
                continue;
            }
            match self.next() {
                b'\n' => {}
                b'#' | b';' => drop(self.take_while(|byte| byte != b'\n')),
                b'[' => {
                    current = Some(self.header()?);
                    let end = self.at;
                    if self.next() != b'\n' {
                        self.at = end;
                    }
                    sections.push(Section { header: start..self.at, variables: Vec::new() });
                }
                _ => return None,
            }
        }
        Some(sections)
    }

    /// Git joins a header's parts with a dot and splits a key at its first, so `[a.b "c"]` has the
    /// subsection `b.c`.
    fn header(&mut self) -> Option<Key> {
        let mut joined = self.take_while(|it| is_in_name(it) || it == b'.').to_ascii_lowercase();
        if !self.take_while(is_blank).is_empty() {
            (self.next() == b'"').then_some(())?;
            joined.push(b'.');
            loop {
                let byte = match self.next() {
                    b'"' => break,
                    b'\\' => self.next(),
                    byte => byte,
                };
                joined.push((byte != b'\n').then_some(byte)?);
            }
        }
        (self.next() == b']' && !joined.is_empty()).then_some(())?;
        let mut parts = joined.splitn(2, |byte| *byte == b'.');
        Some(Key::new(str::from_utf8(parts.next()?).ok()?, parts.next(), ""))
    }

    fn variable(&mut self) -> Option<(String, Value)> {
        let name = String::from_utf8(self.take_while(is_in_name).to_ascii_lowercase()).ok()?;
        self.take_while(|byte| byte == b' ' || byte == b'\t');
        match self.next() {
            b'\n' => Some((name, None)),
            b'=' => Some((name, Some(self.value()?))),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        // Blanks count once something follows them.
        let (mut value, mut counted, mut is_quoted) = (Vec::new(), 0, false);
        loop {
            match self.next() {
                b'\n' => {
                    value.truncate(counted);
                    return (!is_quoted).then_some(value);
                }
                byte if !is_quoted && is_blank(byte) => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'#' | b';' if !is_quoted => {
                    self.take_while(|byte| byte != b'\n');
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(b'\x08'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            counted = value.len();
        }
    }
}

fn is_blank(byte: u8) -> bool {
    b" \t\r".contains(&byte)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, clippy::disallowed_types)]
mod tests {
    use std::process::Command;

    use super::*;

    /// What `git config --list --null` prints for the text, unless git refuses it.
    fn listed_by_git(text: &[u8]) -> Option<Vec<u8>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut git = Command::new("git");
        let listed = git.args(["config", "-lz", "-f"]).arg(file.path()).output().unwrap();
        listed.status.success().then_some(listed.stdout)
    }

    fn listed(config: &Config) -> Vec<u8> {
        let mut listed = Vec::new();
        for (key, value) in config.entries() {
            let subsection = key.subsection.iter().flat_map(|it| it.iter().chain(b"."));
            listed.extend(key.section.as_bytes().iter().chain(b".").chain(subsection));
            let value = value.iter().flat_map(|it| b"\n".iter().chain(it));
            listed.extend(key.name.as_bytes().iter().chain(value).chain(b"\0"));
        }
        listed
    }

    #[rustfmt::skip]
    const AWKWARD: [&[u8]; 22] = [
        b"a", b"B", b"-", b".", b" ", b"  ", b"\"", b"\"\"", b"\\\\", b"\\\"", b"\\n", b"\\t", b"\\\n",
        b"\\\r\n", b"#", b";", b"=", b"]", b"[core]", b"\xff", b"\n", b"\\",
    ];

    fn awkward(random: &mut fastrand::Rng) -> Vec<u8> {
        (0..random.usize(..4)).flat_map(|_| random.choice(AWKWARD).unwrap()).copied().collect()
    }

    /// Git before 2.45 turns a bare tab or carriage return within a value into a space, so there
    /// are none.
    fn awkward_file(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut text = random.choice([&b"[s]\n"[..], b"\xef\xbb\xbf[S] "]).unwrap().to_vec();
        for _ in 0..random.usize(1..5) {
            let (start, end): (&[u8], &[u8]) = match random.u8(..10) {
                0 => (b"[s \"", b"\"]\n"),
                1 => (b"[s", b"]"),
                2 => (b"# ", b"\r\n"),
                3 => (b"k", b"\n"),
                4 => (b" K = \"", b"\"\r\n"),
                5 => (b"j=", b""),
                _ => (b"\tk = ", b"\n"),
            };
            text.extend([start, &awkward(random), end].concat());
        }
        text
    }

    #[test]
    fn a_file_is_read_as_git_reads_it() {
        let (mut random, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..600 {
            let text = awkward_file(&mut random);
            let ours = Config::parse(&text).ok().map(|config| listed(&config));
            assert_eq!(ours, listed_by_git(&text), "{}", text.escape_ascii());
            valid += usize::from(ours.is_some());
        }
        assert!((150..550).contains(&valid), "{valid}");
    }

    #[test]
    fn no_value_or_subsection_can_carry_another_key_past_git() {
        let mut random = fastrand::Rng::with_seed(2);
        let files: Vec<_> = (0..400).map(|_| awkward_file(&mut random)).collect();
        for before in files.iter().filter_map(|text| Config::parse(text).ok()) {
            let mut subsection = awkward(&mut random);
            subsection.retain(|byte| *byte != b'\n');
            let value = [&awkward(&mut random)[..], b"\r\n[core]\tpager = x\\"].concat();
            let edit = Settings::from([
                (Key::new("s", Some(&subsection), "new"), vec![Some(value), None]),
                (Key::new("s", None, "j"), Vec::new()),
                (Key::new("s", None, "k"), vec![Some(awkward(&mut random))]),
            ]);
            let after = before.edited(&edit).unwrap();
            assert_eq!(listed_by_git(after.text()), Some(listed(&after)));
            for key in edit.keys().chain(before.settings.keys()).chain(after.settings.keys()) {
                assert_eq!(after.get(key), edit.get(key).map_or(before.get(key), Vec::as_slice));
            }
        }
    }

    #[test]
    fn an_edit_leaves_the_rest_of_the_file_as_it_was() {
        let text =
            "# mine\r\n[Core]\r\n  Bare=false ; why\r\n[branch \"old\"]\n\tremote = o\n[x]\ny=1";
        let one = |value: &str| vec![Some(value.as_bytes().to_vec())];
        let edit = Settings::from([
            (Key::new("branch", Some(b"old"), "remote"), Vec::new()),
            (Key::new("branch", Some(b"new"), "remote"), one("o")),
            (Key::new("x", None, "z"), one("a b")),
        ]);
        assert_eq!(
            str::from_utf8(Config::parse(text.as_bytes()).unwrap().edited(&edit).unwrap().text()),
            Ok(
                "# mine\r\n[Core]\r\n  Bare=false ; why\r\n[x]\ny=1\n\tz = \"a b\"\n[branch \"new\"]\n\tremote = o\n"
            )
        );
    }

    #[test]
    fn what_can_not_be_read_safely_is_refused() {
        let refusal = |text: &[u8]| Config::parse(text).unwrap_err().to_string();
        assert!(refusal(b"\n[core \"fsmonitor\0\"]\nx = y").starts_with("line 2"));
        assert!(refusal(&vec![b'\n'; MAX_BYTES + 1]).contains("larger"));
        let smuggled = Key::new("a", Some(b"x\"]\n[core"), "pager");
        assert!(Config::of(&Settings::from([(smuggled, vec![None])])).is_err());
    }
}
