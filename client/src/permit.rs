//! The two ends of asking.

use countersign_proto::v1::{self, Cause, Reason, State};

use crate::{Client, Error, rpc};

/// Permission to perform one action, now. Only the broker's yes makes one.
#[must_use = "a permit is the only reason to act"]
pub struct Permit {
    pub(crate) client: Client,
    pub(crate) request: v1::Request,
    pub(crate) attempt: String,
    pub(crate) args: String,
    pub(crate) receipt: String,
}

impl Permit {
    pub fn request(&self) -> &v1::Request {
        &self.request
    }

    /// If a person edited the request, the JSON object to act on. The request's `notice` tells a model of it.
    pub fn edited_args(&self) -> Option<&str> {
        Some(self.args.as_str()).filter(|args| !args.is_empty())
    }

    /// For another service to [`verify`](crate::verify) within five minutes.
    pub fn receipt(&self) -> &str {
        &self.receipt
    }

    /// Tells the broker how the action went. What rules alone allowed has no request to keep it.
    pub async fn report(self, outcome: v1::Outcome) -> Result<(), Error> {
        if !self.request.id.is_empty() {
            let report = v1::ReportRequest { id: self.request.id, outcome: Some(outcome), attempt: self.attempt };
            rpc!(self.client, approvals.report, report).await?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Permit").field(&self.request.id).finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalKind {
    /// A person said no. No other kind blames one.
    Denied,
    Refused(Cause),
    /// Another caller used the approval.
    Spent,
    /// Still open. Asking again in the same session rejoins it.
    Pending,
    Expired,
    Cancelled,
    Unreachable,
    /// The call itself failed. [`Refusal::error`] says why.
    Failed,
}

/// Anything but permission. It displays as a short text fit to hand to a model.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    kind: RefusalKind,
    message: String,
    request: Option<Box<v1::Request>>,
    error: Option<Box<Error>>,
}

impl Refusal {
    pub fn kind(&self) -> RefusalKind {
        self.kind
    }

    /// The request as last seen, if there is one.
    pub fn request(&self) -> Option<&v1::Request> {
        self.request.as_deref()
    }

    /// The person who denied it wants it changed and asked for again.
    pub fn asks_for_changes(&self) -> bool {
        self.request().is_some_and(v1::Request::asks_for_changes)
    }

    /// What went wrong, for an operator. It can name settings and commands, so keep it from the model.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_deref()
    }

    /// For a request that does not permit its action.
    pub(crate) fn of(request: v1::Request) -> Self {
        let (kind, advice) = match request.state() {
            State::Denied => (RefusalKind::Denied, ""),
            State::Refused | State::Unspecified => (RefusalKind::Refused(request.cause()), ""),
            State::Expired => (RefusalKind::Expired, ""),
            State::Cancelled => (RefusalKind::Cancelled, ""),
            State::Pending | State::Approved if request.session.is_empty() => (RefusalKind::Pending, ""),
            State::Pending | State::Approved => (RefusalKind::Pending, " Retrying the same action later rejoins it."),
            State::Claimed | State::Allowed => (RefusalKind::Spent, ""),
        };
        let message = match kind {
            RefusalKind::Spent => {
                format!("The permission of request {} has been used. Do not perform the action again.", request.id)
            }
            _ => request.notice.clone() + advice,
        };
        Self { kind, message, request: Some(Box::new(request)), error: None }
    }

    pub(crate) fn withdrawn() -> Self {
        let message = "The request was cancelled. Do not perform the action.".into();
        Self { kind: RefusalKind::Cancelled, message, request: None, error: None }
    }

    pub(crate) fn about(self, request: &v1::Request) -> Self {
        Self { request: self.request.or_else(|| Some(Box::new(request.clone()))), ..self }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        const NOT_A_DECISION: &str =
            "Nobody has decided against it. Do not perform it or work around this; tell the user.";
        let (kind, message) = match &error {
            Error::Unreachable { .. } => (
                RefusalKind::Unreachable,
                format!("The approval service cannot be reached, so this action is not permitted. {NOT_A_DECISION}"),
            ),
            Error::Rejected { reason: Reason::Invalid | Reason::TooLarge | Reason::ActionChanged, message } => {
                (RefusalKind::Failed, format!("This action is not permitted, because it cannot be checked: {message}."))
            }
            Error::Rejected { reason: Reason::OverLimit, message } => {
                (RefusalKind::Failed, format!("This action is not permitted, because {message}. {NOT_A_DECISION}"))
            }
            Error::Rejected { .. } | Error::Config(_) => (
                RefusalKind::Failed,
                format!("The approval service could not check this action, so it is not permitted. {NOT_A_DECISION}"),
            ),
        };
        Self { kind, message, request: None, error: Some(Box::new(error)) }
    }
}

impl From<crate::ConfigError> for Refusal {
    fn from(error: crate::ConfigError) -> Self {
        Error::Config(error).into()
    }
}
