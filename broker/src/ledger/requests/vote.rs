use countersign_proto::v1::{Cause, Decision, Event, EventKind, Scope, VoteResult};
use serde::{Deserialize, Serialize};

use crate::keys::Sealed;
use crate::ledger::events::Actor;
use crate::ledger::{Applied, Identity, Ledger, Rejection, Request, RequestId, Stage, Terms, Vote};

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
}

impl CastVote {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<(VoteResult, Request)> {
        let mut request = ledger.request(self.id)?;
        let escalated = self.terms.escalation.as_ref().is_some_and(|later| request.created + later.after <= ledger.now);
        if !self.terms.admits(&self.person, escalated) {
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
        let Some(held) = request.terms.as_mut().filter(|_| request.stage.is_pending()) else {
            return Ok((self.after_the_end(&request), request));
        };
        if self.decision == Decision::Approve && !self.terms.scopes.contains(&self.scope) {
            return Err(Rejection::ScopeNotOffered(self.scope).into());
        }
        held.requirements.clone_from(&self.terms.requirements);
        held.scopes.clone_from(&self.terms.scopes);

        // While it is pending, a person can narrow their scope or turn to a denial.
        let repeated = request
            .votes
            .iter()
            .any(|vote| vote.person == self.person && vote.decision == self.decision && vote.scope <= self.scope);
        if !repeated {
            request.votes.retain(|vote| vote.person != self.person);
            request.votes.push(Vote {
                person: self.person.clone(),
                decision: self.decision,
                scope: self.scope,
                reason: self.reason.clone(),
                time: ledger.now,
                escalated,
                identity: self.identity.clone(),
            });
        }

        if self.decision != Decision::Approve {
            request.tripped_breaker = ledger.remember_denial(&request, self.terms.deny_for, self.breaker)?;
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
        let grant = scope.zip(self.grant_description.clone()).and_then(|(scope, description)| {
            request.grant_for(scope, description, ledger.now, self.terms.session_grant_for)
        });
        request.was_approved = true;
        request.grant = grant.as_ref().map(|grant| grant.id);
        let claim_by = request.terms.as_ref().and_then(|held| held.claim_by);
        let deadline = claim_by.map_or(ledger.now + self.terms.claim_within, |wall| ledger.head.clock.time_of(wall));
        ledger.advance(request, Stage::Approved { deadline }, self.voter())?;
        ledger.run_job_deferred_by(request)?;
        grant.map_or(Ok(()), |grant| Ok(ledger.create_grant(&grant, &self.person)?))
    }

    fn after_the_end(&self, request: &Request) -> VoteResult {
        match (self.decision, request.stage) {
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
