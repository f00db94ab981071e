//! Sessions and policy.

use std::time::Duration;

use countersign_proto::v1::{self, Reason};

use super::{Api, ApiError, Call, Reply, Visibility, input, terms};
use crate::ledger::{EndSession, Origin, Rejection, ResetSession, Seen, SetYolo};
use crate::log::Committed;
use crate::policy_file::{ActivateError, Validated};

const YOLO_MAX: Duration = Duration::from_hours(24);

impl Api {
    pub async fn set_yolo(&self, call: &Call, input: v1::SetYoloRequest) -> Reply<v1::SetYoloResponse> {
        let (agent, session) = (input::name("agent", &input.agent)?, input::required_label("session", &input.session)?);
        let lasts = input::duration_up_to("duration", input.duration, YOLO_MAX)?;
        match lasts {
            Some(_) if call.sign_in.is_some() => {
                return Err(ApiError::new(
                    Reason::WrongRole,
                    "starting a yolo needs a token, and not a browser's sign-in",
                ));
            }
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
        if terms::of_agent(&*self.log.view()?.policy_for(&call.caller.name)?, agent).admits(&call.caller.name, 0) {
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
        let warnings = validated.warnings(&self.log);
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
