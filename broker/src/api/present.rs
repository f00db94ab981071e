//! A stored request, as the API shows it.

use countersign_proto::v1;

use super::notice::notice;
use super::{Api, Reply, terms};
use crate::ledger::{Asker, Brief, Clock, Edit, Escalation, Request, Requirement, Terms, Vote};

impl Api {
    /// Without its card.
    pub(super) fn present(&self, request: &Request) -> Reply<v1::Request> {
        let Asker { agent, session, context, site } = request.asker.clone();
        let view = self.log.last_view()?;
        let date = |time| Some(view.head.clock.date(time).into());
        let Brief { summary, messages, title, metadata, .. } = self.open_brief(request)?;
        let owner = &request.fingerprint.card.0;
        let outcome = request.outcome.as_ref().map(|outcome| {
            let detail = self.open_remark(owner, outcome.detail.as_ref())?;
            Reply::Ok(v1::Outcome { succeeded: outcome.succeeded, exit_code: outcome.exit_code, detail })
        });
        let edit = |edit: &Edit| {
            Ok(v1::Edit { person: edit.person.clone(), time: date(edit.time), changes: self.open_changes(edit)? })
        };
        let mut shown = v1::Request {
            title,
            metadata,
            edits: request.edits.iter().map(edit).collect::<Reply<_>>()?,
            id: request.id.to_string(),
            state: request.stage.state().into(),
            cause: request.stage.cause().into(),
            basis: request.stage.basis().into(),
            agent,
            session,
            context: context.into(),
            site,
            tool: request.tool.clone(),
            summary,
            rules: request.rules.clone(),
            messages,
            create_time: date(request.created),
            deadline: request.stage.deadline().and_then(date),
            end_time: request.ended.and_then(date),
            votes: request
                .votes
                .iter()
                .map(|vote| self.present_vote(owner, vote, &view.head.clock))
                .collect::<Reply<_>>()?,
            grant_id: request.grant.map(|id| id.to_string()).unwrap_or_default(),
            outcome: outcome.transpose()?,
            policy_generation: request.policy_generation,
            traceparent: request.traceparent.clone(),
            was_approved: request.was_approved,
            cancelled_by: request.cancelled_by.clone(),
            tripped_breaker: request.tripped_breaker,
            observed: request.stage.basis() == v1::Basis::Observe,
            ..Default::default()
        };
        let is_judged_anew = request.stage.is_pending() && request.policy_generation != view.head.policy_generation;
        let held =
            if is_judged_anew { Some(terms::of_request(view.policy()?, request)) } else { request.terms.clone() };
        if let Some(terms) = held {
            let mut steps = terms.escalations().cloned().map(|Escalation { after, voters, targets, .. }| {
                v1::Escalation { time: date(request.created + after), voters, targets }
            });
            (shown.escalation, shown.later_escalations) = (steps.next(), steps.collect());
            let Terms { requirements, scopes, targets, remind_every, .. } = terms;
            let requirement = |Requirement { voters, quorum, .. }| v1::Requirement { voters, quorum };
            shown.requirements = requirements.into_iter().map(requirement).collect();
            shown.scopes = scopes.into_iter().map(Into::into).collect();
            (shown.targets, shown.remind_every) = (targets, remind_every.map(Into::into));
        }
        shown.notice = notice(&shown);
        Ok(shown)
    }

    fn present_vote(&self, owner: &[u8], vote: &Vote, clock: &Clock) -> Reply<v1::Vote> {
        Ok(v1::Vote {
            person: vote.person.clone(),
            decision: vote.decision.into(),
            scope: vote.scope.into(),
            reason: self.open_remark(owner, vote.reason.as_ref())?,
            time: Some(clock.date(vote.time).into()),
            identity: vote.identity.as_ref().map(Into::into),
            similar: vote.similar,
            revise: vote.revise,
            gateway: vote.identity.as_ref().map(|identity| identity.gateway.clone()).unwrap_or_default(),
        })
    }
}
