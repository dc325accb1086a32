//! What the gateway and the provider both ask of a message before they take it in.
#![forbid(unsafe_code)]

const MAX_VALUES: usize = 100_000;
/// Parsed, a JSON value takes about this much however short its text, so bytes alone bound too little.
const BYTES_PER_VALUE: usize = 72;

#[derive(Debug, thiserror::Error)]
#[error("The message has over {MAX_VALUES} JSON values. Nothing was done.")]
pub(crate) struct TooManyValues;

/// About how many bytes `json` will take once it is parsed.
///
/// Counts without parsing: each value but the first follows a comma or a bracket.
pub(crate) fn parsed_size(json: &[u8]) -> Result<usize, TooManyValues> {
    let (mut rest, mut values) = (json, 0);
    while let Some((byte, after)) = rest.split_first() {
        rest = if *byte == b'"' { after_string(after) } else { after };
        values += usize::from(matches!(byte, b',' | b'[' | b'{'));
        if values > MAX_VALUES {
            return Err(TooManyValues);
        }
    }
    Ok(json.len() + values * BYTES_PER_VALUE)
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

/// Whether a request is taken even from a client at its limit: it needs these to learn that the
/// server is alive, and to end the work that fills the limit.
pub(crate) fn is_urgent(method: &str, tool: Option<&str>) -> bool {
    matches!((method, tool), ("ping", _) | ("tools/call", Some("kill_job" | "destroy_session")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_outside_strings_only() {
        for (json, values) in
            [("7", 0), ("[0,0]", 2), (r#"["\",[{"]"#, 1), (r#"["\\",{"a":1}]"#, 3), ("[\",\\", 1)]
        {
            let size = parsed_size(json.as_bytes()).unwrap();
            assert_eq!(size, json.len() + values * BYTES_PER_VALUE, "{json}");
        }
        let zeros = |count| serde_json::to_vec(&vec![0; count]).unwrap();
        assert!(parsed_size(&zeros(MAX_VALUES)).is_ok());
        assert!(parsed_size(&zeros(MAX_VALUES + 1)).is_err());
    }
}
