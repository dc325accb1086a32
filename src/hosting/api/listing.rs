//! A key's sandboxes and snapshots, filtered and in pages.

use std::borrow::Cow;
use std::time::UNIX_EPOCH;

use url::form_urlencoded;

use super::error::invalid;
use super::settings::untagged;
use super::state::SandboxApi;
use super::views;
use crate::hosting::http::HttpRefusal;
use crate::hosting::tenants::database::{ApiKey, Sandbox, SandboxState, now_ms};

const PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// A page ends with the row that passes this.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listing {
    Sandboxes,
    /// The older route, which has no pages.
    Running,
    Snapshots,
}

#[derive(Default)]
struct Filter {
    metadata: Vec<(String, String)>,
    states: Vec<SandboxState>,
    template: Option<String>,
    started_after: Option<i64>,
    source: Option<String>,
    name: Option<String>,
}

impl SandboxApi {
    /// One page as JSON, and the token of the next if there is more.
    pub(super) fn list(
        &self,
        key: &ApiKey,
        listing: Listing,
        query: &str,
    ) -> Result<(String, Option<String>), HttpRefusal> {
        let (mut filter, mut limit, mut after, mut oldest_first) =
            (Filter::default(), PAGE, None, false);
        if listing == Listing::Running {
            (filter.states, limit) = (vec![SandboxState::Running], usize::MAX);
        }
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let bad = || invalid(format!("`{name:.80}` can't be {value:.80?}."));
            match &*name {
                "limit" => {
                    limit = value.parse().ok().filter(|it| *it > 0).ok_or_else(bad)?;
                    limit = limit.min(LARGEST_PAGE);
                }
                "nextToken" => after = Some(value.parse().map_err(|_| bad())?),
                "order" if ["asc", "desc"].contains(&&*value) => oldest_first = value == "asc",
                name => filter.add(name, &value).ok_or_else(bad)?,
            }
        }
        let (now, is_snapshots) = (now_ms(), listing == Listing::Snapshots);
        let view = if is_snapshots { views::snapshot } else { views::listed };
        let (mut page, mut rows, mut last, mut has_more) = (String::from("["), 0, None, false);
        self.store.page_through(key, is_snapshots, oldest_first, after, |sandbox| {
            if sandbox.exists_at(now) && filter.matches(&sandbox) {
                has_more = rows == limit || page.len() >= PAGE_BYTES;
                if !has_more {
                    page.push_str(if rows == 0 { "" } else { "," });
                    page.push_str(&view(&sandbox).to_string());
                    (rows, last) = (rows + 1, Some(sandbox.serial));
                }
            }
            !has_more
        })?;
        if has_more && limit == usize::MAX {
            return Err(invalid("The list is too long for this route. `/v2/sandboxes` has pages."));
        }
        Ok((page + "]", last.filter(|_| has_more).map(|it| it.to_string())))
    }
}

impl Filter {
    /// `None` for a filter that is unknown or malformed: to ignore it would list too much.
    fn add(&mut self, name: &str, value: &str) -> Option<()> {
        match name {
            // The SDKs escape each name and value, and then the pairs as a form.
            "metadata" => self.metadata.extend(
                form_urlencoded::parse(value.as_bytes())
                    .map(|(name, it)| (unescape(name), unescape(it))),
            ),
            "state" => {
                for state in value.split(',') {
                    let known = [SandboxState::Running, SandboxState::Paused];
                    self.states.push(known.into_iter().find(|it| it.as_str() == state)?);
                }
            }
            "template" => self.template = Some(untagged(value).to_owned()),
            "startedAfter" => self.started_after = Some(parse_time(value)?),
            "sandboxID" => self.source = Some(value.to_owned()),
            "name" => self.name = Some(untagged(value).to_owned()),
            _ => return None,
        }
        Some(())
    }

    fn matches(&self, sandbox: &Sandbox) -> bool {
        let (metadata, source) = (&sandbox.settings.metadata, sandbox.source.as_ref());
        let is_named =
            |name: &String| sandbox.alias.as_ref() == Some(name) || sandbox.id().as_str() == name;
        self.metadata.iter().all(|(name, value)| metadata.get(name) == Some(value))
            && (self.states.is_empty() || self.states.contains(&sandbox.state))
            && self.template.as_ref().is_none_or(|it| *it == sandbox.template)
            && self.started_after.is_none_or(|it| sandbox.started >= it)
            && self.source.as_ref().is_none_or(|id| source.is_some_and(|it| it.as_str() == id))
            && self.name.as_ref().is_none_or(is_named)
    }
}

/// Undoes `%XX` alone.
fn unescape(text: Cow<str>) -> String {
    let shielded = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(shielded.as_bytes()).map(|(name, _)| name).collect()
}

/// RFC 3339, with any offset, as milliseconds since the Unix epoch.
fn parse_time(text: &str) -> Option<i64> {
    let (local, offset_minutes) = match text.strip_suffix('Z') {
        Some(local) => (local, 0),
        None => {
            let (local, offset) = text.split_at_checked(text.len().checked_sub(6)?)?;
            let (sign, offset) = offset.split_at_checked(1)?;
            let (hours, minutes) = offset.split_once(':')?;
            let sign = [("+", 1), ("-", -1)].into_iter().find(|(it, _)| *it == sign)?.1;
            let part = |digits: &str| digits.parse::<u8>().ok().map(i64::from);
            (local, sign * (part(hours)? * 60 + part(minutes)?))
        }
    };
    let since_epoch = humantime::parse_rfc3339_weak(local).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(i64::try_from(since_epoch.as_millis()).ok()? - offset_minutes * 60_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_have_any_offset() {
        for same in [
            "1970-01-02T00:00:00.5Z",
            "1970-01-02T05:30:00.500+05:30",
            "1970-01-01T23:00:00.5-01:00",
        ] {
            assert_eq!(parse_time(same), Some(86_400_500), "{same}");
        }
        for bad in ["", "Z", "yesterday", "1970-01-02T00:00:00", "1970-01-02T00:00:00é1:00", "ééé"]
        {
            assert_eq!(parse_time(bad), None, "{bad}");
        }
    }
}
