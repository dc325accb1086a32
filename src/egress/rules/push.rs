//! The commands at the start of a git push (gitprotocol-pack(5)), which name all that it changes.
//! Push options and the pack follow them, and aren't read.

use super::decide::list;
use super::error::RuleRefusal::{self, UnreadablePush};
use crate::policy::request_rule::{Wildcard, is_ref_name};

/// Room for some 8,000 refs.
const MAX_COMMANDS: usize = 1 << 20;
const MAX_REF: usize = 1024;
/// A packet starts with its length, these digits included. Zero ends a list.
const DIGITS: usize = 4;
const FLUSH: &[u8] = b"0000";
/// What a packet of the smaller side band can carry.
const BAND_SIZE: usize = 995;

pub(in crate::egress) struct Update {
    pub(in crate::egress) name: String,
    deletes: bool,
}

#[derive(Default)]
pub(in crate::egress) struct Commands {
    pub(in crate::egress) updates: Vec<Update>,
    capabilities: String,
    /// How much of the body they take up, so far.
    pub(in crate::egress) length: usize,
}

impl Commands {
    /// Reads on in `body`, which is all that has arrived. Says whether the list has ended.
    pub(in crate::egress) fn read(&mut self, body: &[u8]) -> Result<bool, RuleRefusal> {
        while let Some(digits) = body.get(self.length..self.length + DIGITS) {
            let digit = |sum, it: &u8| Some(sum * 16 + char::from(*it).to_digit(16)? as usize);
            let length = digits.iter().try_fold(0, digit).filter(|it| *it == 0 || *it > DIGITS);
            let length = length.ok_or(UnreadablePush("it is not in git's packet format"))?;
            if length == 0 {
                self.length += DIGITS;
                return Ok(true);
            } else if self.length + length > MAX_COMMANDS {
                return Err(UnreadablePush("its list of refs is over 1 MiB; push fewer at once"));
            }
            let Some(line) = body.get(self.length + DIGITS..self.length + length) else { break };
            self.read_line(line)?;
            self.length += length;
        }
        Ok(false)
    }

    fn read_line(&mut self, line: &[u8]) -> Result<(), RuleRefusal> {
        let line = str::from_utf8(line).map_err(|_| UnreadablePush("a ref is not UTF-8"))?;
        let line = line.strip_suffix('\n').unwrap_or(line);
        let command = match line.split_once('\0') {
            Some((command, capabilities)) if self.updates.is_empty() => {
                capabilities.clone_into(&mut self.capabilities);
                command
            }
            _ => line,
        };
        // SHA-1 or SHA-256.
        let is_id =
            |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            [old, new, name] if is_id(old) && is_id(new) && old.len() == new.len() => {
                if !is_ref_name(name) || name.len() > MAX_REF {
                    return Err(UnreadablePush("a ref's name is not valid"));
                }
                let deletes = new.bytes().all(|it| it == b'0');
                self.updates.push(Update { name: name.to_owned(), deletes });
            }
            ["push-cert"] => return Err(UnreadablePush("it is signed; push without --signed")),
            _ => return Err(UnreadablePush("it has a line that is no command")),
        }
        Ok(())
    }

    /// One refused ref refuses all, since the origin gets the body as it is or not at all.
    pub(in crate::egress) fn check(
        &self,
        refs: &[&Wildcard],
        wants_report: bool,
    ) -> Result<(), RuleRefusal> {
        let fault = |update: &Update| match refs {
            _ if update.deletes => Some("no ref may be deleted".to_owned()),
            [] => Some("no ref may be pushed".to_owned()),
            _ if refs.iter().any(|it| it.matches(&update.name)) => None,
            _ => Some(format!("only {} may be pushed", list(refs.iter().copied()))),
        };
        let mut faults = self.updates.iter().filter_map(|it| Some((&it.name, fault(it)?)));
        let Some((name, cause)) = faults.next() else { return Ok(()) };
        let can_report = wants_report && self.has("report-status");
        let report = can_report.then(|| self.report(fault));
        Err(RuleRefusal::Push { reason: format!("{name}: {cause}"), report })
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.split(' ').any(|it| it.starts_with(capability))
    }

    /// A server's answer, which git prints as `! [remote rejected] main -> main (REASON)`.
    fn report(&self, fault: impl Fn(&Update) -> Option<String>) -> Vec<u8> {
        let mut report = packet(b"unpack ok\n");
        for update in &self.updates {
            let cause = fault(update).unwrap_or_else(|| "another ref was refused".to_owned());
            let line = format!("ng {} playground's network.rules: {cause}\n", update.name);
            report.extend(packet(line.as_bytes()));
        }
        report.extend(FLUSH);
        if !self.has("side-band") {
            return report;
        }
        let banded = report.chunks(BAND_SIZE).flat_map(|it| packet(&[&[1], it].concat()));
        banded.chain(FLUSH.iter().copied()).collect()
    }
}

fn packet(data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", data.len() + DIGITS).as_bytes(), data].concat()
}
