//! Submit, wait, claim.

use std::pin::pin;
use std::time::Duration;

use countersign_proto::time::time_until;
use countersign_proto::v1::{self, Context, Reason, State};
use tokio::time::{Instant, timeout};

use crate::config::variable;
use crate::observe::{self, PastLooks, ROUNDS_MAX};
use crate::{Action, Ask, Client, Deadline, Error, Keys, Permit, Refusal, RefusalKind, Word, rpc};

/// Allowed past a deadline for the broker's own word on it to arrive.
const GRACE: Duration = Duration::from_secs(2);
/// Short enough for the proxies that cut a silent call.
const WAIT_MAX: Duration = Duration::from_secs(25);
const WAIT_MIN: Duration = Duration::from_millis(200);

impl Client {
    /// Asks, waits for people if policy wants them, and claims the approval. Act only on `Ok`.
    pub async fn gate(&self, ask: Ask) -> Result<Permit, Refusal> {
        let limit =
            ask.timeout.map(|timeout| timeout.saturating_add(WAIT_MIN * 5)).into_iter().chain(ask.patience).min();
        let limit = limit.and_then(|limit| Instant::now().checked_add(limit));
        if let Some(Permit { request, attempt, .. }) = ask.continues.as_ref().filter(|it| !it.attempt.is_empty()) {
            // The broker judges a repeated claim afresh. If that fails, only asking anew tells why.
            let claim = v1::ClaimRequest { attempt: attempt.clone(), ..claim_of(&ask, &request.id) };
            match self.claim_until(reach_by(&ask, limit), &ask.action, claim, Vec::new()).await {
                Err(refusal) if refusal.kind() != RefusalKind::Unreachable => {}
                answer => return answer,
            }
        }
        loop {
            match self.gate_once(&ask, limit).await {
                // Another caller that had rejoined the request won it, so this one needs its own.
                Err(refusal) if refusal.kind() == RefusalKind::Spent && ask.submit.idempotency_key.is_empty() => {}
                answer => return answer,
            }
        }
    }

    /// Spends an approval by presenting its action again. It is also judged for the context in `$COUNTERSIGN_CONTEXT`.
    pub async fn claim(&self, id: &str, action: &Action) -> Result<Permit, Refusal> {
        self.claim_until(Deadline::usual(), action, new_claim(id), Vec::new()).await
    }

    /// As [`claim`](Self::claim), and promises to act on the permit's [`edited_args`](Permit::edited_args).
    pub async fn claim_accepting_edits(&self, id: &str, action: &Action) -> Result<Permit, Refusal> {
        let claim = v1::ClaimRequest { accepts_edits: true, ..new_claim(id) };
        self.claim_until(Deadline::usual(), action, claim, Vec::new()).await
    }

    /// The keys that [`verify`](crate::verify) receipts. Keep them, and fetch them again for a key that they lack.
    pub async fn receipt_keys(&self) -> Result<Keys, Error> {
        let jwks = rpc!(self, approvals.get_receipt_keys, v1::GetReceiptKeysRequest {}).await?.jwks;
        jwks.parse().map_err(|_| Error::Rejected { reason: Reason::Internal, message: "its keys are not valid".into() })
    }

    async fn gate_once(&self, ask: &Ask, limit: Option<Instant>) -> Result<Permit, Refusal> {
        let (submitted, looks) = self.submit(ask, limit).await?;
        let v1::SubmitResponse { permitted, request, deferred, cursor, receipt, .. } = submitted;
        let request = request.unwrap_or_default();
        if permitted && request.state() == State::Allowed && !ask.cancellation.is_cancelled() {
            return Ok(Permit { client: self.clone(), request, attempt: String::new(), args: String::new(), receipt });
        }
        let settling = async {
            let decided =
                if deferred { request.clone() } else { self.wait(ask, request.clone(), cursor, limit).await? };
            match decided.state() {
                State::Approved => {
                    let (claim, looks) = (claim_of(ask, &decided.id), looks.renewed());
                    self.claim_until(give_up_at(&decided, limit), &ask.action, claim, looks).await
                }
                _ => Err(Refusal::of(decided)),
            }
        };
        match ask.cancellation.run_until_cancelled(settling).await {
            Some(answer) => answer.map_err(|refusal| refusal.about(&request)),
            None => Err(self.withdraw(request.id).await),
        }
    }

    /// Also returns the questions about the disk that it answered on the way.
    async fn submit(&self, ask: &Ask, limit: Option<Instant>) -> Result<(v1::SubmitResponse, PastLooks), Refusal> {
        let key = Some(ask.submit.idempotency_key.clone()).filter(|key| !key.is_empty());
        let key = key.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let (mut action, mut looks) = (observing(&ask.action), PastLooks::default());
        for _ in 0..ROUNDS_MAX {
            let submit =
                v1::SubmitRequest { action: Some(action.clone()), idempotency_key: key.clone(), ..ask.submit.clone() };
            let mut submitting = pin!(rpc!(self, approvals.submit, submit, reach_by(ask, limit)));
            let submitted = match ask.cancellation.run_until_cancelled(&mut submitting).await {
                Some(submitted) => submitted?,
                // It may be on its way, and only its answer tells which request to withdraw.
                None => timeout(GRACE, submitting).await.ok().and_then(Result::ok).ok_or_else(Refusal::withdrawn)?,
            };
            if submitted.looks.is_empty() {
                return Ok((submitted, looks));
            }
            looks.add(&submitted.looks);
            let looking =
                ask.cancellation.run_until_cancelled(observe::in_time(submitted.looks, ask.action.sandbox_works));
            action.observations.extend(looking.await.ok_or_else(Refusal::withdrawn)?);
        }
        Err(too_many_rounds().into())
    }

    /// Returns a pending request only at `limit`.
    async fn wait(
        &self,
        ask: &Ask,
        mut request: v1::Request,
        min_cursor: Option<v1::Cursor>,
        limit: Option<Instant>,
    ) -> Result<v1::Request, Refusal> {
        let time_left = || limit.map_or(WAIT_MAX, |limit| limit - Instant::now());
        let goes_on = |request: &v1::Request| request.state() == State::Pending && !time_left().is_zero();
        if let Some(on_pending) = ask.on_pending.as_ref().filter(|_| goes_on(&request)) {
            on_pending(&request);
        }
        while goes_on(&request) {
            let waiting = |client: Client, id| {
                // Worked out for each try, so that one made after an outage still ends in time.
                let until_deadline = request.deadline.map(time_until).unwrap_or_default().clamp(WAIT_MIN, WAIT_MAX);
                let timeout = Some(until_deadline.min(time_left()).max(Duration::from_millis(1)).into());
                async move { client.approvals().wait(v1::WaitRequest { id, timeout, min_cursor }).await }
            };
            request = self
                .call_until(give_up_at(&request, limit), request.id.clone(), waiting)
                .await?
                .request
                .unwrap_or_default();
        }
        Ok(request)
    }

    /// `looks` are questions that the broker is expected to ask. Answering them first saves a round trip.
    async fn claim_until(
        &self,
        deadline: Deadline,
        action: &Action,
        claim: v1::ClaimRequest,
        looks: Vec<v1::Look>,
    ) -> Result<Permit, Refusal> {
        let claiming = async {
            let (sandbox_works, mut action) = (action.sandbox_works, observing(action));
            if !looks.is_empty() {
                action.observations.extend(observe::in_time(looks, sandbox_works).await);
            }
            for _ in 0..ROUNDS_MAX {
                let claim = v1::ClaimRequest { action: Some(action.clone()), ..claim.clone() };
                let claimed = rpc!(self, approvals.claim, claim, deadline).await?;
                if claimed.looks.is_empty() {
                    return Ok(claimed);
                }
                action.observations.extend(observe::in_time(claimed.looks, sandbox_works).await);
            }
            Err(too_many_rounds())
        };
        match claiming.await {
            Ok(v1::ClaimResponse { permitted: true, request: Some(request), args, receipt, .. })
                if request.state() == State::Claimed =>
            {
                Ok(Permit { client: self.clone(), request, attempt: claim.attempt, args, receipt })
            }
            Ok(response) => Err(Refusal::of(response.request.unwrap_or_default())),
            Err(error) if matches!(error.reason(), Some(Reason::NotApproved | Reason::Spent)) => {
                let get = v1::GetRequestRequest { id: claim.id, min_cursor: None };
                Err(Refusal::of(rpc!(self, approvals.get_request, get, deadline).await?.request.unwrap_or_default()))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn withdraw(&self, id: String) -> Refusal {
        match rpc!(self, approvals.cancel, v1::CancelRequest { id }, Instant::now() + GRACE).await {
            Ok(v1::CancelResponse { request: Some(request), .. }) if request.state() == State::Cancelled => {
                Refusal::of(request)
            }
            _ => Refusal::withdrawn(),
        }
    }
}

fn observing(action: &Action) -> v1::Action {
    v1::Action { observes: action.observes, ..action.to_wire() }
}

fn too_many_rounds() -> Error {
    let message = format!("its paths raise more than {ROUNDS_MAX} rounds of questions about the disk");
    Error::Rejected { reason: Reason::TooLarge, message }
}

fn new_claim(id: &str) -> v1::ClaimRequest {
    let named = |word: String| Context::from_word(&word).unwrap_or(Context::Headless);
    let context = variable("COUNTERSIGN_CONTEXT").map(named).unwrap_or_default().into();
    let attempt = format!("{:032x}", rand::random::<u128>());
    v1::ClaimRequest { id: id.into(), attempt, context, wants_receipt: true, ..Default::default() }
}

fn claim_of(ask: &Ask, id: &str) -> v1::ClaimRequest {
    let v1::SubmitRequest { context, accepts_edits, wants_receipt, .. } = ask.submit;
    v1::ClaimRequest { context, accepts_edits, wants_receipt, ..new_claim(id) }
}

/// When to stop trying for the broker's first answer.
fn reach_by(ask: &Ask, limit: Option<Instant>) -> Deadline {
    within(ask.reach_within.map_or_else(Deadline::usual, |span| (Instant::now() + span).into()), limit)
}

/// When to stop trying to reach the broker about an open request.
fn give_up_at(request: &v1::Request, limit: Option<Instant>) -> Deadline {
    within((Instant::now() + request.deadline.map(time_until).unwrap_or_default() + GRACE).into(), limit)
}

/// `deadline`, or just after the caller's own limit if that comes first.
fn within(deadline: Deadline, limit: Option<Instant>) -> Deadline {
    limit.map_or(deadline, |limit| deadline.at_the_latest(limit.max(Instant::now()) + GRACE))
}
