//! A validated policy.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::disk::Sought;
use crate::file::{File, Review, suggestion};
use crate::path::Origin;
use crate::people::Directory;
use crate::rule::{Fit, Rule, RuleSet};
use crate::{Action, Limits, Place, PolicyError, preset, tools};

/// The commented `policy.toml` that a new home starts with.
pub const STARTER: &str = include_str!("../data/starter.toml");

/// Cheap to clone.
#[derive(Clone)]
pub struct Policy {
    pub(crate) file: Arc<File>,
    pub(crate) rules: Arc<RuleSet>,
    pub(crate) sought: Arc<Sought>,
    pub(crate) text: Arc<str>,
    /// `None` without single sign-on.
    pub(crate) directory: Option<Arc<Directory>>,
    /// A person whose groups at the provider are left out.
    pub(crate) lapsed: Option<String>,
}

impl Policy {
    /// Reads a policy, and holds it to its rules' examples and its tests.
    pub fn parse(file_name: &str, text: &str) -> Result<Policy, PolicyError> {
        let text = text.trim_start_matches('\u{feff}');
        let mistake = |span, cause, help: &str| PolicyError::at(file_name, text, span, cause, help);
        let policy = Policy::restore(file_name, text)?;
        let file = &policy.file;
        let defaults: Vec<&str> = preset::built_in_rules().map(|rule| rule.name.as_str()).collect();
        let all_settings = file.agents.iter().map(|(_, settings)| settings).chain([&file.settings]);
        let disabled = all_settings.filter_map(|settings| settings.disable.as_ref()).flatten();
        if let Some((name, span)) = disabled.into_iter().find(|(name, _)| !defaults.contains(&name.as_str())) {
            return Err(mistake(
                span.clone(),
                format!("no default rule is named {name:?}"),
                &suggestion(name, &defaults),
            ));
        }
        for rule in &policy.rules.rules {
            if let Some((example, span)) = rule.examples.iter().find(|(example, _)| !illustrates(example, rule, file)) {
                let cause = format!("the example {example:?} does not match its rule");
                return Err(mistake(span.clone(), cause, "correct the pattern or the example"));
            }
        }
        for test in &file.tests {
            test.run(&policy).map_err(|(span, cause)| mistake(span, cause, "correct the rules or the test"))?;
        }
        Ok(policy)
    }

    /// For a policy that was put in force before. A later release may judge its examples and tests otherwise, which is
    /// no reason to be left without a policy.
    pub fn restore(file_name: &str, text: &str) -> Result<Policy, PolicyError> {
        let text = text.trim_start_matches('\u{feff}');
        let mut file = File::parse(file_name, text)?;
        let rules = RuleSet::new(std::mem::take(&mut file.rules));
        let sought = Sought::of(rules.rules.iter().chain(&preset::DEFAULT_RULES.rules));
        let (file, rules, sought) = (file.into(), rules.into(), sought.into());
        Ok(Policy { file, rules, sought, text: text.into(), directory: None, lapsed: None })
    }

    /// Whether any agent has the `confined` preset.
    pub fn confines(&self) -> bool {
        let mut all = self.file.agents.iter().map(|(_, settings)| settings).chain([&self.file.settings]);
        all.any(|settings| settings.preset == Some(crate::file::Preset::Confined))
    }

    pub fn test_count(&self) -> usize {
        self.file.tests.len()
    }

    /// How many rules the operator wrote.
    pub fn rule_count(&self) -> usize {
        self.rules.rules.len()
    }

    pub(crate) fn rule_named(&self, name: &str) -> Option<&Rule> {
        self.rules.named(name)
    }

    /// What is valid but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = BTreeSet::new();
        if self.text.trim().is_empty() {
            warnings.insert("the file is empty, so only the defaults hold".to_owned());
        }
        for name in self.file.people.keys().filter(|name| self.lacks_email(name)) {
            let why = "so their vote does not add to that of someone who signed on; set it, or write email = []";
            warnings.insert(format!("people.{name} has no `email`, {why}"));
        }
        let mut check = |section: String, agent: &str, review: &Review| {
            for name in review.approvers.iter().flatten().chain(review.escalation_approvers()) {
                if self.directory.is_none() && !self.is_person(name) && self.members(name).next().is_none() {
                    let guess = "taken as a person, or with single sign-on as the provider's group";
                    warnings.insert(format!("approver `{name}` is not under [people] or a group: {guess}"));
                }
            }
            let layers = self.layers(agent);
            let requirement = self.requirement(&layers, review);
            let (voters, quorum) = (requirement.voters.len(), requirement.quorum);
            if review.approvers.as_ref().is_some_and(Vec::is_empty) {
                warnings.insert(format!("{section}: approvers is empty, so nobody can approve"));
            } else if requirement.groups.is_empty()
                && voters < quorum as usize
                && (review.quorum.is_some() || review.self_approval.is_some())
            {
                warnings.insert(format!("{section}: the quorum of {quorum} cannot be met, as only {voters} may vote"));
            }
            if review.self_approval == Some(false) && !agent.is_empty() && self.owner_of(agent).is_none() {
                warnings.insert(format!("{section}: self_approval = false does nothing, as `{agent}` has no owner"));
            }
        };
        check("top level".to_owned(), "", &self.file.settings.review);
        for (pattern, settings) in &self.file.agents {
            check(format!("agents.\"{pattern}\""), pattern, &settings.review);
        }
        for rule in self.rules.rules.iter().filter(|rule| rule.asks()) {
            let agent = rule.agents.iter().flatten().next().map_or("", String::as_str);
            check(format!("rule \"{}\"", rule.name), agent, &rule.review);
        }
        warnings.into_iter().collect()
    }
}

/// Whether an example, taken as a command, a path, a target or a tool's name, matches one of the rule's patterns.
fn illustrates(example: &str, rule: &Rule, file: &File) -> bool {
    let place = Place { cwd: "/home/user/project".to_owned(), home: "/home/user".to_owned(), ..Place::default() };
    let origin = Origin::new(&place, "");
    let (method, url) = example.split_once(' ').unwrap_or(("GET", example));
    let readings = [
        ("shell", serde_json::json!({ "command": example })),
        ("read_file", serde_json::json!({ "path": example })),
        ("write_file", serde_json::json!({ "path": example })),
        ("send_message", serde_json::json!({ "target": example })),
        ("http", serde_json::json!({ "method": method, "url": url })),
        (example, serde_json::json!({})),
    ];
    readings.into_iter().any(|(tool, args)| {
        Action::new(tool, &args.to_string(), place.clone(), &Limits::default()).is_ok_and(|action| {
            let effects = tools::effects(&action, &origin, file.tools.get(tool));
            effects.iter().any(|effect| rule.best_fit(&effect.kind, tool, &origin) == Fit::Yes)
        })
    })
}

impl fmt::Debug for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Policy").field("rules", &self.rule_count()).finish_non_exhaustive()
    }
}
