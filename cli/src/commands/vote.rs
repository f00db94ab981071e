//! `approve` and `deny`.

use countersign_client::v1::{self, Decision, Scope, VoteResult};
use countersign_client::{Word, rpc};

use super::one_of;
use crate::output::{json, text};
use crate::{Exit, Global, Outcome};

#[derive(clap::Args)]
pub struct Approve {
    id: String,
    /// This request alone, the same effects for the rest of the session, or until revoked
    #[arg(long, default_value = "once", ignore_case = true, value_parser = one_of::<Scope>(&["once", "session", "always"]))]
    scope: Scope,
    /// Grant what the card offers for similar actions, and not just this one. It needs --scope session or always
    #[arg(long)]
    similar: bool,
}

impl Approve {
    pub async fn execute(self, global: &Global) -> Outcome {
        cast(
            v1::VoteRequest {
                id: self.id,
                decision: Decision::Approve.into(),
                scope: self.scope.into(),
                similar: self.similar,
                ..Default::default()
            },
            global,
        )
        .await
    }
}

#[derive(clap::Args)]
pub struct Deny {
    id: String,
    /// Why. The agent is told
    #[arg(long, value_name = "R", allow_hyphen_values = true)]
    reason: Option<String>,
}

impl Deny {
    pub async fn execute(self, global: &Global) -> Outcome {
        let reason = self.reason.unwrap_or_default();
        cast(v1::VoteRequest { id: self.id, decision: Decision::Deny.into(), reason, ..Default::default() }, global)
            .await
    }
}

async fn cast(vote: v1::VoteRequest, global: &Global) -> Outcome {
    let client = global.person()?;
    let response = rpc!(client, approvals.vote, vote).await?;
    let request = response.request.clone().unwrap_or_default();
    global.finish(&json::with(&request, "result", response.result().word()), text::vote_result(&response))?;
    Ok(if matches!(response.result(), VoteResult::Counted | VoteResult::Repeated) { Exit::OK } else { Exit::LOST })
}
