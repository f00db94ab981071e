use countersign_proto::v1::{Decision, Scope};
use serde::{Deserialize, Serialize};

use crate::ledger::{LogTime, Millis, Vote};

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
    pub claim_by: Option<LogTime>,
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
