use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::ControlFlow::Continue;

use countersign_policy::Policy;
use countersign_proto::v1::{self, Decision, Reason, Role, Scope};

use super::{Api, ApiError, Call, Reply, input, requests, terms};
use crate::keys::{Sealed, Sealing};
use crate::ledger::GrantDescription;
use crate::ledger::{CastVote, Identity, Request};
use crate::log::{Committed, View};

impl Api {
    pub async fn vote(&self, call: &Call, input: v1::VoteRequest) -> Reply<v1::VoteResponse> {
        let id = self.request_id(&input.id).await?;
        let decision = input::known("decision", input.decision)?;
        let (scope, reason) = match (decision, input::known("scope", input.scope)?) {
            (Decision::Unspecified, _) => return Err(ApiError::invalid("`decision` is required")),
            (Decision::Approve, Scope::Unspecified) => (Scope::Once, String::new()),
            (Decision::Approve, scope) => (scope, String::new()),
            (Decision::Deny, _) => (Scope::Unspecified, input::remark("reason", &input.reason)?),
        };
        let identity = identity(call, input.identity)?;
        let similar = input.similar && decision == Decision::Approve;
        if similar && scope == Scope::Once {
            return Err(ApiError::invalid("`similar` leaves a grant, so it needs the scope `session` or `always`"));
        }
        let (revise, edits_seen) = (input.revise, input.edits_seen as usize);
        if revise && (decision != Decision::Deny || reason.is_empty()) {
            return Err(ApiError::invalid("asking for changes is a denial with a reason that says what to change"));
        }
        if !input.edits.is_empty() && scope != Scope::Once {
            return Err(ApiError::invalid("an edit is approved once, and leaves no grant"));
        }

        let command = |view: &View, policy: &Policy| {
            let person = person(call, identity.as_ref(), policy)?;
            let request = requests::find(view, call, id)?;
            let breaker = || terms::breaker(&policy.terms(&request.asker.agent, &[]), &request.asker);
            let descriptions =
                if scope > Scope::Once { self.grant_descriptions(view, &request)? } else { (None, None) };
            let terms = terms::of_request(policy, &request);
            if let Cow::Owned(lapsed) = view.policy_for(&person)?
                && terms::of_request(&lapsed, &request) != terms
            {
                let message = "you vote here through a group, and your sign-on has lapsed; sign in to the inbox again";
                return Err(ApiError::new(Reason::NotAVoter, message));
            }
            // The ledger turns anyone else away, who should not learn what policy makes of an edit.
            let may_edit = !input.edits.is_empty() && terms.admits(&person, usize::MAX);
            let edit = may_edit.then(|| self.new_version(view, &request, &person, &input.edits)).transpose()?.flatten();
            let counted_in = edit.as_ref().map_or(&terms, |edit| &edit.terms);
            let adds_up = counted_in.requirements.iter().any(|requirement| requirement.quorum > 1);
            let may_be = counted_in.voters().filter(|other| adds_up && policy.may_be_same_person(&person, other));
            let vote = CastVote {
                may_be: may_be.cloned().collect(),
                id,
                person,
                identity: identity.clone().or_else(|| call.inbox_identity()),
                decision,
                scope,
                reason: self.seal_remark(&request.fingerprint.card.0, &reason)?,
                terms,
                breaker: if decision == Decision::Deny { breaker() } else { 0 },
                grant_description: descriptions.0,
                similar,
                similar_description: descriptions.1.filter(|_| similar),
                revise,
                edits_seen,
                judged_edits: request.edits.len(),
                edit,
            };
            Ok(Continue::<Infallible, _>((vote, ())))
        };
        let stranger = person(call, identity.as_ref(), self.log.view()?.policy()?).err();
        if let Some(error) = stranger {
            return Err(self.forbid(call, identity, error).await);
        }
        let bytes = input.edits.values().map(|value| value.len() + 1).sum();
        let Continue((Committed { answer: (result, request), cursor }, ())) =
            self.commit_judged(call, bytes, command).await?;
        Ok(v1::VoteResponse { result: result.into(), request: Some(self.present(&request)?), cursor: Some(cursor) })
    }

    /// Those of the exact grant, and of the one for similar actions.
    fn grant_descriptions(&self, view: &View, request: &Request) -> Reply<(Option<Sealed>, Option<Sealed>)> {
        let Some(bound_to) = request.fingerprint.reach else { return Ok((None, None)) };
        let (stored, summary) = (self.open_card(view, request)?, self.open_brief(request)?.summary);
        let seal = |(reach, as_rule)| {
            self.keys.seal(
                Sealing::Grant,
                &bound_to.mac,
                &GrantDescription { summary: summary.clone(), reach, as_rule },
            )
        };
        Ok((Some(seal((stored.card()?.reach, stored.as_rule))?), stored.similar.map(seal).transpose()?))
    }
}

pub(super) fn identity(call: &Call, stated: Option<v1::Identity>) -> Reply<Option<Identity>> {
    match (call.caller.role, stated) {
        (Role::Gateway, Some(stated)) => Ok(Some(Identity {
            platform: input::name("identity.platform", &stated.platform)?,
            id: input::required_label("identity.id", &stated.id)?,
            gateway: call.caller.name.clone(),
        })),
        (Role::Gateway, None) => Err(ApiError::invalid("a gateway acts only for people, so `identity` is required")),
        (_, Some(_)) => Err(ApiError::invalid("only a gateway may act for an `identity`")),
        (_, None) => Ok(None),
    }
}

pub(super) fn person(call: &Call, identity: Option<&Identity>, policy: &Policy) -> Reply<String> {
    let Some(Identity { platform, id, .. }) = identity else { return Ok(call.caller.name.clone()) };
    let unknown = || ApiError::new(Reason::NotAVoter, format!("policy lists nobody with the {platform} account {id}"));
    policy.person_for(platform, id).map(str::to_owned).ok_or_else(unknown)
}
