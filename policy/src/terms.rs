//! The terms on which a held request is put to people.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::file::{Review, Settings};
use crate::{Policy, Verdict, glob, preset};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);
const ALL_SCOPES: [Scope; 3] = [Scope::Once, Scope::Session, Scope::Always];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub voters: Vec<String>,
    pub quorum: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Once,
    Session,
    Always,
}

/// Ordered from the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unattended {
    Deny,
    Defer,
    Wait,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Escalation {
    pub after: Duration,
    pub approvers: Vec<String>,
    pub notify: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Terms {
    /// All must hold. Never empty.
    pub requirements: Vec<Requirement>,
    pub scopes: Vec<Scope>,
    pub unattended: Unattended,
    pub timeout: Duration,
    pub defer_timeout: Duration,
    pub claim_within: Option<Duration>,
    pub bypassable: bool,
    pub notify: Vec<String>,
    pub remind_every: Option<Duration>,
    pub escalation: Option<Escalation>,
    pub deny_for: Duration,
    /// How many denials in a session, within `deny_for`, stop its cards.
    pub breaker: u32,
    pub session_grant_for: Duration,
}

/// The settings that apply to one agent, the most specific first.
pub(crate) struct Layers<'a>(Vec<&'a Settings>);

impl<'a> Layers<'a> {
    pub fn get<T>(&self, read: impl Fn(&'a Settings) -> Option<T>) -> Option<T> {
        self.0.iter().copied().find_map(read)
    }

    /// A rule's own setting, or else the agent's.
    fn review<T>(&self, own: &'a Review, read: impl Fn(&'a Review) -> Option<T>) -> Option<T> {
        read(own).or_else(|| self.get(|settings| read(&settings.review)))
    }

    fn bypassable(&self, own: &'a Review) -> bool {
        self.review(own, |review| review.quorum).unwrap_or(1) == 1
            && self.review(own, |review| review.bypass).unwrap_or(true)
    }
}

impl Policy {
    pub(crate) fn layers(&self, agent: &str) -> Layers<'_> {
        let own = self.file.agents.iter().rev().filter(|(pattern, _)| glob::matches(pattern, agent));
        Layers(own.map(|(_, settings)| settings).chain([&self.file.settings]).collect())
    }

    /// The terms for a request that the rules so named hold. Where they differ, the strictest of each counts.
    pub fn terms(&self, agent: &str, rule_names: &[String]) -> Terms {
        let layers = self.layers(agent);
        let inherited = Review::default();
        let review_of = |name: &String| match self.rule_named(name) {
            Some(rule) if rule.asks() => &rule.review,
            _ => &inherited,
        };
        let mut reviews: Vec<&Review> = rule_names.iter().map(review_of).collect();
        if reviews.is_empty() {
            reviews.push(&inherited);
        }
        let each = || reviews.iter().copied();
        let shortest = |read: fn(&Review) -> Option<Duration>| each().filter_map(|own| layers.review(own, read)).min();
        let requirements: BTreeSet<Requirement> = each().map(|own| self.requirement(&layers, own)).collect();
        let offered = |scope: &Scope| {
            each().all(|own| layers.review(own, |review| review.scopes.as_ref()).is_none_or(|set| set.contains(scope)))
        };
        let scopes: Vec<Scope> = ALL_SCOPES.into_iter().filter(offered).collect();
        let notify: BTreeSet<&String> =
            each().filter_map(|own| layers.review(own, |review| review.notify.as_ref())).flatten().collect();
        let unattended = each().map(|own| layers.review(own, |review| review.unattended).unwrap_or(Unattended::Deny));
        // A deny rule or the floor holds a request only when it might apply, and no bypass settles that.
        let forbids = |name: &String| {
            name.starts_with("floor:") || self.rule_named(name).is_some_and(|rule| rule.verdict == Verdict::Deny)
        };
        let timeout = shortest(|review| review.timeout);
        Terms {
            requirements: requirements.into_iter().collect(),
            scopes: if scopes.is_empty() { vec![Scope::Once] } else { scopes },
            unattended: unattended.min().unwrap_or(Unattended::Deny),
            timeout: timeout.unwrap_or(15 * MINUTE),
            defer_timeout: timeout.unwrap_or(7 * DAY),
            claim_within: shortest(|review| review.claim_within),
            bypassable: each().all(|own| layers.bypassable(own)) && !rule_names.iter().any(forbids),
            notify: notify.into_iter().cloned().collect(),
            remind_every: shortest(|review| review.remind_every),
            escalation: self.escalation(&layers, &reviews),
            deny_for: layers.get(|settings| settings.deny_for).unwrap_or(10 * MINUTE),
            breaker: layers.get(|settings| settings.breaker).unwrap_or(3),
            session_grant_for: layers.get(|settings| settings.session_grant_for).unwrap_or(DAY),
        }
    }

    pub(crate) fn requirement<'a>(&self, layers: &Layers<'a>, own: &'a Review) -> Requirement {
        let admin = vec!["admin".to_owned()];
        let approvers = layers.review(own, |review| review.approvers.as_ref()).unwrap_or(&admin);
        Requirement {
            voters: self.voters(layers, own, approvers),
            quorum: layers.review(own, |review| review.quorum).unwrap_or(1),
        }
    }

    /// People added by escalation vote on the whole request, so every rule that holds it must name them.
    fn escalation<'a>(&self, layers: &Layers<'a>, reviews: &[&'a Review]) -> Option<Escalation> {
        let of = |own: &'a Review| layers.review(own, |review| review.escalation.as_ref());
        let first = reviews.iter().filter_map(|own| of(own)).min()?;
        let mut approvers = self.expand(&first.approvers);
        for own in reviews {
            let mut accepted = self.requirement(layers, own).voters;
            accepted.extend(of(own).map(|next| self.voters(layers, own, &next.approvers)).unwrap_or_default());
            approvers.retain(|person| accepted.contains(person));
        }
        Some(Escalation { after: first.after, approvers, notify: first.notify.clone() })
    }

    fn voters<'a>(&self, layers: &Layers<'a>, own: &'a Review, approvers: &[String]) -> Vec<String> {
        let mut voters = self.expand(approvers);
        if layers.review(own, |review| review.self_approval) == Some(false) {
            let owner = layers.get(|settings| settings.owner.as_ref());
            voters.retain(|voter| Some(voter) != owner);
        }
        voters
    }

    pub(crate) fn members<'a>(&'a self, group: &'a String) -> impl Iterator<Item = &'a String> {
        self.file.people.iter().filter(move |(_, person)| person.groups.contains(group)).map(|(name, _)| name)
    }

    fn expand(&self, names: &[String]) -> Vec<String> {
        let mut people = BTreeSet::new();
        for name in names {
            people.extend(self.members(name));
            if self.file.people.contains_key(name) || self.members(name).next().is_none() {
                people.insert(name);
            }
        }
        people.into_iter().cloned().collect()
    }

    /// Whether a rule of this name can still hold a request. Editing the patterns of an unnamed rule renames it.
    pub fn can_hold(&self, rule_name: &str) -> bool {
        preset::is_reserved(rule_name)
            || preset::built_in_rules().any(|rule| rule.name == rule_name && rule.verdict != Verdict::Allow)
            || self.rule_named(rule_name).is_some_and(|rule| rule.asks() || rule.verdict == Verdict::Deny)
    }

    /// Everyone who approves anything: by default, for some agent or rule, or after an escalation.
    pub fn all_approvers(&self) -> Vec<String> {
        let settings = self.file.agents.iter().map(|(_, settings)| settings).chain([&self.file.settings]);
        let reviews = settings.map(|settings| &settings.review).chain(self.rules.rules.iter().map(|rule| &rule.review));
        let named = reviews.flat_map(|review| {
            review.approvers.iter().flatten().chain(review.escalation.iter().flat_map(|later| &later.approvers))
        });
        let by_default = self.file.settings.review.approvers.is_none().then(|| "admin".to_owned());
        self.expand(&Vec::from_iter(named.cloned().chain(by_default).collect::<BTreeSet<_>>()))
    }

    pub fn person_for(&self, platform: &str, external_id: &str) -> Option<&str> {
        let owns = |accounts: &[(String, String)]| accounts.iter().any(|(on, id)| on == platform && id == external_id);
        self.file.people.iter().find(|(_, person)| owns(&person.accounts)).map(|(name, _)| name.as_str())
    }

    /// `account` is Kubernetes' `NAMESPACE/NAME`.
    pub fn agent_of_service_account(&self, account: &str) -> Option<&str> {
        self.file.service_accounts.get(account).map(String::as_str)
    }

    /// A person's accounts, as (platform, external id).
    pub fn accounts_of(&self, person: &str) -> Vec<(String, String)> {
        self.file.people.get(person).map(|person| person.accounts.clone()).unwrap_or_default()
    }

    /// Whether a person sees all that an agent does: as its owner, or among its `approvers` or `viewers`.
    pub fn oversees(&self, person: &str, agent: &str) -> bool {
        let layers = self.layers(agent);
        self.owner_of(agent) == Some(person)
            || self.approves(person, layers.get(|settings| settings.review.approvers.as_ref()))
            || layers.get(|settings| settings.viewers.as_ref()).is_some_and(|viewers| self.lists(viewers, person))
    }

    pub fn is_top_level_approver(&self, person: &str) -> bool {
        self.approves(person, self.file.settings.review.approvers.as_ref())
    }

    fn approves(&self, person: &str, approvers: Option<&Vec<String>>) -> bool {
        approvers.map_or(person == "admin", |approvers| self.lists(approvers, person))
    }

    fn lists(&self, names: &[String], person: &str) -> bool {
        self.expand(names).iter().any(|listed| listed == person)
    }

    /// The agents that sign in with a ServiceAccount.
    pub fn service_account_agents(&self) -> impl Iterator<Item = &String> {
        self.file.service_accounts.values()
    }

    /// The person who answers for an agent.
    pub fn owner_of(&self, agent: &str) -> Option<&str> {
        self.layers(agent).get(|settings| settings.owner.as_deref())
    }

    /// Whether an agent may have its card sent to `target`, a chat or `chat/thread`.
    pub fn permits_reply_to(&self, agent: &str, target: &str) -> bool {
        let layers = self.layers(agent);
        let chat = target.split_once('/').map_or(target, |(chat, _)| chat);
        let notify = layers.get(|settings| settings.review.notify.as_deref()).unwrap_or_default();
        let patterns = layers.get(|settings| settings.reply_to.as_deref()).unwrap_or_default();
        notify.iter().any(|known| known == chat || known == target)
            || patterns.iter().any(|pattern| glob::matches(pattern, chat) || glob::matches(pattern, target))
    }
}
