//! A stored request, as the API shows it.

use countersign_proto::v1;

use super::notice::notice;
use super::{Api, Reply};
use crate::ledger::Brief;
use crate::ledger::{Asker, Request, Terms, Vote};

impl Api {
    /// Without its card.
    pub(super) fn present(&self, request: &Request) -> Reply<v1::Request> {
        let Asker { agent, session, context, site } = request.asker.clone();
        let Brief { summary, messages } = self.open_brief(request)?;
        let owner = &request.fingerprint.card.0;
        let outcome = request.outcome.as_ref().map(|outcome| {
            let detail = self.open_remark(owner, outcome.detail.as_ref())?;
            Reply::Ok(v1::Outcome { succeeded: outcome.succeeded, exit_code: outcome.exit_code, detail })
        });
        let mut shown = v1::Request {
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
            create_time: Some(request.created.into()),
            deadline: request.stage.deadline().map(Into::into),
            end_time: request.ended.map(Into::into),
            votes: request.votes.iter().map(|vote| self.present_vote(owner, vote)).collect::<Reply<_>>()?,
            grant_id: request.grant.map(|id| id.to_string()).unwrap_or_default(),
            outcome: outcome.transpose()?,
            policy_generation: request.policy_generation,
            traceparent: request.traceparent.clone(),
            was_approved: request.was_approved,
            cancelled_by: request.cancelled_by.clone(),
            ..request.terms.clone().map(|terms| present_terms(request, terms)).unwrap_or_default()
        };
        shown.notice = notice(&shown);
        Ok(shown)
    }

    fn present_vote(&self, owner: &[u8], vote: &Vote) -> Reply<v1::Vote> {
        Ok(v1::Vote {
            person: vote.person.clone(),
            decision: vote.decision.into(),
            scope: vote.scope.into(),
            reason: self.open_remark(owner, vote.reason.as_ref())?,
            time: Some(vote.time.into()),
            identity: vote.identity.as_ref().map(Into::into),
            gateway: vote.identity.as_ref().map(|identity| identity.gateway.clone()).unwrap_or_default(),
        })
    }
}

fn present_terms(request: &Request, terms: Terms) -> v1::Request {
    let requirements = terms.requirements.into_iter();
    v1::Request {
        requirements: requirements.map(|each| v1::Requirement { voters: each.voters, quorum: each.quorum }).collect(),
        scopes: terms.scopes.into_iter().map(Into::into).collect(),
        targets: terms.targets,
        remind_every: terms.remind_every.map(Into::into),
        escalation: terms.escalation.map(|later| v1::Escalation {
            time: Some((request.created + later.after).into()),
            voters: later.voters,
            targets: later.targets,
        }),
        ..Default::default()
    }
}
