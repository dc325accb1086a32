//! A record as it is read back: filtered, and shown to a person.

use std::fmt;
use std::time::SystemTime;

use serde_json::{Map, Value};

/// The chain's own fields, and those that lead the line.
const NOT_DETAILS: [&str; 6] = ["v", "seq", "time", "event", "prev", "hash"];

pub(crate) struct Record(Map<String, Value>);

impl Record {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok().map(Self)
    }

    pub(crate) fn time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.text("time")?).ok()
    }

    pub(crate) fn text(&self, field: &str) -> Option<&str> {
        self.0.get(field)?.as_str()
    }

    pub(crate) fn texts(&self, field: &str) -> impl Iterator<Item = &str> {
        self.0.get(field).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    pub(crate) fn number(&self, field: &str) -> Option<i64> {
        self.0.get(field)?.as_i64()
    }

    pub(crate) fn is_set(&self, field: &str) -> bool {
        self.0.get(field) == Some(&Value::Bool(true))
    }

    /// Names the tenant of a record from that tenant's own log, whatever the record claims.
    pub(crate) fn attribute_to(&mut self, tenant: &str) {
        self.0.insert("tenant".to_owned(), tenant.into());
    }

    /// Whether any detail, or any entry of a list, holds `needle`.
    pub(crate) fn mentions(&self, needle: &str) -> bool {
        let holds = |value: &Value| value.as_str().is_some_and(|text| text.contains(needle));
        self.details().any(|(_, value)| match value {
            Value::Array(list) => list.iter().any(holds),
            single => holds(single),
        })
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(&self.0).expect("a JSON value serialises")
    }

    fn details(&self) -> impl Iterator<Item = (&String, &Value)> {
        let fields = self.0.iter();
        fields.filter(|(name, value)| !NOT_DETAILS.contains(&name.as_str()) && !value.is_null())
    }
}

/// One line. What an agent typed can neither end it nor steer a terminal.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = |field| Escaped(self.0.get(field).unwrap_or(&Value::Null));
        write!(f, "{} #{} {}", lead("time"), lead("seq"), lead("event"))?;
        self.details()
            .try_for_each(|(name, value)| write!(f, " {}={}", name.escape_debug(), Escaped(value)))
    }
}

struct Escaped<'a>(&'a Value);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:".contains(c);
        match self.0 {
            Value::String(text) if !text.is_empty() && text.chars().all(is_plain) => {
                f.write_str(text)
            }
            Value::String(text) => write!(f, "{text:?}"),
            Value::Array(list) => {
                let shown: Vec<_> = list.iter().map(|value| Escaped(value).to_string()).collect();
                write!(f, "[{}]", shown.join(", "))
            }
            other => write!(f, "{}", other.to_string().escape_debug()),
        }
    }
}
