//! What changed from one policy to the next, in lines for the audit trail.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use crate::{Policy, Shown};

const LINES_MAX: usize = 40;
const LINE_CHARS_MAX: usize = 200;
/// The trail holds no commands, paths or prose in the clear, so only these keys' values are stated.
const STATED: &str = "approvers bypass breaker claim_within deny_for disable groups mode owner preset quorum \
    remind_every scopes self_approval self_bypass service_accounts session_grant_for timeout unattended verdict viewers";

impl Policy {
    /// Such as `rule "deploy": quorum: 2 -> 1`. Empty if only comments or layout differ.
    pub fn changes_from(&self, old: &Policy) -> Vec<String> {
        let (old, new) = (old.sections(), self.sections());
        let mut lines = Vec::new();
        for section in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            match (old.get(section), new.get(section)) {
                (Some(old), Some(new)) => lines.extend(changed_keys(old, new).map(|it| format!("{section}: {it}"))),
                (None, Some(new)) => lines.push(format!("{section}: added{}", stated_keys(new))),
                _ => lines.push(format!("{section}: removed")),
            }
        }
        if lines.len() > LINES_MAX {
            let rest = lines.split_off(LINES_MAX);
            lines.push(format!("and {} more", rest.len()));
        }
        lines.iter().map(|line| shortened(&Shown::line(line).to_string())).collect()
    }

    fn sections(&self) -> BTreeMap<String, Table> {
        let table = |value: Value| value.try_into::<Table>().unwrap_or_default();
        let (mut sections, mut top) = (BTreeMap::new(), Table::new());
        for (key, value) in self.text.parse::<Table>().unwrap_or_default() {
            match (key.to_lowercase().as_str(), value) {
                (kind @ ("agents" | "people" | "tools"), Value::Table(all)) => {
                    sections.extend(all.into_iter().map(|(name, own)| (format!("{kind}.{name}"), table(own))));
                }
                ("rule", rules) => {
                    let written = rules.as_array().cloned().unwrap_or_else(|| vec![rules.clone()]);
                    let names = self.rules.rules.iter().map(|rule| format!("rule \"{}\"", rule.name));
                    sections.extend(names.zip(written.into_iter().map(table)));
                }
                (_, value) => drop(top.insert(key, value)),
            }
        }
        sections.insert("top level".into(), top);
        sections
    }
}

fn is_stated(key: &str) -> bool {
    STATED.split_whitespace().any(|stated| stated == key.to_lowercase().replace('-', "_"))
}

fn changed_keys<'t>(old: &'t Table, new: &'t Table) -> impl Iterator<Item = String> + 't {
    let show = |value: Option<&Value>| value.map_or("unset".into(), Value::to_string);
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter();
    keys.filter(|key| old.get(*key) != new.get(*key)).map(move |key| match is_stated(key) {
        true => format!("{key}: {} -> {}", show(old.get(key)), show(new.get(key))),
        false => format!("{key} changed"),
    })
}

fn stated_keys(table: &Table) -> String {
    table.iter().filter(|(key, _)| is_stated(key)).map(|(key, value)| format!(", {key} = {value}")).collect()
}

fn shortened(line: &str) -> String {
    match line.char_indices().nth(LINE_CHARS_MAX) {
        Some((end, _)) => format!("{}…", line.split_at(end).0),
        None => line.to_owned(),
    }
}
