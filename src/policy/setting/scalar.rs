//! Values that are one word or number.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Item, Written};
use crate::policy::pattern::Pattern;
use crate::policy::{Isolation, PolicyError, Problem};

/// From the largest, the binary units first.
const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("kB", 1_000),
    ("B", 1),
];

/// Upper bounds, so that users of a setting can add and multiply without overflow.
const MOST_BYTES: f64 = (1_u64 << 50) as f64;
const MOST_COUNT: i64 = 1 << 22;
const MOST_TIME: Duration = Duration::from_hours(24 * 366 * 10);

impl Item for bool {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        let flag = written.value.get_ref().as_bool();
        flag.ok_or_else(|| written.invalid("true or false, without quotes"))
    }

    fn show(&self) -> Value {
        json!(self)
    }

    fn schema() -> Value {
        json!({ "type": "boolean" })
    }
}

/// A size in bytes.
impl Item for u64 {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "a size from \"1B\" to \"1024TiB\", such as \"512MiB\" or \"1.5GB\"";
        let bytes = match written.integer() {
            Some(bytes) => Some(bytes as f64),
            None => parse_size(written.text(EXPECTED)?),
        };
        let bytes = bytes.filter(|bytes| (1.0..=MOST_BYTES).contains(bytes));
        Ok(bytes.ok_or_else(|| written.invalid(EXPECTED))?.round() as u64)
    }

    fn show(&self) -> Value {
        let exact = UNITS.iter().filter(|(_, size)| self.is_multiple_of(*size));
        let (unit, size) = exact.max_by_key(|(_, size)| size).unwrap_or(&("B", 1));
        json!(format!("{}{unit}", self / size))
    }

    fn schema() -> Value {
        json!({
            "type": ["string", "integer"],
            "pattern": "^[0-9.]+ *([KkMmGgTt][Ii]?)?[Bb]$",
            "minimum": 1,
        })
    }
}

pub(crate) fn parse_size(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (_, size) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()))?;
    Some(number.parse::<f64>().ok()? * *size as f64)
}

/// A count.
impl Item for usize {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        let count = written.integer().filter(|n| (1..=MOST_COUNT).contains(n));
        Ok(count.ok_or_else(|| written.invalid("a whole number from 1 to 4194304"))? as usize)
    }

    fn show(&self) -> Value {
        json!(self)
    }

    fn schema() -> Value {
        json!({ "type": "integer", "minimum": 1, "maximum": MOST_COUNT })
    }
}

/// A port.
impl Item for u16 {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        let port = written.integer().and_then(|port| port.try_into().ok());
        port.filter(|port| *port != 0)
            .ok_or_else(|| written.invalid("a list of ports from 1 to 65535"))
    }

    fn show(&self) -> Value {
        json!(self)
    }

    fn schema() -> Value {
        json!({ "type": "integer", "minimum": 1, "maximum": u16::MAX })
    }
}

/// A number of cores.
impl Item for f64 {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        let cores = match written.value.get_ref().as_float() {
            Some(float) => float.as_str().parse().ok(),
            None => written.integer().map(|cores| cores as f64),
        };
        cores
            .filter(|cores| (0.01..=65536.0).contains(cores))
            .ok_or_else(|| written.invalid("a number of cores from 0.01 to 65536"))
    }

    fn show(&self) -> Value {
        json!(self)
    }

    fn schema() -> Value {
        json!({ "type": "number", "minimum": 0.01, "maximum": 65536 })
    }
}

impl Item for Duration {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "a time above zero and up to ten years, such as \"90s\" or \"1h\"";
        let time = humantime::parse_duration(written.text(EXPECTED)?).ok();
        time.filter(|time| !time.is_zero() && *time <= MOST_TIME)
            .ok_or_else(|| written.invalid(EXPECTED))
    }

    fn show(&self) -> Value {
        json!(humantime::format_duration(*self).to_string())
    }

    fn schema() -> Value {
        json!({ "type": "string", "examples": ["90s", "1h"] })
    }
}

impl Item for Isolation {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "\"full\" or \"landlock\"";
        match written.text(EXPECTED)? {
            "full" => Ok(Self::Full),
            "landlock" => Ok(Self::Landlock),
            _ => Err(written.invalid(EXPECTED)),
        }
    }

    fn show(&self) -> Value {
        json!(self.as_str())
    }

    fn schema() -> Value {
        json!({ "enum": ["full", "landlock"] })
    }
}

/// The name of an environment variable.
impl Item for String {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "given variables' names: letters, digits and `_`, with no wildcard";
        let name = Some(written.text(EXPECTED)?).filter(|name| is_variable_name(name));
        Ok(name.ok_or_else(|| written.invalid(EXPECTED))?.to_owned())
    }

    fn show(&self) -> Value {
        json!(self)
    }

    fn schema() -> Value {
        json!({ "type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$" })
    }
}

pub(super) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A host path, made absolute. `$NAME` is never expanded.
impl Item for PathBuf {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        const EXPECTED: &str = "given a path in quotes";
        let path = Path::new(written.text(EXPECTED)?);
        let (base, rest, missing) = match path.strip_prefix("~") {
            Ok(rest) => (written.home, rest, "a home directory"),
            Err(_) if path.as_os_str().is_empty() => return Err(written.invalid(EXPECTED)),
            Err(_) if path.is_absolute() => return Ok(path.components().collect()),
            Err(_) => {
                let folder = written.source.file.as_ref().and_then(|file| file.canonical.parent());
                (folder, path, "a policy file to be relative to")
            }
        };
        let key = written.key;
        let base = base.ok_or_else(|| written.error(Problem::Unanchored { key, missing }))?;
        Ok(base.join(rest).components().collect())
    }

    fn show(&self) -> Value {
        json!(self.to_string_lossy())
    }

    fn schema() -> Value {
        json!({ "type": "string", "minLength": 1 })
    }
}

impl Item for Pattern {
    fn read(written: Written<'_>) -> Result<Self, PolicyError> {
        let text = written.text("a list of patterns in quotes")?;
        Self::parse(text, written.location()).map_err(|cause| {
            let pattern = text.chars().take(200).collect();
            written.error(Problem::Pattern { pattern, cause })
        })
    }

    fn show(&self) -> Value {
        json!(*self.text)
    }

    fn schema() -> Value {
        json!({ "type": "string", "pattern": "^[^!#]" })
    }
}
