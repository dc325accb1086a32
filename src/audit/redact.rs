//! Takes files' contents and the usual spellings of secrets out of a command line.
//!
//! What is taken out never includes an expansion or an operator outside quotes, so a command
//! can't pass for a secret.

use std::fmt::Write;

const MASK: &str = "[redacted]";

/// A name with one of these in it is given a secret.
const SECRET_NAMES: [&str; 10] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "cookie",
    "apikey",
    "_key",
    "-key",
];
/// Issuers begin their tokens with these.
const SECRET_PREFIXES: [&str; 12] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_live_",
    "xox",
    "npm_",
    "AKIA",
    "eyJ",
];
const SHORTEST_TOKEN: usize = 20;

/// Errs towards yes: a mention of a secret is enough.
pub(crate) fn may_hold_secret(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    SECRET_NAMES.iter().chain(&["authorization"]).any(|it| lower.contains(it))
        || redact(text) != text
}

pub(crate) fn redact(command: &str) -> String {
    let mut shown = String::new();
    let mut lines = command.split_inclusive('\n');
    while let Some(line) = lines.next() {
        mask_secrets(line, &mut shown);
        for delimiter in here_documents(line) {
            let body = lines.by_ref().take_while(|line| line.trim() != delimiter);
            let _ = writeln!(shown, "[{} lines]\n{delimiter}", body.count());
        }
    }
    shown
}

/// The delimiters of the here-documents that `line` opens.
fn here_documents(line: &str) -> impl Iterator<Item = &str> {
    // In arithmetic, `<<` is a shift.
    let line = line.split("((").next().unwrap_or(line);
    line.split("<<").skip(1).filter_map(|rest| {
        let rest = rest.strip_prefix('-').unwrap_or(rest).trim_start();
        let (delimiter, _) = split_name(rest.trim_start_matches(['\'', '"', '\\']));
        (!delimiter.is_empty()).then_some(delimiter)
    })
}

fn mask_secrets(mut rest: &str, shown: &mut String) {
    while let Some(start) = rest.find(is_name_character) {
        let (name, after) = split_name(&rest[start..]);
        shown.push_str(&rest[..start]);
        shown.push_str(if is_token(name) { MASK } else { name });
        rest = after;
        if let Some((gap, length)) = secret_after(name, after).filter(|(_, length)| *length > 0) {
            shown.push_str(&after[..gap]);
            shown.push_str(MASK);
            rest = &after[gap + length..];
        }
    }
    shown.push_str(rest);
}

/// Where in `after` the secret that `name` introduces begins, and its length.
fn secret_after(name: &str, after: &str) -> Option<(usize, usize)> {
    if let Some(address) = after.strip_prefix("://") {
        let end = address.find(|c| c == '/' || ends_word(c));
        return Some((3, address[..end.unwrap_or(address.len())].rfind('@')?));
    }
    let lower = name.to_ascii_lowercase();
    let is_secret = SECRET_NAMES.iter().any(|part| lower.contains(part));
    let takes_next_word =
        matches!(name, "Bearer" | "bearer" | "Basic") || (is_secret && name.starts_with("--"));
    // The name may be a quoted key, as in JSON.
    let value = match after.trim_start_matches(['"', '\'']).strip_prefix(['=', ':']) {
        Some(value) if is_secret && after.starts_with('=') => value,
        Some(value) if is_secret => value.trim_start_matches(' '),
        _ if takes_next_word => after.strip_prefix(' ')?,
        _ => return None,
    };
    let (value, end) = match value.split_at_checked(1) {
        Some(("'", quoted)) => (quoted, quoted.find(['\'', ';', '&', '|', '$', '`', '\n'])),
        Some(("\"", quoted)) => (quoted, quoted.find(['"', ';', '&', '|', '$', '`', '\n'])),
        _ => (value, value.find(ends_word)),
    };
    Some((after.len() - value.len(), end.unwrap_or(value.len())))
}

fn is_token(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN
        && SECRET_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_name_character(c)).unwrap_or(text.len()))
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "'\"`$;&|()<>".contains(c)
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn the_usual_spellings_of_a_secret_are_masked() {
        for (command, shown) in [
            ("API_TOKEN=abc make", "API_TOKEN=[redacted] make"),
            ("export DB_PASSWORD='a b'; ls", "export DB_PASSWORD='[redacted]'; ls"),
            ("tool --api-key abc -v", "tool --api-key [redacted] -v"),
            (
                "curl -H 'Authorization: Bearer abc' h",
                "curl -H 'Authorization: Bearer [redacted]' h",
            ),
            ("curl 'h/?access_token=abc&page=2'", "curl 'h/?access_token=[redacted]&page=2'"),
            (r#"curl -d '{"secret": "abc"}'"#, r#"curl -d '{"secret": "[redacted]"}'"#),
            ("git clone https://me:abc@h/r@1", "git clone https://[redacted]@h/r@1"),
            ("login ghp_0123456789abcdefghij", "login [redacted]"),
        ] {
            assert_eq!(redact(command), shown);
        }
    }

    #[test]
    fn a_here_document_is_counted_and_what_follows_is_kept() {
        let command = "cat >f <<-'END' && ls\none\ntwo\n\tEND\nrm g";
        assert_eq!(redact(command), "cat >f <<-'END' && ls\n[2 lines]\nEND\nrm g");
        assert_eq!(redact("cat <<END\nunclosed"), "cat <<END\n[1 lines]\nEND\n");
    }

    #[test]
    fn commands_are_never_taken_for_secrets() {
        for command in [
            "TOKEN=$(cat é) make",
            "TOKEN= rm x",
            "TOKEN=\"`rm x`\"",
            "grep token src/token.rs",
            "echo $((1<<n))\nrm x",
            "cat <<<word\nrm x",
        ] {
            assert_eq!(redact(command), command);
        }
    }
}
