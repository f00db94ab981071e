//! Grants, sessions and policy.

use std::time::Duration;

use countersign_proto::v1::{self, Context, Reason};

use super::paging::Page;
use super::{Api, ApiError, Call, Reply, Visibility, input, terms};
use crate::keys::Sealing;
use crate::ledger::GrantDescription;
use crate::ledger::{Asker, EndSession, Grant, Origin, Rejection, ResetSession, RevokeGrant, Seen, SetYolo, tables};
use crate::log::Committed;
use crate::policy_file::{ActivateError, Validated};
use crate::store::Order;

const YOLO_MAX: Duration = Duration::from_hours(24);

impl Api {
    pub async fn list_grants(&self, call: &Call, input: v1::ListGrantsRequest) -> Reply<v1::ListGrantsResponse> {
        let page = Page::new(input.page_size, &input.page_token, Order::Ascending)?;
        let view = self.view_at(input.min_cursor).await?;
        let sees = Visibility::of(call, &view);
        let (grants, next_page_token) = page.read(&view, &tables::GRANTS, (), |grant| {
            let matches = (input.agent.is_empty() || input.agent == grant.asker.agent) && sees.grant(&grant)?;
            matches.then(|| self.present_grant(grant)).transpose()
        })?;
        Ok(v1::ListGrantsResponse { grants, next_page_token, cursor: Some(view.head.cursor()) })
    }

    fn present_grant(&self, grant: Grant) -> Reply<v1::Grant> {
        let GrantDescription { summary, reach, as_rule } =
            self.keys.open(Sealing::Grant, &grant.reach.mac, &grant.description)?;
        Ok(v1::Grant {
            id: grant.id.to_string(),
            scope: grant.scope.into(),
            similar: !grant.similar.is_empty(),
            unattended: grant.asker.is_unattended(),
            agent: grant.asker.agent,
            site: grant.asker.site,
            session: grant.asker.session,
            summary,
            reach,
            as_rule,
            voters: grant.votes.into_iter().map(|vote| vote.person).collect(),
            create_time: Some(self.log.date(grant.created)?),
            expire_time: grant.expires.map(|time| self.log.date(time)).transpose()?,
        })
    }

    pub async fn revoke_grant(&self, call: &Call, input: v1::RevokeGrantRequest) -> Reply<v1::RevokeGrantResponse> {
        let (id, view) = (input::request_id(&input.id)?, self.view_at(None).await?);
        let grant = tables::GRANTS.get(&view.tables, id.number)?;
        if grant.map(|grant| Visibility::of(call, &view).grant(&grant)).transpose()? != Some(true) {
            return Err(Rejection::NoSuchGrant(id).into());
        }
        let Committed { cursor, .. } = self.commit(call, RevokeGrant { id }).await?;
        Ok(v1::RevokeGrantResponse { cursor: Some(cursor) })
    }

    pub async fn set_yolo(&self, call: &Call, input: v1::SetYoloRequest) -> Reply<v1::SetYoloResponse> {
        let (agent, session) = (input::name("agent", &input.agent)?, input::required_label("session", &input.session)?);
        let lasts = input::duration_up_to("duration", input.duration, YOLO_MAX)?;
        match lasts {
            Some(_) => self.require_approver(call, &agent).await?,
            None => self.require_sight(call, &agent, &session).await?,
        }
        let seen = self.view_at(None).await.map(|view| Seen { position: view.head.position, time: view.now() })?;
        let Committed { answer, cursor } = self.commit(call, SetYolo { agent, session, lasts, seen }).await?;
        Ok(v1::SetYoloResponse {
            expire_time: answer.map(|time| self.log.date(time)).transpose()?,
            cursor: Some(cursor),
        })
    }

    pub async fn reset_session(&self, call: &Call, input: v1::ResetSessionRequest) -> Reply<v1::ResetSessionResponse> {
        let reset = ResetSession {
            agent: input::name("agent", &input.agent)?,
            session: input::label("session", &input.session)?,
        };
        self.require_sight(call, &reset.agent, &reset.session).await?;
        let Committed { answer, cursor } = self.commit(call, reset).await?;
        Ok(v1::ResetSessionResponse { denials_forgotten: count(answer), cursor: Some(cursor) })
    }

    async fn require_sight(&self, call: &Call, agent: &str, session: &str) -> Reply<()> {
        if Visibility::of(call, &*self.log.view()?).session(agent, session) {
            return Ok(());
        }
        let message = match call.caller.is_asker() {
            true => "an agent may end only its own sessions",
            false => "policy does not list you as this agent's owner, or among its approvers or viewers",
        };
        Err(self.forbid(call, None, ApiError::new(Reason::WrongRole, message)).await)
    }

    async fn require_approver(&self, call: &Call, agent: &str) -> Reply<()> {
        let asker = Asker { agent: agent.into(), session: String::new(), context: Context::Cli, site: String::new() };
        let terms = terms::ledger_terms(&self.log.view()?.policy()?.terms(agent, &[]), &asker);
        if terms.admits(&call.caller.name, false) {
            return Ok(());
        }
        Err(self.forbid(call, None, Rejection::NotAVoter(call.caller.name.clone()).into()).await)
    }

    pub async fn end_session(&self, call: &Call, input: v1::EndSessionRequest) -> Reply<v1::EndSessionResponse> {
        let is_own = input.agent.is_empty() && call.caller.is_asker();
        let agent = input::name("agent", if is_own { &call.caller.name } else { &input.agent })?;
        self.require_sight(call, &agent, &input.session).await?;
        let end = EndSession { agent, session: input::required_label("session", &input.session)? };
        let call = &call.vital_if(end.ends_something(&self.log.view()?.tables)?);
        let Committed { answer: (requests, grants), cursor } = self.commit(call, end).await?;
        Ok(v1::EndSessionResponse {
            requests_cancelled: count(requests),
            grants_revoked: count(grants),
            cursor: Some(cursor),
        })
    }

    pub async fn apply_policy(&self, call: &Call, input: v1::ApplyPolicyRequest) -> Reply<v1::ApplyPolicyResponse> {
        let validated = tokio::task::block_in_place(|| Validated::new("policy", &input.text, &self.keys));
        let validated = validated.map_err(refusal)?;
        let warnings = validated.warnings.clone();
        // So that one which is logged late does not replace a newer policy.
        let origin = Origin { judged_under: Some(self.view_at(None).await?.head.policy_generation), ..call.origin() };
        let generation = match self.policy_path.clone() {
            // In a task of its own, so that it is finished even if the caller hangs up.
            Some(path) => {
                let applying = tokio::spawn(validated.activate_and_save(self.log.clone(), origin, path, input.text));
                applying.await.map_err(ApiError::internal)?.map_err(refusal)?
            }
            None => validated.activate(&self.log, origin).await?,
        };
        let cursor = Some(self.log.view()?.head.cursor());
        self.log.settle().await;
        Ok(v1::ApplyPolicyResponse { generation, warnings, cursor })
    }

    pub async fn get_policy(&self, _: &Call, input: v1::GetPolicyRequest) -> Reply<v1::GetPolicyResponse> {
        let view = self.view_at(input.min_cursor).await?;
        let text = view.policy_text(&self.keys)?.unwrap_or_default();
        Ok(v1::GetPolicyResponse { text, generation: view.head.policy_generation, cursor: Some(view.head.cursor()) })
    }
}

fn refusal(error: ActivateError) -> ApiError {
    match error {
        ActivateError::TooLarge => ApiError::new(Reason::TooLarge, error),
        ActivateError::Write(..) => ApiError::new(Reason::Conflict, error),
        ActivateError::Log(error) => error.into(),
        _ => ApiError::invalid(error),
    }
}

fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
