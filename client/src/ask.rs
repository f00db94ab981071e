use std::time::Duration;

use countersign_proto::v1::{self, Context};
use tokio_util::sync::CancellationToken;

use crate::{Action, Permit};

type PendingHook = Box<dyn Fn(&v1::Request) + Send + Sync>;

/// An action, and the circumstances of asking for it. Pass it to [`Client::gate`](crate::Client::gate).
#[must_use]
pub struct Ask {
    pub(crate) action: Action,
    pub(crate) submit: v1::SubmitRequest,
    pub(crate) timeout: Option<Duration>,
    pub(crate) patience: Option<Duration>,
    pub(crate) reach_within: Option<Duration>,
    pub(crate) cancellation: CancellationToken,
    pub(crate) on_pending: Option<PendingHook>,
    pub(crate) continues: Option<Permit>,
}

impl Ask {
    /// Headless, and in no session, until told otherwise.
    pub fn new(action: Action) -> Self {
        Self {
            action,
            submit: v1::SubmitRequest { wants_receipt: true, ..Default::default() },
            timeout: None,
            patience: None,
            reach_within: None,
            cancellation: CancellationToken::new(),
            on_pending: None,
            continues: None,
        }
    }

    /// The agent's conversation or the job's name. Asking again in it rejoins an open request.
    pub fn session(mut self, session: impl Into<String>) -> Self {
        self.submit.session = session.into();
        self
    }

    pub fn context(mut self, context: Context) -> Self {
        self.submit.context = context.into();
        self
    }

    /// Why, for the person who decides.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.submit.reason = reason.into();
        self
    }

    /// The same key names the same request, so an action under it is permitted by people once at most.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.submit.idempotency_key = key.into();
        self
    }

    /// The chat that the asking came from, such as `slack:C0OPS/1712.0001`.
    pub fn reply_to(mut self, target: impl Into<String>) -> Self {
        self.submit.reply_to = target.into();
        self
    }

    /// Says that the agent's own approvals switch is off. It counts only where policy lets it.
    pub fn wishes_bypass(mut self, wishes: bool) -> Self {
        self.submit.wishes_bypass = wishes;
        self
    }

    /// Passes on the tool's word that it changes nothing. It counts only where policy has `trust_read_only`.
    pub fn read_only_hint(mut self, is_read_only: bool) -> Self {
        self.submit.read_only_hint = is_read_only;
        self
    }

    /// Promises to act on the permit's [`edited_args`](Permit::edited_args), if it has any. Only then may people edit.
    pub fn accept_edits(mut self, accepts: bool) -> Self {
        self.submit.accepts_edits = accepts;
        self
    }

    /// Adds to what comes back with the request, and in webhooks. It is not masked.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.submit.metadata.insert(key.into(), value.into());
        self
    }

    /// `false` saves the broker a signature, if no other service will check the permit.
    pub fn with_receipt(mut self, wants: bool) -> Self {
        self.submit.wants_receipt = wants;
        self
    }

    /// For the next step of an action that `permit` began. People are not asked again, unless policy now wants
    /// more than they gave. A freeze, or a rule that now denies, refuses it.
    pub fn continuing(self, permit: Permit) -> Self {
        Self { continues: Some(permit), ..self }
    }

    /// The request expires after this long, if policy does not end it sooner.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        // To the broker, zero is no timeout at all.
        self.submit.timeout = Some(timeout.max(Duration::from_millis(1)).into());
        self.timeout = Some(timeout);
        self
    }

    /// The call stops waiting after this long, and leaves the request open. Zero does not wait.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// How long to try for a first answer from the broker: by default five seconds, or fifteen if it says
    /// that it is not ready. Once the request is stored, the call rides out any outage until the request's deadline.
    pub fn reach_within(self, reach_within: Duration) -> Self {
        Self { reach_within: Some(reach_within), ..self }
    }

    /// Cancelling the token withdraws the request. Merely dropping the call leaves it open.
    pub fn cancelled_by(self, cancellation: CancellationToken) -> Self {
        Self { cancellation, ..self }
    }

    /// Called when the call starts to wait for people.
    pub fn on_pending(self, hook: impl Fn(&v1::Request) + Send + Sync + 'static) -> Self {
        Self { on_pending: Some(Box::new(hook)), ..self }
    }
}
