//! The calls that an agent makes: submit, claim, report and cancel.

use countersign_policy::{Action, Judgement, Policy};
use countersign_proto::v1::{self, Basis, Context, Role, State};
use prost::Message;

use super::job_asking::JobAsking;
use super::{Api, ApiError, Call, Reply, input, judge, notice, requests};
use crate::keys::{Digested, Sealing, Sha256};
use crate::ledger::Brief;
use crate::ledger::{
    AllowedByRule, Asker, Asking, Cancel, Claim, Grounds, Handling, Hold, KeyDigests, Origin, Outcome, Report, Request,
    Ruling, Submit, Submitted, Terms,
};
use crate::log::{Committed, View};
use crate::settings::Audit;

const ATTEMPT_LENGTH_MIN: usize = 16;
/// For a deferred request that names no session, since a later run must be able to rejoin it.
const DEFERRED_SESSION: &str = "deferred";

/// A submit whose fields have been checked.
struct Checked {
    action: Action,
    asker: Asker,
    job: Option<JobAsking>,
    key: Option<KeyDigests>,
    reason: String,
    timeout: Option<std::time::Duration>,
    reply_to: String,
    wishes_bypass: bool,
}

impl Api {
    pub async fn submit(&self, call: &Call, input: v1::SubmitRequest) -> Reply<v1::SubmitResponse> {
        let bytes = input.encoded_len();
        let checked = judge::sized(bytes, || self.check_submit(call, input))?;
        let judge = |policy: &Policy| self.judge(call, policy, &checked.action, &checked.asker, checked.wishes_bypass);

        let mut first = {
            let view = self.log.view()?;
            // The body may have come long after the headers, and the ledger does not see what rules allow.
            call.still_stands(&view)?;
            let policy = view.policy()?;
            let judgement = judge::sized(bytes, || judge(policy));
            let is_by_rule = matches!(judge::ruling(&judgement, || ()), Ruling::Allow(Basis::Rule));
            if is_by_rule
                && self.settings.audit == Audit::Relaxed
                && view.head.frozen.is_none()
                && checked.key.as_ref().map_or(Ok(None), |key| key.find(&view.tables))?.is_none()
            {
                let (asking, brief) = judge::sized(bytes, || self.asking(&checked, &judgement))?;
                let origin = Origin { traceparent: call.traceparent.clone(), ..Origin::default() };
                self.log.post(self.log.reserve(checked.reason.len())?, origin, AllowedByRule(asking))?;
                return Ok(allowed_by_rule(
                    &checked,
                    brief,
                    judgement.rules,
                    view.head.policy_generation,
                    view.head.cursor(),
                ));
            }
            Some((judgement, view.head.policy_generation))
        };

        let mut shown = None;
        let Committed { answer: Submitted { request, permitted, deferred }, cursor } = self
            .commit_judged(call, bytes, |view, policy| {
                judge::sized(bytes, || {
                    let current = first.take().filter(|(_, generation)| *generation == view.head.policy_generation);
                    let judgement = current.map_or_else(|| judge(policy), |(judgement, _)| judgement);
                    let (submit, brief) = self.submit_command(&checked, policy, &judgement)?;
                    shown = Some((brief, judgement.rules, view.head.policy_generation));
                    Ok(submit)
                })
            })
            .await?;
        match (request, shown) {
            (Some(request), _) => {
                let request = self.present(&request)?;
                Ok(v1::SubmitResponse { permitted, request: Some(request), deferred, cursor: Some(cursor) })
            }
            (None, Some((brief, rules, generation))) => Ok(allowed_by_rule(&checked, brief, rules, generation, cursor)),
            (None, None) => Err(ApiError::internal("a request was answered without being judged")),
        }
    }

    fn check_submit(&self, call: &Call, input: v1::SubmitRequest) -> Reply<Checked> {
        let job = self.job_asking(call, input.ahead, input.action.as_ref())?;
        let action = self.action(call, input.action)?.with_read_only_hint(input.read_only_hint);
        let mut asker = Asker {
            agent: call.caller.name.clone(),
            session: input::label("session", &input.session)?,
            context: judge::context_of(call, input::known("context", input.context)?),
            site: action.place().site.clone(),
        };
        job.iter().for_each(|job| job.identify(&mut asker));
        input::within("idempotency_key", &input.idempotency_key, 256)?;
        Ok(Checked {
            key: Some(job.as_ref().and_then(JobAsking::key).unwrap_or(input.idempotency_key))
                .filter(|key| !key.is_empty())
                .map(|key| self.key_digests(&asker.agent, &key)),
            reason: input::remark("reason", &input.reason)?,
            timeout: input::duration("timeout", input.timeout)?,
            reply_to: input::label("reply_to", &input.reply_to)?,
            wishes_bypass: input.wishes_bypass,
            action,
            asker,
            job,
        })
    }

    fn key_digests(&self, agent: &str, key: &str) -> KeyDigests {
        let time = uuid::Uuid::try_parse(key).ok().filter(|uuid| uuid.get_version_num() == 7);
        KeyDigests {
            order: time.map_or(0, |uuid| uuid.as_u64_pair().0),
            digests: self.keys.digest(Digested::IdempotencyKey, format!("{agent} {key}").as_bytes()),
        }
    }

    fn asking(&self, checked: &Checked, judgement: &Judgement) -> Reply<(Asking, Brief)> {
        let (mut card, summary, mut as_rule) = judge::describe(judgement, &checked.action, checked.reason.clone());
        checked.job.iter().for_each(|job| job.describe(&mut card, &mut as_rule));
        let (card, card_hash) = self.seal_card(&card, as_rule)?;
        let (asker, tool) = (checked.asker.clone(), checked.action.tool().to_owned());
        let asking = Asking { asker, tool, rules: judgement.rules.clone(), card, card_hash };
        Ok((asking, Brief { summary, messages: judgement.messages.clone() }))
    }

    fn submit_command(&self, checked: &Checked, policy: &Policy, judgement: &Judgement) -> Reply<(Submit, Brief)> {
        let (mut asking, brief) = self.asking(checked, judgement)?;
        let card_hash = asking.card_hash;
        let ruling = judge::ruling(judgement, || self.hold(checked, policy, judgement));
        if asking.asker.session.is_empty() && matches!(&ruling, Ruling::Ask(hold) if hold.handling == Handling::Defer) {
            asking.asker.session = DEFERRED_SESSION.into();
        }
        let submit = Submit {
            asking,
            action: self.action_digests(&checked.action, checked.job.as_ref()),
            brief: self.keys.seal(Sealing::Brief, &card_hash.0, &brief)?,
            ruling,
            key: checked.key.clone(),
            id_salt: rand::random(),
        };
        Ok((submit, brief))
    }

    fn hold(&self, checked: &Checked, policy: &Policy, judgement: &Judgement) -> Hold {
        let Checked { action, asker, reply_to, .. } = checked;
        let stated = policy.terms(&asker.agent, &judgement.rules);
        let mut terms = judge::ledger_terms(&stated, asker);
        if !reply_to.is_empty() && !terms.targets.contains(reply_to) && policy.permits_reply_to(&asker.agent, reply_to)
        {
            terms.targets.insert(0, reply_to.clone());
        }
        let timeout = judge::timeout(&stated, asker);
        let mut hold = Hold {
            terms,
            asked: self.keys.digest(Digested::AskedEffects, &judgement.asked(action)),
            reach: self.keys.digest(Digested::GrantReach, &judgement.reach(action)),
            handling: judge::handling(&stated, asker),
            timeout: checked.timeout.map_or(timeout, |wished| wished.min(timeout)).into(),
            bypassable: stated.bypassable,
            breaker: stated.breaker,
            pending_limit: self.settings.limits.pending_per_agent,
            answer_by: None,
        };
        checked.job.iter().for_each(|job| job.narrow(&mut hold, &self.keys));
        hold
    }

    pub async fn claim(&self, call: &Call, input: v1::ClaimRequest) -> Reply<v1::ClaimResponse> {
        let (id, bytes) = (self.request_id(&input.id).await?, input.encoded_len());
        if input.attempt.len() < ATTEMPT_LENGTH_MIN {
            return Err(ApiError::invalid("`attempt` must be a random text of 16 characters or more"));
        }
        let job = judge::sized(bytes, || self.job_asking(call, None, input.action.as_ref()))?;
        let action = judge::sized(bytes, || self.action(call, input.action))?;
        let Committed { answer, cursor } = self
            .commit_judged(call, 0, |view, policy| {
                let request = requests::find(view, call, id)?;
                let (ruling, grounds) = if self.ruling_stands(call, view, &request) {
                    let terms = policy.terms(&request.asker.agent, &request.rules);
                    (Ruling::Ask(Box::new(judge::ledger_terms(&terms, &request.asker))), None)
                } else {
                    let (ruling, grounds) = judge::sized(bytes, || self.judge_again(call, policy, &action, &request))?;
                    (ruling, Some(grounds))
                };
                let action = judge::sized(bytes, || self.action_digests(&action, job.as_ref()));
                Ok(Claim { id, action, attempt: Sha256::of(&[input.attempt.as_bytes()]), ruling, grounds })
            })
            .await?;
        Ok(v1::ClaimResponse { permitted: true, request: Some(self.present(&answer)?), cursor: Some(cursor) })
    }

    /// Judging is pure, so the same action, asker and policy give the same ruling, and the ledger checks that
    /// the action is the same. A job may claim at another site than it asked at.
    fn ruling_stands(&self, call: &Call, view: &View, request: &Request) -> bool {
        request.policy_generation == view.head.policy_generation
            && request.id.number > self.sequence_at_start
            && request.stage.state().is_open()
            && call.caller.role == Role::Agent
            && request.asker.context != Context::Cron
    }

    fn judge_again(
        &self,
        call: &Call,
        policy: &Policy,
        action: &Action,
        request: &Request,
    ) -> Reply<(Ruling<Terms>, Grounds)> {
        let asker = Asker { context: judge::context_of(call, request.asker.context), ..request.asker.clone() };
        let judgement = self.judge(call, policy, action, &asker, false);
        let ruling =
            judge::ruling(&judgement, || judge::ledger_terms(&policy.terms(&asker.agent, &judgement.rules), &asker));
        let brief = Brief { messages: judgement.messages, ..self.open_brief(request)? };
        Ok((ruling, (judgement.rules, self.keys.seal(Sealing::Brief, &request.fingerprint.card.0, &brief)?)))
    }

    pub async fn report(&self, call: &Call, input: v1::ReportRequest) -> Reply<v1::ReportResponse> {
        let id = self.request_id(&input.id).await?;
        let v1::Outcome { succeeded, exit_code, detail } =
            input.outcome.ok_or_else(|| ApiError::invalid("`outcome` is required"))?;
        let owner = requests::find(&*self.log.view()?, call, id)?.fingerprint.card;
        let detail = self.seal_remark(&owner.0, &input::remark("outcome.detail", &detail)?)?;
        let report = Report {
            id,
            attempt: Sha256::of(&[input.attempt.as_bytes()]),
            outcome: Outcome { succeeded, exit_code, detail },
        };
        let Committed { answer, cursor } = self.commit(call, report).await?;
        Ok(v1::ReportResponse { request: Some(self.present(&answer)?), cursor: Some(cursor) })
    }

    pub async fn cancel(&self, call: &Call, input: v1::CancelRequest) -> Reply<v1::CancelResponse> {
        let id = input::request_id(&input.id)?;
        if call.run.is_some() {
            requests::find(&*self.log.view()?, call, id)?;
        }
        let Committed { answer, cursor } = self.commit(call, Cancel { id }).await?;
        Ok(v1::CancelResponse { request: Some(self.present(&answer)?), cursor: Some(cursor) })
    }
}

fn allowed_by_rule(
    checked: &Checked,
    brief: Brief,
    rules: Vec<String>,
    policy_generation: u64,
    cursor: v1::Cursor,
) -> v1::SubmitResponse {
    let Asker { agent, session, context, site } = checked.asker.clone();
    let request = v1::Request {
        state: State::Allowed.into(),
        basis: Basis::Rule.into(),
        agent,
        session,
        context: context.into(),
        site,
        tool: checked.action.tool().to_owned(),
        summary: brief.summary,
        notice: notice::ALLOWED.into(),
        rules,
        messages: brief.messages,
        policy_generation,
        ..Default::default()
    };
    v1::SubmitResponse { permitted: true, request: Some(request), deferred: false, cursor: Some(cursor) }
}
