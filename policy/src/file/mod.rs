//! Reading `policy.toml`.

mod error;
mod rules;
mod settings;
mod tests;
mod tools;
mod value;

use std::collections::BTreeMap;

pub use error::PolicyError;
use error::{Mistake, closest};
pub(crate) use settings::{Mode, Preset, Review, Settings};
pub(crate) use tools::{ToolCard, ToolShape};
use value::{Table, Value};

use crate::rule::Rule;

/// As much as a broker takes.
const FILE_BYTES_MAX: usize = 1 << 20;
const PLATFORMS: [&str; 4] = ["slack", "telegram", "feishu", "discord"];

#[derive(Debug, Default)]
pub(crate) struct Person {
    pub groups: Vec<String>,
    pub accounts: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct File {
    pub settings: Settings,
    /// From the least specific pattern to the most, which is the order in which they override.
    pub agents: Vec<(String, Settings)>,
    /// The agent that each Kubernetes `NAMESPACE/NAME` is.
    pub service_accounts: BTreeMap<String, String>,
    pub people: BTreeMap<String, Person>,
    pub tools: BTreeMap<String, ToolShape>,
    pub cards: BTreeMap<String, ToolCard>,
    pub rules: Vec<Rule>,
    pub tests: Vec<tests::Test>,
}

impl File {
    pub fn parse(file_name: &str, text: &str) -> Result<File, PolicyError> {
        read(text).map_err(|mistake| PolicyError::new(file_name, text, mistake))
    }
}

fn read(text: &str) -> Result<File, Mistake> {
    if text.len() > FILE_BYTES_MAX {
        return Err(Mistake::new(0..0, "the file is over the limit of 1 MiB"));
    }
    let document = toml::de::DeTable::parse(text).map_err(|error| Mistake::syntax(text, &error))?;
    let mut top = Table::new(document.get_ref())?;
    let mut file = File { settings: Settings::read(&mut top)?, ..File::default() };
    for (pattern, value) in top.entries("agents")? {
        let mut table = value.table()?;
        let pattern = value.name_pattern(pattern)?;
        for account in table.take("service_accounts").map(Value::items).unwrap_or_default() {
            read_service_account(account, &pattern, &mut file.service_accounts)?;
        }
        file.agents.push((pattern, Settings::read(&mut table)?));
        table.finish()?;
    }
    file.agents.sort_by_key(|(pattern, _)| (!pattern.contains(['*', '?']), pattern.len(), pattern.clone()));
    for (name, value) in top.entries("people")? {
        let person = read_person(value, &file.people)?;
        if file.people.insert(value.name(name)?, person).is_some() {
            return Err(value.mistake(format!("`{name}` is declared twice")));
        }
    }
    for (name, value) in top.entries("tools")? {
        let (shape, card) = tools::read(name, value)?;
        file.tools.extend(shape.map(|shape| (name.to_owned(), shape)));
        file.cards.insert(name.to_owned(), card);
    }
    if let Some(rules) = top.take("rule") {
        file.rules = rules::read(rules)?;
    }
    file.tests = top.get("test", tests::read)?.unwrap_or_default();
    top.finish()?;
    Ok(file)
}

fn read_service_account(value: Value, agent: &str, agents: &mut BTreeMap<String, String>) -> Result<(), Mistake> {
    let account = value.text()?.to_ascii_lowercase();
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if agent.contains(['*', '?']) {
        return Err(value.mistake("a ServiceAccount is one agent, not a pattern").help("give it a table of its own"));
    }
    if !account.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name)) {
        return Err(value.mistake("a ServiceAccount is NAMESPACE/NAME").help(r#"write it like "shop/deployer""#));
    }
    match agents.insert(account, agent.to_owned()).filter(|other| other != agent) {
        Some(other) => Err(value.mistake(format!("this ServiceAccount is also {other}'s")).help("give it one agent")),
        None => Ok(()),
    }
}

fn read_person(value: Value, others: &BTreeMap<String, Person>) -> Result<Person, Mistake> {
    let mut table = value.table()?;
    let mut person = Person { groups: table.get("groups", Value::names)?.unwrap_or_default(), accounts: Vec::new() };
    for platform in PLATFORMS {
        for id in table.take(platform).map(Value::items).unwrap_or_default() {
            let account = (platform.to_owned(), id.id()?);
            if let Some((other, _)) = others.iter().find(|(_, other)| other.accounts.contains(&account)) {
                return Err(id.mistake(format!("this {platform} account is also {other}'s")).help("give it one owner"));
            }
            person.accounts.push(account);
        }
    }
    table.finish()?;
    Ok(person)
}

impl PolicyError {
    pub(crate) fn at(file_name: &str, text: &str, span: std::ops::Range<usize>, cause: String, help: &str) -> Self {
        PolicyError::new(file_name, text, Mistake::new(span, cause).help(help))
    }
}

/// "did you mean", or else the whole choice.
pub(crate) fn suggestion(given: &str, known: &[&str]) -> String {
    match closest(given, known) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}
