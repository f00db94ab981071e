use countersign_proto::v1::{Decision, Scope};
use serde::{Deserialize, Serialize};

use crate::ledger::{Millis, Vote, WallTime};

/// What policy demands of a held request, as of the generation that a command was judged under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub requirements: Vec<Requirement>,
    pub scopes: Vec<Scope>,
    pub escalation: Option<Escalation>,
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
    pub quorum: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Escalation {
    pub after: Millis,
    pub voters: Vec<String>,
    pub targets: Vec<String>,
}

impl Requirement {
    /// Whether the votes that meet this one always meet `other`.
    fn implies(&self, other: &Self) -> bool {
        self.quorum >= other.quorum && self.voters.iter().all(|voter| other.voters.contains(voter))
    }
}

impl Terms {
    pub fn admits(&self, person: &str, escalated: bool) -> bool {
        self.requirements.iter().any(|requirement| self.counts(requirement, person, escalated))
    }

    /// `votes` holds one vote a person.
    pub fn are_met_by(&self, votes: &[Vote]) -> bool {
        let approvals = votes.iter().filter(|vote| vote.decision == Decision::Approve);
        self.are_met(approvals.map(|vote| (vote.person.as_str(), vote.escalated)))
    }

    pub fn are_met_by_one(&self, person: &str) -> bool {
        self.are_met([(person, false)].into_iter())
    }

    /// Whether everyone who could ever vote would be enough.
    pub fn can_be_met(&self) -> bool {
        let listed = self.requirements.iter().flat_map(|requirement| &requirement.voters);
        let mut everyone: Vec<_> = listed.chain(self.escalation.iter().flat_map(|later| &later.voters)).collect();
        everyone.sort();
        everyone.dedup();
        self.are_met(everyone.iter().map(|person| (person.as_str(), true)))
    }

    /// These terms, held against those that a card showed. Both must be met, and only people whom both list count.
    pub fn within(self, shown: &Self) -> Self {
        let is_in_both = |person: &&String| self.admits(person, false) && shown.admits(person, false);
        let mut requirements: Vec<Requirement> = Vec::new();
        for Requirement { voters, quorum } in shown.requirements.iter().chain(&self.requirements) {
            let next = Requirement { voters: voters.iter().filter(is_in_both).cloned().collect(), quorum: *quorum };
            if !requirements.iter().any(|known| known.implies(&next)) {
                requirements.retain(|known| !next.implies(known));
                requirements.push(next);
            }
        }
        let counts_in_all = |person: &&String| {
            [&self, shown].iter().all(|terms| terms.requirements.iter().all(|each| terms.counts(each, person, true)))
        };
        let escalation = shown.escalation.as_ref().map(|later| Escalation {
            after: self.escalation.iter().fold(later.after, |after, own| after.max(own.after)),
            voters: later.voters.iter().filter(counts_in_all).cloned().collect(),
            targets: later.targets.clone(),
        });
        let mut scopes: Vec<_> = shown.scopes.iter().copied().filter(|scope| self.scopes.contains(scope)).collect();
        if scopes.is_empty() {
            scopes.push(Scope::Once);
        }
        let (targets, remind_every, claim_by) = (shown.targets.clone(), shown.remind_every, shown.claim_by);
        Self { requirements, scopes, escalation, targets, remind_every, claim_by, ..self }
    }

    fn are_met<'a>(&self, approvals: impl Iterator<Item = (&'a str, bool)> + Clone) -> bool {
        let is_met = |requirement: &Requirement| {
            let counted = approvals.clone().filter(|(person, escalated)| self.counts(requirement, person, *escalated));
            counted.count() >= requirement.quorum.max(1) as usize
        };
        !self.requirements.is_empty() && self.requirements.iter().all(is_met)
    }

    fn counts(&self, requirement: &Requirement, person: &str, escalated: bool) -> bool {
        let later = self.escalation.iter().filter(|_| escalated).flat_map(|later| &later.voters);
        requirement.voters.iter().chain(later).any(|voter| voter == person)
    }
}
