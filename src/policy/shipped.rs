//! The policies that are built into the program.

/// Each name, with its text.
pub(crate) const SHIPPED: [(&str, &str); 10] = [
    ("default", include_str!("../../policies/default.toml")),
    ("ask", include_str!("../../policies/ask.toml")),
    ("claude", include_str!("../../policies/claude.toml")),
    ("codex", include_str!("../../policies/codex.toml")),
    ("gemini", include_str!("../../policies/gemini.toml")),
    ("read-only", include_str!("../../policies/read-only.toml")),
    ("strict", include_str!("../../policies/strict.toml")),
    ("no-namespaces", include_str!("../../policies/no-namespaces.toml")),
    ("tenant", include_str!("../../policies/tenant.toml")),
    ("sandbox", include_str!("../../policies/sandbox.toml")),
];

pub(super) fn names() -> String {
    SHIPPED.map(|(name, _)| name).join(", ")
}
