//! The settings that stand at the top of the file, under `[agents.NAME]` and, in part, in a rule.

use std::time::Duration;

use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::value::{Table, Value};
use super::{Mistake, suggestion};
use crate::{Escalation, Scope, Unattended};

const ESCALATION_STEPS_MAX: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Manual,
    Observe,
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preset {
    Cautious,
    Coding,
    Confined,
}

/// How a held request is put to people. Unset values are inherited.
#[derive(Debug, Clone, Default)]
pub(crate) struct Review {
    pub approvers: Option<Vec<String>>,
    pub quorum: Option<u32>,
    pub self_approval: Option<bool>,
    pub scopes: Option<Vec<Scope>>,
    pub unattended: Option<Unattended>,
    pub timeout: Option<Duration>,
    pub claim_within: Option<Duration>,
    pub bypass: Option<bool>,
    pub notify: Option<Vec<String>>,
    pub remind_every: Option<Duration>,
    pub escalation: Option<Vec<Escalation>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub review: Review,
    pub preset: Option<Preset>,
    pub mode: Option<Mode>,
    pub owner: Option<String>,
    pub viewers: Option<Vec<String>>,
    pub self_bypass: Option<bool>,
    pub trust_read_only: Option<Vec<String>>,
    pub reply_to: Option<Vec<String>>,
    pub deny_for: Option<Duration>,
    pub breaker: Option<u32>,
    pub session_grant_for: Option<Duration>,
    pub workspaces: Option<Vec<String>>,
    pub timezone: Option<TimeZone>,
    pub disable: Option<Vec<(String, std::ops::Range<usize>)>>,
}

impl Review {
    pub(super) fn read(table: &mut Table) -> Result<Review, Mistake> {
        let unattended = [("deny", Unattended::Deny), ("defer", Unattended::Defer), ("wait", Unattended::Wait)];
        Ok(Review {
            approvers: table.get("approvers", Value::people)?,
            quorum: table.get("quorum", Value::count)?,
            self_approval: table.get("self_approval", Value::switch)?,
            scopes: table.get("scopes", scopes)?,
            unattended: table.get("unattended", |value| value.keyword(&unattended))?,
            timeout: table.get("timeout", Value::period)?,
            claim_within: table.get("claim_within", Value::period)?,
            bypass: table.get("bypass", Value::switch)?,
            notify: table.get("notify", |value| value.each(notify_target))?,
            remind_every: table.get("remind_every", Value::period)?,
            escalation: table.get("escalation", escalation)?,
        })
    }

    pub fn escalation_approvers(&self) -> impl Iterator<Item = &String> {
        self.escalation.iter().flatten().flat_map(|step| &step.approvers)
    }
}

impl Settings {
    pub(super) fn read(table: &mut Table) -> Result<Settings, Mistake> {
        let presets = [("cautious", Preset::Cautious), ("coding", Preset::Coding), ("confined", Preset::Confined)];
        Ok(Settings {
            preset: table.get("preset", |value| value.keyword(&presets))?,
            mode: table.get("mode", mode)?,
            review: Review::read(table)?,
            owner: table.get("owner", |value| value.person(&value.text()?))?,
            viewers: table.get("viewers", Value::people)?,
            self_bypass: table.get("self_bypass", Value::switch)?,
            trust_read_only: table.get("trust_read_only", Value::texts)?,
            reply_to: table.get("reply_to", Value::texts)?,
            deny_for: table.get("deny_for", Value::duration)?,
            breaker: table.get("breaker", Value::count)?,
            session_grant_for: table.get("session_grant_for", Value::period)?,
            workspaces: table.get("workspaces", |value| value.each(workspace))?,
            timezone: table.get("timezone", timezone)?,
            disable: table.get("disable", |value| value.each(|item| Ok((item.text()?.to_lowercase(), item.span()))))?,
        })
    }
}

fn mode(value: Value) -> Result<Mode, Mistake> {
    match value.as_bool() {
        Some(true) => Ok(Mode::Manual),
        Some(false) => Ok(Mode::Off),
        None => value.keyword(&[("manual", Mode::Manual), ("observe", Mode::Observe), ("off", Mode::Off)]),
    }
}

/// From the zones that are built in, so that every broker tells the same time.
fn timezone(value: Value) -> Result<TimeZone, Mistake> {
    let name = value.text()?;
    let zone = TimeZoneDatabase::bundled().get(&name).ok().filter(|zone| zone.iana_name().is_some());
    zone.ok_or_else(|| value.mistake(format!("{name:?} is not a time zone")).help(r#"write it like "Europe/Berlin""#))
}

fn workspace(value: Value) -> Result<String, Mistake> {
    let path = value.text()?;
    match path.starts_with('/') || path.starts_with("~/") {
        true if path.contains("**") || path.contains(['[', '{']) => Err(value
            .mistake("a workspace takes only the wildcards `*` and `?`")
            .help("list each folder, or use `*` for one name")),
        true => Ok(path),
        false => Err(value.mistake("a workspace is an absolute path").help("start it with / or ~/")),
    }
}

fn scopes(value: Value) -> Result<Vec<Scope>, Mistake> {
    let choices = [("once", Scope::Once), ("session", Scope::Session), ("always", Scope::Always)];
    let scopes = value.each(|item| item.keyword(&choices))?;
    match scopes.is_empty() {
        true => Err(value.mistake("with no scope, nobody could approve").help(r#"write scopes = ["once"]"#)),
        false => Ok(scopes),
    }
}

fn notify_target(value: Value) -> Result<String, Mistake> {
    let kinds = ["slack", "telegram", "feishu", "discord", "webhook", "person"];
    let text = value.text()?;
    if ["last-active", "desktop"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(text.to_lowercase());
    }
    let Some((kind, id)) = text.split_once(':').filter(|(_, id)| !id.trim().is_empty()) else {
        let help = r#"write it like "slack:C0OPS", "person:ana", "last-active" or "desktop""#;
        return Err(value.mistake(format!("{text:?} is not a place for cards")).help(help));
    };
    match kind.trim().to_lowercase().as_str() {
        "person" => Ok(format!("person:{}", value.person(id.trim())?)),
        kind if kinds.contains(&kind) => Ok(format!("{kind}:{}", id.trim())),
        kind => Err(value.mistake(format!("unknown kind of target `{kind}`")).help(suggestion(kind, &kinds))),
    }
}

fn escalation(value: Value) -> Result<Vec<Escalation>, Mistake> {
    let steps = value.each(escalation_step)?;
    if steps.len() > ESCALATION_STEPS_MAX {
        return Err(value.mistake(format!("an escalation has {ESCALATION_STEPS_MAX} steps at most")));
    }
    if !steps.is_sorted_by(|earlier, later| earlier.after < later.after) {
        let help = "`after` counts from when the request was made";
        return Err(value.mistake("each step of an escalation must come after the one before").help(help));
    }
    Ok(steps)
}

fn escalation_step(value: Value) -> Result<Escalation, Mistake> {
    let mut table = value.table()?;
    let after = table.get("after", Value::period)?;
    let approvers = table.get("approvers", Value::people)?.unwrap_or_default();
    let notify = table.get("notify", |value| value.each(notify_target))?.unwrap_or_default();
    table.finish()?;
    let after = after.ok_or_else(|| value.mistake("an escalation needs a wait").help(r#"add after = "10m""#))?;
    Ok(Escalation { after, approvers, groups: Vec::new(), notify })
}
