//! Tells a misspelt argument from an extra one.
//!
//! Ignoring `dry_run` would make a real edit of what was meant as a trial. Yet some clients add
//! arguments of their own to every call, so those that resemble none of the tool's must pass.

use rmcp::model::JsonObject;
use serde_json::Value;

/// Anything longer resembles no argument, and isn't compared.
const LONGEST_NAME: usize = 64;
/// `timeout_seconds` stands for `timeout_ms`. Spelt as [`words`] gives them.
const UNITS: [&str; 6] = ["m", "milli", "millisecond", "", "sec", "second"];

#[derive(Debug, thiserror::Error)]
pub(super) enum Misspelling {
    #[error("there is no argument {given:?}, so nothing was done. Use `{meant}`")]
    Resembles { given: String, meant: String },
    #[error("this tool has no dry run, so nothing was done. Leave out {0:?} to do it for real")]
    NoDryRun(String),
}

/// Closest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// But for case, separators, plurals and units: `dry_run` and `dryRun`, `path` and `paths`.
    SameWords,
    /// `recursve` and `recursive`.
    Typo,
    /// `exclude` and `excludePatterns`, `run_in_background` and `background`, `job_id` and `job`.
    SomeWords,
}

/// Looks at the names in `value` wherever `schema` lists properties, at any depth.
pub(super) fn check(value: &Value, schema: &JsonObject) -> Result<(), Misspelling> {
    let part = |keyword| schema.get(keyword).and_then(Value::as_object);
    match (value, part("items"), part("properties")) {
        (Value::Array(items), Some(schema), _) => items.iter().try_for_each(|it| check(it, schema)),
        (Value::Object(members), _, Some(known)) => members.iter().try_for_each(|(name, value)| {
            match known.get(name).and_then(Value::as_object) {
                Some(schema) => check(value, schema),
                None => check_unknown(name, value, members, known),
            }
        }),
        _ => Ok(()),
    }
}

fn check_unknown(
    name: &str,
    value: &Value,
    members: &JsonObject,
    known: &JsonObject,
) -> Result<(), Misspelling> {
    if name.len() > LONGEST_NAME {
        return Ok(());
    }
    let given = words(name);
    let alike = known.keys().filter_map(|it| Some((likeness(&given, &words(it))?, it)));
    // One letter also turns a word into another, so a typo must have the argument's type too.
    let alike =
        alike.filter(|(how, it)| *how != Likeness::Typo || known[*it]["type"] == json_type(value));
    let Some((_, meant)) = alike.min() else {
        // Another tool has this one, so a model may well expect it here.
        let wants_a_trial = given.concat() == "dryrun" && *value != false;
        return if wants_a_trial { Err(Misspelling::NoDryRun(name.to_owned())) } else { Ok(()) };
    };
    // Beside the real argument, as `context` is beside `content`, only a contradiction matters.
    let is_respelling = name.replace(['_', '-'], "").eq_ignore_ascii_case(&meant.replace('_', ""));
    let contradicts = |real| is_respelling && real != value;
    if members.get(meant).is_none_or(contradicts) {
        return Err(Misspelling::Resembles { given: name.to_owned(), meant: meant.clone() });
    }
    Ok(())
}

fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn likeness(given: &[String], known: &[String]) -> Option<Likeness> {
    let (joined_given, joined_known) = (given.concat(), known.concat());
    let typos = if joined_known.len() < 8 { 1 } else { 2 };
    // With more words after it, as in `wait_for_previous`, a name is about something else.
    let is_extended =
        given.ends_with(known) || given.split_last().is_some_and(|(_, it)| it == known);
    if given.is_empty() {
        None
    } else if joined_given == joined_known {
        Some(Likeness::SameWords)
    } else if strsim::osa_distance(&joined_given, &joined_known) <= typos {
        Some(Likeness::Typo)
    } else {
        (known.starts_with(given) || is_extended).then_some(Likeness::SomeWords)
    }
}

/// In lower case, each without a final `s`, and with no units.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower_case = false;
    for letter in name.chars() {
        if after_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
        after_lower_case = letter.is_lowercase();
    }
    let all = spaced.split(|it: char| !it.is_alphanumeric());
    let singular = all.map(|word| word.strip_suffix('s').unwrap_or(word));
    singular.filter(|word| !UNITS.contains(word)).map(str::to_owned).collect()
}
