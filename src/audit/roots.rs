//! Which roots a record is about.

use std::collections::HashMap;

use super::Record;

/// Is shown every record, in order. A record names only the first of its server's roots, and one
/// from the first release none, so the others come from that server's `start`.
#[derive(Default)]
pub(crate) struct RootsByProcess(HashMap<u64, Vec<String>>);

impl RootsByProcess {
    pub(crate) fn of(&mut self, record: &Record) -> Vec<String> {
        let pid = record.number("pid").unwrap_or_default().cast_unsigned();
        if record.text("event") == Some("start") {
            self.0.insert(pid, record.texts("roots").map(str::to_owned).collect());
        }
        let started = self.0.get(&pid).cloned().unwrap_or_default();
        match record.text("root") {
            Some(root) if started.first().is_none_or(|first| first != root) => {
                vec![root.to_owned()]
            }
            _ => started,
        }
    }
}
