//! Where a request stands, in words for a model. They say what to do next, and never how to lift the gate.

use std::collections::BTreeMap;

use countersign_proto::v1::{self, Cause, Decision, State};

pub const ALLOWED: &str = "This action is allowed.";
const NO_WAY_ROUND: &str = "Do not retry it or reach the same result another way.";

pub fn notice(request: &v1::Request) -> String {
    let id = &request.id;
    let said: String = request.messages.iter().map(|message| format!(" {message}")).collect();
    match request.state() {
        State::Allowed => ALLOWED.into(),
        State::Pending => format!("Request {id} is waiting for a person's approval. Do not act on it yet."),
        State::Approved => format!("Request {id} is approved. The approval must be claimed before acting."),
        State::Claimed if !request.edits.is_empty() => edited(request),
        State::Claimed => format!("Request {id} was approved, and the approval has been used."),
        State::Denied => denied(request),
        State::Expired if request.was_approved => {
            format!(
                "Request {id} was approved, but the approval was not used in time. Ask again if it is still needed."
            )
        }
        State::Expired => format!(
            "Nobody answered request {id} in time. Silence is not consent: do not perform the action or reach the \
             same result another way. Tell the user that it is still undecided."
        ),
        State::Cancelled => format!("Request {id} was cancelled. Do not perform the action."),
        State::Refused | State::Unspecified => match request.cause() {
            Cause::Floor => format!("This action is never permitted.{said} {NO_WAY_ROUND}"),
            Cause::Rule if request.was_approved => {
                format!(
                    "Policy changed after request {id} was approved, and that approval no longer covers it.{said} Do not perform the action."
                )
            }
            Cause::Rule | Cause::Unspecified => format!("Policy does not permit this action.{said} {NO_WAY_ROUND}"),
            Cause::Unattended => format!(
                "This action needs a person's approval, and this run is unattended, so nobody was asked.{said} \
                 {NO_WAY_ROUND} Report that it was not done."
            ),
            Cause::Undeliverable => format!(
                "This action needs a person's approval, and the request could not reach anyone who can give it. \
                 {NO_WAY_ROUND} Report that it was not done."
            ),
            Cause::Repeated => format!(
                "This action, or several others, were denied a short while ago in this session, so nobody was asked \
                 again. {NO_WAY_ROUND} If a person asked for changes, make them. Otherwise ask the user how to go on."
            ),
            Cause::Frozen => "An operator has paused this agent's actions. Stop, and tell the user.".into(),
            Cause::Limit => {
                "This agent has asked for too many approvals (limits.pending_per_agent). Do not perform the \
                             action. Wait for the open requests to be answered."
                    .into()
            }
        },
    }
}

fn denied(request: &v1::Request) -> String {
    let denial = request.votes.iter().find(|vote| vote.decision() == Decision::Deny);
    let person = denial.map_or("A person", |vote| &vote.person);
    if let Some(vote) = denial.filter(|vote| vote.revise) {
        let reason = &vote.reason;
        return format!(
            "{person} asks for changes. Do not perform the action as it is: change it, and try again. What they want: {reason}"
        );
    }
    let reason = denial.filter(|vote| !vote.reason.is_empty()).map(|vote| format!(" Their reason: {}", vote.reason));
    format!("{person} denied this action. {NO_WAY_ROUND}{}", reason.unwrap_or_default())
}

fn edited(request: &v1::Request) -> String {
    let changes = BTreeMap::from_iter(request.edits.iter().flat_map(|edit| &edit.changes));
    let changes = Vec::from_iter(changes.into_iter().map(|(name, value)| format!("{name} = {value}")));
    format!(
        "{} edited this action before it was approved. It is performed with {}, and not as you asked. \
         Tell the user, and do not make up the difference another way.",
        request.editors(),
        changes.join(", ")
    )
}
