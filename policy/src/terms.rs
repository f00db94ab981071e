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
    /// The sign-on provider's groups among the approvers. Whoever joins one may vote too.
    pub groups: Vec<String>,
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

/// One step of an escalation.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Escalation {
    pub after: Duration,
    pub approvers: Vec<String>,
    /// As in a [`Requirement`].
    pub groups: Vec<String>,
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
    pub escalation: Vec<Escalation>,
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
            groups: self.provider_groups(approvers),
            quorum: layers.review(own, |review| review.quorum).unwrap_or(1),
        }
    }

    /// People added by escalation vote on the whole request, so every rule that holds it must name them.
    fn escalation<'a>(&self, layers: &Layers<'a>, reviews: &[&'a Review]) -> Vec<Escalation> {
        let steps_of = |own: &'a Review| layers.review(own, |review| review.escalation.as_ref());
        let earliest = reviews.iter().filter_map(|own| steps_of(own)).filter(|steps| !steps.is_empty()).min();
        let step = |(index, step): (usize, &Escalation)| {
            let (mut approvers, mut groups) = (self.expand(&step.approvers), self.provider_groups(&step.approvers));
            for own in reviews {
                let so_far = steps_of(own).into_iter().flatten().take(index + 1);
                let added = Vec::from_iter(so_far.flat_map(|step| &step.approvers).cloned());
                let (first, later) = (self.requirement(layers, own), self.voters(layers, own, &added));
                approvers.retain(|person| first.voters.contains(person) || later.contains(person));
                groups.retain(|group| first.groups.contains(group) || added.contains(group));
            }
            Escalation { after: step.after, approvers, groups, notify: step.notify.clone() }
        };
        earliest.into_iter().flatten().enumerate().map(step).collect()
    }

    fn voters<'a>(&self, layers: &Layers<'a>, own: &'a Review, approvers: &[String]) -> Vec<String> {
        let mut voters = self.expand(approvers);
        if layers.review(own, |review| review.self_approval) == Some(false) {
            let owner = layers.get(|settings| settings.owner.as_deref());
            voters.retain(|voter| owner.is_none_or(|owner| !self.may_be_owner(voter, owner)));
        }
        voters
    }

    /// Whether a rule of this name can still hold a request. Editing the patterns of an unnamed rule renames it.
    pub fn can_hold(&self, rule_name: &str) -> bool {
        preset::is_reserved(rule_name)
            || preset::built_in_rules().any(|rule| rule.name == rule_name && rule.verdict != Verdict::Allow)
            || self.rule_named(rule_name).is_some_and(|rule| rule.asks() || rule.verdict == Verdict::Deny)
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
