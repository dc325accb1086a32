//! The tenants' part of `playground clean`.

use serde_json::{Value, json};

use super::operator::Operator;
use crate::cli::Common;
use crate::hosting::sandboxes::clean_sandboxes;

/// Gives what was found as JSON and as lines, and then what failed.
pub(in crate::cli) fn clean_tenants(
    common: &Common,
) -> anyhow::Result<(Value, Vec<String>, Vec<String>)> {
    let tenants = Operator::open(common)?.tenants;
    let mut cleaned = tenants.clean()?;
    let (sandboxes, failed) = clean_sandboxes(&tenants)?;
    cleaned.failed.extend(failed);
    let mut lines = Vec::new();
    lines.extend(cleaned.destroyed.iter().map(|name| format!("Finished destroying {name}.")));
    lines.extend(cleaned.tidied.iter().map(|name| format!("Tidied up after {name}'s processes.")));
    lines.extend(cleaned.unlisted.iter().map(|name| {
        format!(
            "Kept the files of {name}, which has no token: `playground user create {name}` takes \
             them over, and `playground user destroy {name}` deletes them."
        )
    }));
    if cleaned.expired > 0 {
        lines.push(format!("Expired tokens and invites deleted: {}.", cleaned.expired));
    }
    if !sandboxes.is_empty() {
        lines.push(format!("Expired or abandoned sandboxes destroyed: {}.", sandboxes.len()));
    }
    let mut report = json!(cleaned);
    report["sandboxes"] = json!(sandboxes);
    Ok((report, lines, cleaned.failed))
}
