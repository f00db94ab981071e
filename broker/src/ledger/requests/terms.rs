use std::collections::BTreeSet;

use countersign_proto::v1::{Decision, Scope};
use serde::{Deserialize, Serialize};

use crate::ledger::{LogTime, Millis, Vote, WallTime};

/// What policy demands of a held request, as of the generation that a command was judged under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub requirements: Vec<Requirement>,
    pub scopes: Vec<Scope>,
    /// The first step.
    pub escalation: Option<Escalation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_escalations: Vec<Escalation>,
    pub targets: Vec<String>,
    pub remind_every: Option<Millis>,
    pub claim_within: Millis,
    pub deny_for: Millis,
    pub session_grant_for: Millis,
    /// Replaces `claim_within` for a request that is asked ahead of its slot.
    pub claim_by: Option<WallTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub voters: Vec<String>,
    /// The sign-on provider's groups among the approvers. Whoever joins one may vote too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    pub quorum: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Escalation {
    pub after: Millis,
    pub voters: Vec<String>,
    /// As in a [`Requirement`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    pub targets: Vec<String>,
}

impl Requirement {
    pub fn new(voters: Vec<String>, quorum: u32) -> Self {
        Self { voters, groups: Vec::new(), quorum }
    }

    /// Whether the votes that meet this one always meet `other`.
    fn implies(&self, other: &Self) -> bool {
        self.quorum >= other.quorum
            && self.voters.iter().all(|voter| other.voters.contains(voter))
            && self.groups.iter().all(|group| other.groups.contains(group))
    }
}

/// Where a function takes `steps`, that is how many steps of the escalation have come.
impl Terms {
    pub fn escalations(&self) -> impl Iterator<Item = &Escalation> + Clone {
        self.escalation.iter().chain(&self.later_escalations)
    }

    pub fn with_escalations(self, steps: impl IntoIterator<Item = Escalation>) -> Self {
        let mut steps = steps.into_iter();
        Self { escalation: steps.next(), later_escalations: steps.collect(), ..self }
    }

    /// How many steps have come at `now`, for a request that was made at `created`.
    pub fn steps_at(&self, created: LogTime, now: LogTime) -> usize {
        self.escalations().take_while(|step| created + step.after <= now).count()
    }

    /// Everyone who could ever vote. A name can repeat.
    pub fn voters(&self) -> impl Iterator<Item = &String> {
        let listed = self.requirements.iter().flat_map(|requirement| &requirement.voters);
        listed.chain(self.escalations().flat_map(|step| &step.voters))
    }

    pub fn groups(&self) -> impl Iterator<Item = &String> {
        let listed = self.requirements.iter().flat_map(|requirement| &requirement.groups);
        listed.chain(self.escalations().flat_map(|step| &step.groups))
    }

    /// These terms with each voter under their present name, and with the present members of their groups.
    pub fn with_people(mut self, name_of: impl Fn(&str) -> String, members: impl Fn(&str) -> Vec<String>) -> Self {
        let requirements = self.requirements.iter_mut().map(|each| (&each.groups, &mut each.voters));
        let steps = self.escalation.iter_mut().chain(&mut self.later_escalations);
        for (groups, voters) in requirements.chain(steps.map(|step| (&step.groups, &mut step.voters))) {
            voters.iter_mut().for_each(|voter| *voter = name_of(voter));
            voters.extend(groups.iter().flat_map(|group| members(group)));
            voters.sort();
            voters.dedup();
        }
        self
    }

    pub fn admits(&self, person: &str, steps: usize) -> bool {
        self.requirements.iter().any(|requirement| self.counts(requirement, person, steps))
    }

    /// `votes` holds one vote a person.
    pub fn are_met_by(&self, votes: &[Vote]) -> bool {
        let approvals = votes.iter().filter(|vote| vote.decision == Decision::Approve);
        self.are_met(approvals.map(|vote| (vote.person.as_str(), usize::from(vote.escalated) + vote.later_steps)))
    }

    pub fn are_met_by_one(&self, person: &str) -> bool {
        self.are_met([(person, 0)].into_iter())
    }

    /// Whether everyone who could ever vote would be enough. Anyone may yet sign on as a member of a group.
    pub fn can_be_met(&self) -> bool {
        let everyone = BTreeSet::from_iter(self.voters());
        let everyone = everyone.iter().map(|person| (person.as_str(), usize::MAX));
        let may_grow = |requirement: &Requirement| {
            !requirement.groups.is_empty() || self.escalations().any(|step| !step.groups.is_empty())
        };
        !self.requirements.is_empty()
            && self.requirements.iter().all(|each| may_grow(each) || self.is_met(each, everyone.clone()))
    }

    /// These terms, held against those that a card showed. Both must be met, and only people whom both list count.
    pub fn within(self, shown: &Self) -> Self {
        let is_in_both = |person: &&String| self.admits(person, 0) && shown.admits(person, 0);
        let is_shared = |group: &&String| [&self, shown].iter().all(|terms| terms.groups().any(|own| own == *group));
        let mut requirements: Vec<Requirement> = Vec::new();
        for Requirement { voters, groups, quorum } in shown.requirements.iter().chain(&self.requirements) {
            let next = Requirement {
                voters: voters.iter().filter(is_in_both).cloned().collect(),
                groups: groups.iter().filter(is_shared).cloned().collect(),
                quorum: *quorum,
            };
            if !requirements.iter().any(|known| known.implies(&next)) {
                requirements.retain(|known| !next.implies(known));
                requirements.push(next);
            }
        }
        let step = |(step, steps): (&Escalation, usize)| {
            let counts_in_all = |person: &&String| {
                [&self, shown].iter().all(|terms| terms.requirements.iter().all(|it| terms.counts(it, person, steps)))
            };
            Escalation {
                after: self.escalations().take(steps).fold(step.after, |after, own| after.max(own.after)),
                voters: step.voters.iter().filter(counts_in_all).cloned().collect(),
                groups: step.groups.iter().filter(is_shared).cloned().collect(),
                targets: step.targets.clone(),
            }
        };
        let escalations = Vec::from_iter(shown.escalations().zip(1..).map(step));
        let mut scopes: Vec<_> = shown.scopes.iter().copied().filter(|scope| self.scopes.contains(scope)).collect();
        if scopes.is_empty() {
            scopes.push(Scope::Once);
        }
        let (targets, remind_every, claim_by) = (shown.targets.clone(), shown.remind_every, shown.claim_by);
        Self { requirements, scopes, targets, remind_every, claim_by, ..self }.with_escalations(escalations)
    }

    fn are_met<'a>(&self, approvals: impl Iterator<Item = (&'a str, usize)> + Clone) -> bool {
        !self.requirements.is_empty() && self.requirements.iter().all(|each| self.is_met(each, approvals.clone()))
    }

    fn is_met<'a>(&self, requirement: &Requirement, approvals: impl Iterator<Item = (&'a str, usize)>) -> bool {
        let counted = approvals.filter(|(person, steps)| self.counts(requirement, person, *steps));
        counted.count() >= requirement.quorum.max(1) as usize
    }

    fn counts(&self, requirement: &Requirement, person: &str, steps: usize) -> bool {
        let added = self.escalations().take(steps).flat_map(|step| &step.voters);
        requirement.voters.iter().chain(added).any(|voter| voter == person)
    }
}
