//! Gives a start its HOME.

use std::path::PathBuf;
use std::time::SystemTime;

use rustix::fs::{FlockOperation, flock};

use super::folders::{HomeError, Homes};
use super::record::{HomeEntry, HomeRecord, short};
use crate::policy::{Identity, Policy};
use crate::state::ambient::has_gone;
use crate::state::directory::key;
use crate::state::{State, StateFolder};

pub(crate) struct ChosenHome {
    /// Counts as in use while any process has this open.
    pub(crate) folder: StateFolder,
    /// For the user, if files were left in another HOME or come from runs that were granted more.
    pub(crate) notice: Option<String>,
}

/// Call it before [`State::for_roots`], whose folder is taken as a sign of an earlier start.
pub(crate) fn choose(
    state: &State,
    roots: &[PathBuf],
    policy: &Policy,
) -> Result<ChosenHome, HomeError> {
    let (homes, file) = (Homes::lock(state)?, format!("{}.json", key(roots, "")));
    let stored = homes.read(&file)?;
    let spelled = || roots.iter().map(|root| root.display().to_string()).collect();
    let mut record = stored.clone().unwrap_or_else(|| HomeRecord::new(spelled()));
    let (name, settings) = (policy.name().to_owned(), policy.identity().without_secrets());
    for home in &mut record.homes {
        home.policies.retain(|other| *other == name || !has_gone(other));
    }
    let last = record.homes.iter().find(|home| home.policies.contains(&name)).cloned();

    let id = match last.as_ref().filter(|last| last.settings == settings) {
        Some(unchanged) => unchanged.id.clone(),
        None => find(&homes, &record, last.as_ref(), roots, policy)?,
    };
    let is_narrowed = last
        .as_ref()
        .is_some_and(|last| last.id == id && last.settings.grants_more_than(&settings).is_some());
    let folder = homes.0.child(&id)?;
    // It fails only if a running session has locked its own HOME, which is then in use anyway.
    let _ = flock(&folder.dir, FlockOperation::NonBlockingLockShared);

    let playground = state.command();
    let carry = |from: &str| format!("{playground} home carry {} {}", short(from), short(&id));
    let notice = match &last {
        Some(last) if last.id != id && homes.holds_files(&last.id) => {
            let cause = match settings.grants_more_than(&last.settings) {
                Some(key) => format!("it may grant more than before, by {key}"),
                None => "it shared its last, or its settings now match another HOME's".to_owned(),
            };
            let carry = carry(&last.id);
            Some(format!("{name} has another HOME now: {cause}. To carry its last over: {carry}"))
        }
        Some(last) if is_narrowed => homes.holds_files(&id).then(|| {
            let hides = settings.hides_more_than(&last.settings);
            let copies = if hides { ", and any copy of what it now hides" } else { "" };
            format!(
                "{name} grants less than before. Its HOME is kept, with what the wider runs left \
                 there{copies}. To empty it, end the server and run: {playground} home remove {}",
                short(&id)
            )
        }),
        _ => {
            // With no roots it is a login, and another agent's is of no use.
            let fits =
                |it: &HomeEntry| !roots.is_empty() || it.settings.has_a_login_file_of(&settings);
            let is_left =
                |it: &&HomeEntry| it.policies.is_empty() && fits(it) && homes.holds_files(&it.id);
            let left = record.homes.iter().rfind(is_left).map(|left| carry(&left.id));
            let left = left.map(|carry| format!("To carry an earlier one over: {carry}"));
            let is_upgrade = stored.is_none() && state.has_served(roots);
            let unknown = (is_upgrade && !policy.sources().is_empty()).then(|| {
                let carry = carry("ID");
                format!("If {name} had one, find it with `home list`, and run: {carry}")
            });
            let advice = left.or(unknown).filter(|_| !homes.holds_files(&id));
            advice.map(|advice| format!("HOME is empty. {advice}"))
        }
    };

    // A full disk must not stop a start that the next can repeat without the record.
    let must_be_recorded = last.is_some_and(|last| last.id == id && last.settings != settings);
    record_start(&mut record, id, name, settings, is_narrowed);
    if stored.as_ref() != Some(&record)
        && let Err(error) = homes.write(&file, &record)
        && must_be_recorded
    {
        return Err(error.into());
    }
    Ok(ChosenHome { folder, notice })
}

/// Where the files of `shell.login_files` are kept: the HOME of no roots, which no session has. So
/// policies share it, keep it and lose it just as they do any other.
pub(crate) fn choose_for_logins(
    state: &State,
    policy: &Policy,
) -> Result<Option<ChosenHome>, HomeError> {
    if !policy.shell.enabled || policy.shell.login_files.is_empty() {
        return Ok(None);
    }
    let ChosenHome { folder, notice } = choose(state, &[], policy)?;
    let notice = notice.map(|it| format!("For its login, which all roots share: {it}"));
    Ok(Some(ChosenHome { folder, notice }))
}

/// The id of the HOME for a policy that is new to these roots, or that had other settings in `last`.
fn find(
    homes: &Homes,
    record: &HomeRecord,
    last: Option<&HomeEntry>,
    roots: &[PathBuf],
    policy: &Policy,
) -> Result<String, HomeError> {
    let settings = policy.identity().without_secrets();
    let mut same: Vec<_> = record.homes.iter().filter(|home| home.settings == settings).collect();
    same.retain(|home| home.narrowed_by.as_ref().is_none_or(|name| name == policy.name()));
    // The policy's own comes before one that it would share, and a newer before an older.
    same.sort_by_key(|home| home.narrowed_by.is_some());
    let is_wanted = |home: &&&HomeEntry| !home.policies.is_empty() || homes.holds_files(&home.id);
    if let Some(home) = same.iter().rfind(is_wanted) {
        return Ok(home.id.clone());
    }

    // A HOME that was carried to other roots keeps its id, so every record counts.
    let records = homes.records()?;
    let is_taken = |id: &str| records.iter().any(|(_, record)| record.position(id).is_some());
    // The first release kept no record, and named each folder so.
    let mut id = key(roots, &policy.identity().text());
    if !is_taken(&id) && homes.holds_files(&id) {
        return Ok(id);
    }
    // A HOME that another policy has too must stay with that one's settings.
    let kept = last.filter(|last| {
        last.policies.len() == 1 && settings.grants_more_than(&last.settings).is_none()
    });
    if let Some(home) = kept.or(same.pop()) {
        return Ok(home.id.clone());
    }
    while is_taken(&id) {
        id = key(roots, &id);
    }
    Ok(id)
}

fn record_start(
    record: &mut HomeRecord,
    id: String,
    policy: String,
    settings: Identity,
    is_narrowed: bool,
) {
    let mut used = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    used.truncate("2000-01-01".len());
    for other in record.homes.iter_mut().filter(|home| home.id != id) {
        other.policies.retain(|name| *name != policy);
    }
    match record.homes.iter_mut().find(|home| home.id == id) {
        Some(home) => {
            (home.settings, home.used) = (settings, used);
            if is_narrowed {
                home.narrowed_by = Some(policy.clone());
            }
            if !home.policies.contains(&policy) {
                home.policies.push(policy);
            }
        }
        None => record.homes.push(HomeEntry {
            id,
            policies: vec![policy],
            settings,
            used,
            narrowed_by: None,
        }),
    }
}
