//! Reading `policy.toml`.

mod error;
mod identities;
mod rules;
mod settings;
mod tests;
mod tools;
mod value;

use std::collections::BTreeMap;

pub use error::PolicyError;
use error::{Mistake, closest};
use identities::Person;
pub(crate) use settings::{Mode, Preset, Review, Settings};
pub(crate) use tools::{ToolCard, ToolShape};
use value::{Table, Value};

use crate::rule::Rule;
use crate::workload::ClaimPatterns;

/// As much as a broker takes.
const FILE_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct File {
    pub settings: Settings,
    /// From the least specific pattern to the most, which is the order in which they override.
    pub agents: Vec<(String, Settings)>,
    /// The agent that each Kubernetes `NAMESPACE/NAME` is.
    pub service_accounts: BTreeMap<String, String>,
    /// The claims that make a token each agent.
    pub claims: Vec<(String, ClaimPatterns)>,
    pub people: BTreeMap<String, Person>,
    /// The person who has each e-mail address.
    pub emails: BTreeMap<String, String>,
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
            file.read_service_account(&pattern, account)?;
        }
        for claims in table.take("claims").map(Value::items).unwrap_or_default() {
            file.read_claims(&pattern, claims)?;
        }
        file.agents.push((pattern, Settings::read(&mut table)?));
        table.finish()?;
    }
    file.agents.sort_by_key(|(pattern, _)| (!pattern.contains(['*', '?']), pattern.len(), pattern.clone()));
    for (name, value) in top.entries("people")? {
        file.read_person(name, value)?;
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
