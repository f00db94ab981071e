//! Submit: an agent asks.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use countersign_policy::{self as policy, Policy};
use countersign_proto::v1::{self, Basis, State};
use prost::Message;

use super::describing::{Extras, describe};
use super::job_asking::JobAsking;
use super::judge::{self, Circumstances, Judged};
use super::subject::Subject;
use super::{Api, Call, Reply, input, notice, terms};
use crate::keys::{Digested, Sealing};
use crate::ledger::{
    AllowedByRule, Asker, Asking, Brief, Handling, Hold, KeyDigests, Origin, Request, Ruling, Submit, Submitted,
    is_frozen,
};
use crate::log::{Committed, View};
use crate::settings::Audit;

/// A submit whose fields have been checked.
struct Checked {
    subject: Subject,
    asker: Asker,
    key: Option<KeyDigests>,
    reason: String,
    timeout: Option<Duration>,
    reply_to: String,
    wishes_bypass: bool,
    accepts_edits: bool,
    wants_receipt: bool,
    metadata: BTreeMap<String, String>,
}

impl Checked {
    fn circumstances(&self, call: &Call) -> Circumstances<'_> {
        Circumstances { wishes_bypass: self.wishes_bypass, ..Circumstances::of(call, &self.asker) }
    }
}

/// What an asker is told of an action that rules alone allow, since that leaves no request.
struct Allowance {
    brief: Brief,
    rules: Vec<String>,
    policy_generation: u64,
    observes: bool,
    confinement: Option<v1::Confinement>,
    is_editable: bool,
}

impl Api {
    pub async fn submit(&self, call: &Call, input: v1::SubmitRequest) -> Reply<v1::SubmitResponse> {
        let bytes = input.encoded_len();
        let checked = self.in_turn(call, bytes, || self.check_submit(call, input)).await?;
        let (mut response, stored) = self.answer(call, bytes, &checked).await?;
        if let Some(shown) = response.request.as_ref().filter(|_| response.permitted && checked.wants_receipt) {
            let receipt = || self.receipt(shown, &checked.subject.action, stored.as_ref(), checked.key.as_ref());
            response.receipt = self.in_turn(call, bytes, receipt).await?;
        }
        Ok(response)
    }

    async fn answer(
        &self,
        call: &Call,
        bytes: usize,
        checked: &Checked,
    ) -> Reply<(v1::SubmitResponse, Option<Request>)> {
        if self.settings.audit == Audit::Relaxed
            && let Some(response) = self.in_turn(call, bytes, || self.allow_before_recording(call, checked)).await?
        {
            return Ok((response, None));
        }
        let command = |view: &View, policy: &Policy| self.submit_command(call, checked, view, policy);
        let (Committed { answer, cursor }, allowance) = match self.commit_judged(call, bytes, command).await? {
            Continue(committed) => committed,
            Break(looks) => return Ok((v1::SubmitResponse { looks, ..Default::default() }, None)),
        };
        let Submitted { request: stored, permitted, deferred } = answer;
        let (observes, confinement) = (allowance.observes, allowance.confinement.clone().filter(|_| permitted));
        let request = match &stored {
            Some(request) => self.present(request)?,
            None => allowance.present(checked),
        };
        let request = Some(v1::Request { observed: permitted && observes, confinement, ..request });
        Ok((v1::SubmitResponse { permitted, request, deferred, cursor: Some(cursor), ..Default::default() }, stored))
    }

    fn check_submit(&self, call: &Call, input: v1::SubmitRequest) -> Reply<Checked> {
        let mut subject = self.subject(call, input.action, input.ahead)?;
        subject.action = subject.action.with_read_only_hint(input.read_only_hint);
        let mut asker = Asker {
            agent: call.caller.name.clone(),
            session: input::label("session", &input.session)?,
            context: judge::context_of(call, input::known("context", input.context)?),
            site: subject.action.place().site.clone(),
        };
        subject.job.iter().for_each(|job| job.identify(&mut asker));
        input::within("idempotency_key", &input.idempotency_key, 256)?;
        Ok(Checked {
            key: Some(subject.job.as_ref().and_then(JobAsking::key).unwrap_or(input.idempotency_key))
                .filter(|key| !key.is_empty())
                .map(|key| self.key_digests(&asker.agent, &key)),
            reason: input::remark("reason", &input.reason)?,
            timeout: input::duration("timeout", input.timeout)?,
            reply_to: input::label("reply_to", &input.reply_to)?,
            wishes_bypass: input.wishes_bypass,
            accepts_edits: input.accepts_edits,
            wants_receipt: input.wants_receipt,
            metadata: input::metadata(input.metadata)?,
            subject,
            asker,
        })
    }

    fn key_digests(&self, agent: &str, key: &str) -> KeyDigests {
        let time = uuid::Uuid::try_parse(key).ok().filter(|uuid| uuid.get_version_num() == 7);
        KeyDigests {
            order: time.map_or(0, |uuid| uuid.as_u64_pair().0),
            digests: self.keys.digest(Digested::IdempotencyKey, format!("{agent} {key}").as_bytes()),
        }
    }

    /// `None` unless rules alone allow the action, with no budget to keep.
    fn allow_before_recording(&self, call: &Call, checked: &Checked) -> Reply<Option<v1::SubmitResponse>> {
        let view = self.log.view()?;
        // The body may have come long after the headers, and the ledger will not see this caller.
        call.still_stands(&view)?;
        let judged = self.judge(&view, &checked.subject.action, checked.circumstances(call))?;
        let is_replay = checked.key.as_ref().map_or(Ok(None), |key| key.find(&view.tables))?.is_some();
        let is_frozen = is_frozen(&view.tables, &view.head, &checked.asker.agent)?;
        if !judged.is_allowed_by_rule() || !judged.charges.is_empty() || is_frozen || is_replay {
            return Ok(None);
        }
        let (asking, allowance) = self.asking(call, checked, judged, &view)?;
        let origin = Origin { traceparent: call.traceparent.clone(), ..Origin::default() };
        self.log.post(self.admit(call, checked.reason.len())?, origin, AllowedByRule { asking })?;
        let (request, cursor) = (Some(allowance.present(checked)), Some(view.head.cursor()));
        Ok(Some(v1::SubmitResponse { permitted: true, request, cursor, ..Default::default() }))
    }

    fn asking(&self, call: &Call, checked: &Checked, judged: Judged, view: &View) -> Reply<(Asking, Allowance)> {
        let Checked { subject, asker, reason, .. } = checked;
        let (action, job) = (&subject.action, judge::job_of(call, asker));
        let (read_only_hint, broker_home) = (action.read_only_hint(), self.home.clone());
        let past = v1::PastAction { job: job.into(), read_only_hint, broker_home, ..Default::default() };
        let extras =
            Extras { reason: reason.clone(), past, accepts_edits: checked.accepts_edits, original: Vec::new() };
        let (card, brief) = describe(view.policy()?, &judged, subject, asker, extras);
        let (is_editable, brief) = (card.is_editable(), Brief { metadata: checked.metadata.clone(), ..brief });
        let (card, card_hash) = self.seal_stored_card(&card)?;
        let policy::Judgement { rules, observes, unbypassed, confinement, .. } = judged.judgement;
        let confinement = confinement.map(crate::wire::confinement);
        let asking = Asking {
            asker: asker.clone(),
            tool: action.tool().into(),
            rules: rules.clone(),
            card,
            card_hash,
            can_look: action.place().sight != policy::Sight::Blind && job.is_empty(),
            would_deny: observes && unbypassed == policy::Verdict::Deny,
        };
        Ok((
            asking,
            Allowance {
                brief,
                rules,
                policy_generation: view.head.policy_generation,
                observes,
                confinement,
                is_editable,
            },
        ))
    }

    fn submit_command(
        &self,
        call: &Call,
        checked: &Checked,
        view: &View,
        policy: &Policy,
    ) -> Reply<ControlFlow<Vec<v1::Look>, (Submit, Allowance)>> {
        let mut judged = self.judge(view, &checked.subject.action, checked.circumstances(call))?;
        let looks = self.looks(&mut judged, call, &checked.asker, view)?;
        if !looks.is_empty() {
            return Ok(Break(looks));
        }
        let ruling = judged.ruling.map(|stated| self.hold(checked, policy, &judged, stated));
        let charges = std::mem::take(&mut judged.charges);
        let (mut asking, allowance) = self.asking(call, checked, judged, view)?;
        if asking.asker.session.is_empty() && matches!(&ruling, Ruling::Ask(hold) if hold.handling == Handling::Defer) {
            asking.asker.session = terms::DEFERRED_SESSION.into();
        }
        let submit = Submit {
            action: checked.subject.digests(&self.keys),
            brief: self.keys.seal(Sealing::Brief, &asking.card_hash.0, &allowance.brief)?,
            asking,
            ruling,
            key: checked.key.clone(),
            id_salt: rand::random(),
            charges,
            accepts_edits: checked.accepts_edits,
            is_editable: allowance.is_editable,
        };
        Ok(Continue((submit, allowance)))
    }

    fn hold(&self, checked: &Checked, policy: &Policy, judged: &Judged, stated: &policy::Terms) -> Hold {
        let Checked { subject, asker, reply_to, .. } = checked;
        let mut held = terms::ledger_terms(stated, asker);
        if !reply_to.is_empty() && !held.targets.contains(reply_to) && policy.permits_reply_to(&asker.agent, reply_to) {
            held.targets.insert(0, reply_to.clone());
        }
        let timeout = terms::timeout(stated, asker);
        let similar = judged.judgement.similar.as_ref().filter(|_| subject.takes_similar_grants());
        let offer = similar.and_then(|similar| similar.offer.as_ref());
        let digest = |key: &String| self.keys.digest(Digested::GrantReach, key.as_bytes());
        let mut hold = Hold {
            terms: held,
            // A denial holds whatever the environment, so that changing a variable gets no new card.
            asked: self.keys.digest(Digested::AskedEffects, &judged.judgement.asked(&subject.action)),
            reach: subject.digest(&self.keys, Digested::GrantReach, judged.judgement.reach(&subject.action)),
            handling: terms::handling(stated, asker),
            timeout: checked.timeout.map_or(timeout, |wished| wished.min(timeout)).into(),
            bypassable: stated.bypassable,
            breaker: terms::breaker(stated, asker),
            pending_limit: self.settings.limits.pending_per_agent,
            answer_by: None,
            needs: similar
                .iter()
                .flat_map(|similar| &similar.needs)
                .map(|keys| keys.iter().map(digest).collect())
                .collect(),
            offer: offer.iter().flat_map(|offer| &offer.keys).map(|key| digest(key).current).collect(),
        };
        subject.job.iter().for_each(|job| job.narrow(&mut hold, &self.keys));
        hold
    }
}

impl Allowance {
    fn present(self, checked: &Checked) -> v1::Request {
        let Asker { agent, session, context, site } = checked.asker.clone();
        v1::Request {
            state: State::Allowed.into(),
            basis: Basis::Rule.into(),
            agent,
            session,
            context: context.into(),
            site,
            tool: checked.subject.action.tool().to_owned(),
            summary: self.brief.summary,
            notice: notice::ALLOWED.into(),
            rules: self.rules,
            messages: self.brief.messages,
            metadata: self.brief.metadata,
            policy_generation: self.policy_generation,
            observed: self.observes,
            confinement: self.confinement,
            ..Default::default()
        }
    }
}
