//! What follows an answer: claim, report and cancel.

use std::ops::ControlFlow::{Break, Continue};

use countersign_policy::{Action, Policy};
use countersign_proto::v1::{self, Context, Reason, Role};
use prost::Message;

use super::editing::Presented;
use super::judge::{Circumstances, Judged};
use super::subject::Subject;
use super::{Api, ApiError, Call, Reply, input, judge, requests, terms};
use crate::keys::{Digests, Sealing, Sha256};
use crate::ledger::{Asker, Brief, Cancel, Claim, Outcome, Rejection, Report, Request, Ruling, Stage};
use crate::log::{Committed, View};

const ATTEMPT_LENGTH_MIN: usize = 16;

impl Api {
    pub async fn claim(&self, call: &Call, input: v1::ClaimRequest) -> Reply<v1::ClaimResponse> {
        let id = self.request_id(&input.id).await?;
        if input.attempt.len() < ATTEMPT_LENGTH_MIN {
            return Err(ApiError::invalid("`attempt` must be a random text of 16 characters or more"));
        }
        let (bytes, attempt) = (input.encoded_len(), Sha256::of(&[input.attempt.as_bytes()]));
        let context = input::known("context", input.context)?;
        let stage = requests::find(&*self.log.view()?, call, id)?.stage;
        let call = &call.vital_if(matches!(stage, Stage::Approved { .. }));
        let subject = self.in_turn(call, bytes, || self.subject(call, input.action, None)).await?;
        let command = |view: &View, _: &Policy| {
            let request = requests::find(view, call, id)?;
            let Presented { digests, edited } = self.presented(view, &request, &subject, input.accepts_edits)?;
            let action = edited.as_ref().unwrap_or(&subject.action);
            let mut judgements = self.judge_claim(call, view, action, &request, context)?;
            for (asker, judged) in &mut judgements {
                let looks = self.looks(judged, call, asker, view)?;
                if !looks.is_empty() {
                    return Ok(Break(looks));
                }
            }
            if !digests.contains(&request.fingerprint.action) {
                return Err(self.action_changed(&subject, &request)?);
            }
            Ok(Continue((self.claim_command(digests, &request, judgements, attempt)?, edited)))
        };
        let (Committed { answer, cursor }, edited) = match self.commit_judged(call, bytes, command).await? {
            Break(looks) => return Ok(v1::ClaimResponse { looks, ..Default::default() }),
            Continue(committed) => committed,
        };
        let (request, action) = (self.present(&answer)?, edited.as_ref().unwrap_or(&subject.action));
        let receipt = match input.wants_receipt {
            true => self.in_turn(call, bytes, || self.receipt(&request, action, Some(&answer), None)).await?,
            false => String::new(),
        };
        let (args, cursor) = (edited.as_ref().map(Action::args).unwrap_or_default(), Some(cursor));
        Ok(v1::ClaimResponse { permitted: true, request: Some(request), cursor, looks: Vec::new(), args, receipt })
    }

    /// A claim is judged for the context that it states, and for each in which the request was asked for.
    fn judge_claim(
        &self,
        call: &Call,
        view: &View,
        action: &Action,
        request: &Request,
        stated: Context,
    ) -> Reply<Vec<(Asker, Judged)>> {
        let has_paid = matches!(request.stage, Stage::Claimed { .. });
        let is_new = ![Context::Unspecified, request.asker.context].contains(&stated);
        let others = request.joined_from.iter().chain(is_new.then_some(&stated));
        let judge = |context: &Context| {
            let asker = Asker { context: judge::context_of(call, *context), ..request.asker.clone() };
            let judged = self.judge(view, action, Circumstances { has_paid, ..Circumstances::of(call, &asker) })?;
            Ok((asker, judged))
        };
        std::iter::once(&request.asker.context).chain(others).map(judge).collect()
    }

    fn claim_command(
        &self,
        action: Digests,
        request: &Request,
        judgements: Vec<(Asker, Judged)>,
        attempt: Sha256,
    ) -> Reply<Claim> {
        let (mut rulings, mut grounds, mut charges) = (Vec::new(), None, Vec::new());
        for (asker, Judged { judgement, ruling, charges: own, .. }) in judgements {
            charges.extend(own);
            let is_refused = matches!(ruling, Ruling::Refuse(_));
            if is_refused || (grounds.is_none() && judgement.rules != request.rules) {
                let brief = Brief { messages: judgement.messages, ..self.open_brief(request)? };
                grounds = Some((judgement.rules, self.keys.seal(Sealing::Brief, &request.fingerprint.card.0, &brief)?));
            }
            rulings.push(ruling.map(|stated| terms::ledger_terms(stated, &asker)));
        }
        charges.sort_by(|a, b| a.rule.cmp(&b.rule));
        charges.dedup_by(|a, b| a.rule == b.rule);
        Ok(Claim { id: request.id, action, attempt, rulings, grounds, edits: request.edits.len(), charges })
    }

    fn action_changed(&self, subject: &Subject, request: &Request) -> Reply<ApiError> {
        let parts = subject.differences(&request.tool, &self.open_brief(request)?.place);
        if parts.is_empty() {
            return Ok(Rejection::ActionChanged.into());
        }
        let (parts, advice) = (parts.join(" and "), "present it unchanged, or ask for the new one");
        let message = format!("this is not the action that was approved, since it differs in its {parts}; {advice}");
        Ok(ApiError::new(Reason::ActionChanged, message))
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
        let id = self.request_id(&input.id).await?;
        // A person has a vote for that, if the request is theirs to answer.
        if call.caller.role == Role::Person && requests::find(&*self.view_at(None).await?, call, id)?.stage.is_pending()
        {
            let message = "a person may withdraw an approval, and this request is still pending; deny it instead";
            return Err(self.forbid(call, None, ApiError::new(Reason::WrongRole, message)).await);
        }
        let call = &call.vital_if(requests::find(&*self.log.view()?, call, id)?.stage.state().is_open());
        let Committed { answer, cursor } =
            self.commit(call, Cancel { id, with_grant: !call.caller.is_asker() }).await?;
        Ok(v1::CancelResponse { request: Some(self.present(&answer)?), cursor: Some(cursor) })
    }
}
