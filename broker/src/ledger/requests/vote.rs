use countersign_proto::v1::{Cause, Decision, Event, EventKind, Scope, VoteResult};
use serde::{Deserialize, Serialize};

use crate::keys::Sealed;
use crate::ledger::events::Actor;
use crate::ledger::{
    Applied, Grant, Identity, Ledger, Millis, NewVersion, Rejection, Request, RequestId, Stage, Terms, Vote, tables,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CastVote {
    pub id: RequestId,
    pub person: String,
    pub identity: Option<Identity>,
    pub decision: Decision,
    pub scope: Scope,
    pub reason: Option<Sealed>,
    /// Those of the policy in force, [within](Terms::within) those that the card showed.
    pub terms: Terms,
    /// How many denials stop the session's cards. Zero if none do.
    #[serde(default)]
    pub breaker: u32,
    /// For the grant that this vote may leave, which outlives the card.
    pub grant_description: Option<Sealed>,
    /// It is for the grant for similar actions, which has this description.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub similar: bool,
    #[serde(default)]
    pub similar_description: Option<Sealed>,
    /// Voters who may be this same human under another name. Their approval and this one do not add up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub may_be: Vec<String>,
    /// A denial that asks for changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revise: bool,
    /// How many edits the request had when the voter read it, and when `terms` were worked out.
    #[serde(default)]
    pub edits_seen: usize,
    #[serde(default)]
    pub judged_edits: usize,
    /// The approval is of this, which replaces the action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<NewVersion>,
}

impl CastVote {
    pub(in crate::ledger) fn apply(mut self, ledger: &mut Ledger<'_, '_>) -> Applied<(VoteResult, Request)> {
        let mut request = ledger.request(self.id)?;
        if self.judged_edits != request.edits.len() {
            return Err(Rejection::StalePolicy.into());
        }
        if !self.terms.admits(&self.person, self.steps(ledger, &request)) {
            ledger.append(
                Event { subject: "Vote".into(), ..self.voter().sign(request.event(EventKind::Forbidden)) },
                None,
            )?;
            return Err(Rejection::NotAVoter(self.person).into());
        }
        // A store can come from a release whose freezes left requests open.
        if ledger.head.is_frozen() && request.stage.is_pending() && !ledger.is_version_1() {
            ledger.advance(&mut request, Stage::Refused(Cause::Frozen), Actor::default())?;
        }
        if !request.stage.is_pending() {
            return Ok((self.after_the_end(&request), request));
        }
        if self.decision == Decision::Approve && !request.is_known_to(&self.person, self.edits_seen) {
            return Err(Rejection::Edited.into());
        }
        if let Some(edit) = self.edit.take() {
            self.terms = edit.terms.clone();
            ledger.edit(&mut request, edit, self.voter())?;
            // What it has become may be for other people to decide.
            if !self.terms.admits(&self.person, self.steps(ledger, &request)) {
                return Ok((VoteResult::Counted, request));
            }
        }
        self.count(ledger, request)
    }

    fn steps(&self, ledger: &Ledger<'_, '_>, request: &Request) -> usize {
        self.terms.steps_at(request.created, ledger.now)
    }

    fn count(&self, ledger: &mut Ledger<'_, '_>, mut request: Request) -> Applied<(VoteResult, Request)> {
        if self.decision == Decision::Approve && !self.terms.scopes.contains(&self.scope) {
            return Err(Rejection::ScopeNotOffered(self.scope).into());
        }
        if self.similar && (request.offer.is_empty() || self.similar_description.is_none()) {
            return Err(Rejection::SimilarNotOffered.into());
        }
        let other_name = request.votes.iter().find(|vote| self.may_be.contains(&vote.person));
        if let Some(other) = other_name.filter(|_| self.decision == Decision::Approve) {
            return Err(Rejection::MayBeSamePerson(self.person.clone(), other.person.clone()).into());
        }
        if let Some(held) = &mut request.terms {
            held.requirements.clone_from(&self.terms.requirements);
            held.scopes.clone_from(&self.terms.scopes);
        }

        // While it is pending, a person can narrow their scope or turn to a denial.
        let repeated = request.votes.iter().any(|vote| {
            vote.person == self.person
                && vote.decision == self.decision
                && vote.scope <= self.scope
                && vote.similar <= self.similar
        });
        if !repeated {
            let steps = self.steps(ledger, &request);
            let earlier = request.votes.extract_if(.., |vote| vote.person == self.person).next();
            let earlier = earlier.filter(|vote| vote.decision == self.decision);
            request.votes.push(Vote {
                person: self.person.clone(),
                decision: self.decision,
                scope: earlier.as_ref().map_or(self.scope, |vote| vote.scope.min(self.scope)),
                similar: self.similar && earlier.is_none_or(|vote| vote.similar),
                reason: self.reason.clone(),
                time: ledger.now,
                escalated: steps > 0,
                later_steps: steps.saturating_sub(1),
                revise: self.revise,
                identity: self.identity.clone(),
            });
        }

        if self.decision != Decision::Approve {
            request.tripped_breaker =
                ledger.remember_denial(&request, self.terms.deny_for, self.breaker, self.revise)?;
            ledger.advance(&mut request, Stage::Denied, self.voter())?;
            if request.tripped_breaker {
                ledger.append(
                    Actor::named(self.person.clone()).sign(request.asker.event(EventKind::BreakerTripped)),
                    None,
                )?;
            }
        } else if self.terms.are_met_by(&request.votes) {
            self.approve(ledger, &mut request)?;
        } else if repeated {
            return Ok((VoteResult::Repeated, request));
        } else {
            ledger.save(&request)?;
            ledger.append(self.voter().sign(request.event(EventKind::Voted)), None)?;
        }
        Ok((VoteResult::Counted, request))
    }

    fn approve(&self, ledger: &mut Ledger<'_, '_>, request: &mut Request) -> Applied<()> {
        // A grant reaches no further than the most careful voter meant.
        let scope = request.votes.iter().map(|vote| vote.scope).min().filter(|scope| self.terms.scopes.contains(scope));
        let similar = self.similar_description.as_ref().filter(|_| request.votes.iter().all(|vote| vote.similar));
        let grant = scope.zip(similar.or(self.grant_description.as_ref())).and_then(|(scope, description)| {
            let grant = request.grant_for(scope, description.clone(), ledger.now, self.terms.session_grant_for)?;
            Some(Grant { similar: if similar.is_some() { request.offer.clone() } else { Vec::new() }, ..grant })
        });
        request.grant = grant.as_ref().map(|grant| grant.id);
        ledger.approve(request, self.terms.claim_within, self.voter())?;
        let Some(grant) = grant else { return Ok(()) };
        ledger.create_grant(&grant, &self.person)?;
        ledger.approve_what_is_covered(&grant, || self.voter())
    }

    fn after_the_end(&self, request: &Request) -> VoteResult {
        match (self.decision, request.stage) {
            // What was approved is not what this voter means.
            (Decision::Approve, _) if self.edit.is_some() || !request.is_known_to(&self.person, self.edits_seen) => {
                VoteResult::Lost
            }
            (Decision::Approve, Stage::Approved { .. } | Stage::Claimed { .. }) | (Decision::Deny, Stage::Denied) => {
                VoteResult::Repeated
            }
            _ => VoteResult::Lost,
        }
    }

    fn voter(&self) -> Actor {
        Actor { name: self.person.clone(), identity: self.identity.clone(), scope: self.scope }
    }
}

impl Ledger<'_, '_> {
    fn approve(&mut self, request: &mut Request, claim_within: Millis, by: Actor) -> Applied<()> {
        request.was_approved = true;
        let claim_by = request.terms.as_ref().and_then(|held| held.claim_by);
        let deadline = claim_by.map_or(self.now + claim_within, |wall| self.head.clock.time_of(wall));
        self.advance(request, Stage::Approved { deadline }, by)?;
        self.run_job_deferred_by(request)?;
        Ok(())
    }

    /// A waiting request takes over the votes of a new grant that covers it. Its claim is judged like any other.
    fn approve_what_is_covered(&mut self, grant: &Grant, by: impl Fn() -> Actor) -> Applied<()> {
        if self.is_version_1() {
            return Ok(());
        }
        for number in tables::REJOIN.all(self.tables, &grant.asker.agent)? {
            let mut request = self.request_numbered(number)?;
            let Some(terms) = request.terms.as_ref().filter(|_| request.stage.is_pending()) else { continue };
            let (asker, fingerprint, claim_within) = (&request.asker, &request.fingerprint, terms.claim_within);
            let covering = self.grants_covering(asker, terms, &fingerprint.reach, request.needs.iter())?;
            let Some(covering) = covering.filter(|grants| grants.contains(&grant.id)) else { continue };
            let session = self.session(&asker.agent, &asker.session)?;
            if !fingerprint.asked.is_some_and(|asked| session.has_denied(&asked)) {
                (request.grant, request.covered_by) = (Some(grant.id), covering);
                request.votes.clone_from(&grant.votes);
                self.approve(&mut request, claim_within, by())?;
            }
        }
        Ok(())
    }
}
