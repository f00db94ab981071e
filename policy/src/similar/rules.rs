//! A grant for similar actions in words, and as a rule. An allow rule with `similar = true` covers what the grant would.

use std::collections::BTreeMap;

use super::{Offer, Part, Similar};
use crate::evaluate::Evaluator;
use crate::judge::Inputs;
use crate::reason::{Reason, Source};
use crate::rule::Fit;
use crate::{Shown, Verdict};

/// The list of reasons with the first such rule that names one of `parts`.
pub(super) fn allowing(inputs: &Inputs, evaluator: &mut Evaluator, parts: &[Part]) -> Option<usize> {
    let rules = &inputs.policy.rules;
    let named =
        parts.iter().filter(|part| part.elsewhere.is_empty()).flat_map(|part| rules.covering(part.key, &part.text));
    let position = named.copied().find(|position| evaluator.applies(*position) == Ok(true))?;
    let reason = Reason::of(rules.rules.get(position)?, Source::Rule, Fit::Yes);
    Some(evaluator.interner.single(Verdict::Allow, reason))
}

impl Similar {
    /// As `needs`, but the same in every repository.
    pub fn patterns(&self) -> Vec<Vec<String>> {
        self.parts.iter().map(|any| any.iter().map(Part::pattern).collect()).collect()
    }
}

impl Part {
    fn pattern(&self) -> String {
        format!("{} {} {}", self.key, self.text, self.elsewhere)
    }

    fn in_words(&self) -> String {
        let Part { key, text, elsewhere } = self;
        match *key {
            "run" if elsewhere.is_empty() => format!("`{text} …`"),
            "run" => format!("`{text} …` (run in {elsewhere})"),
            "write" if text == "./" => "writing files in the project".to_owned(),
            "write" if text.ends_with('/') => format!("writing files in {text}"),
            "write" => format!("writing {text}"),
            "send" if text.contains(' ') => text.replacen(' ', " to ", 1),
            "send" => format!("messages to {text}"),
            _ => format!("{text} with any arguments"),
        }
    }
}

impl Offer {
    /// Not yet masked.
    pub(crate) fn in_words(&self) -> String {
        let mut parts = Vec::from_iter(self.parts.iter().map(Part::in_words));
        let last = parts.pop().unwrap_or_default();
        let listed = if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) };
        let is_commands = self.parts.last().is_some_and(|part| part.key == "run" && part.elsewhere.is_empty());
        match self.scope.as_str() {
            "." => listed,
            scope if is_commands => format!("{listed} in {scope}"),
            scope => format!("{listed}, from {scope}"),
        }
    }

    /// What it covers, in the form of `Similar::patterns`.
    pub fn patterns(&self) -> Vec<String> {
        self.parts.iter().map(Part::pattern).collect()
    }

    /// The lines of a rule that say what it covers, or else why no rule can.
    pub fn rule_lines(&self) -> Result<String, &'static str> {
        let mut lists: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for Part { key, text, elsewhere } in &self.parts {
            if !elsewhere.is_empty() {
                return Err("it runs a program outside its own repository");
            } else if Shown::line(text).as_str() != text || text.contains(crate::shown::MASK) {
                return Err("it holds a secret or an invisible character");
            }
            lists.entry(key).or_default().push(text);
        }
        let lines = lists.into_iter().map(|(key, texts)| format!("{key} = {}\n", toml::Value::from(texts)));
        Ok(lines.chain(["similar = true\n".to_owned()]).collect())
    }
}
