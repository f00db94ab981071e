//! `approve` and `deny`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use countersign_client::v1::{self, Decision, Scope, State, VoteResult};
use countersign_client::{Client, Word, rpc};

use countersign_policy::Shown;

use super::{assignment, one_of};
use crate::output::{json, note, text};
use crate::prompt::Prompt;
use crate::{Exit, Failure, Global, Outcome};

#[derive(clap::Args)]
pub struct Approve {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// This request alone, the same effects for the rest of the session, or until revoked
    #[arg(long, default_value = "once", ignore_case = true, value_parser = one_of::<Scope>(&["once", "session", "always"]))]
    scope: Scope,
    /// Grant what the card offers for similar actions, and not just this one. It needs --scope session or always
    #[arg(long)]
    similar: bool,
    /// Correct an argument first, where the card offers that. The result is judged afresh, and leaves no grant
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// How many edits it had when you read it. Without this, an edited card is shown again at a terminal
    #[arg(long, value_name = "N")]
    edits_seen: Option<u32>,
}

impl Approve {
    pub async fn execute(self, global: &Global) -> Outcome {
        let edits = BTreeMap::from_iter(self.set.iter().cloned());
        if edits.len() < self.set.len() {
            return Err(Failure::new(Exit::BAD_INPUT, "--set names an argument twice"));
        }
        if self.ids.len() > 1 && (!edits.is_empty() || self.edits_seen.is_some()) {
            return Err(Failure::new(Exit::BAD_INPUT, "--set and --edits-seen are for one request at a time"));
        }
        let client = global.person()?;
        let (decision, scope, similar) = (Decision::Approve.into(), self.scope.into(), self.similar);
        let vote = v1::VoteRequest { decision, scope, similar, edits, ..Default::default() };
        for_each(self.ids, async |id| {
            let edits_seen = match self.edits_seen {
                Some(seen) => seen,
                None => confirm_edits(&client, &id).await?,
            };
            cast(&client, v1::VoteRequest { id, edits_seen, ..vote.clone() }, global).await
        })
        .await
    }
}

/// Whoever types an id may have read the card before someone edited it.
async fn confirm_edits(client: &Client, id: &str) -> Result<u32, Failure> {
    let request = client.request(id).await?;
    let is_edited = request.state() == State::Pending && !request.edits.is_empty();
    if is_edited && !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        let (id, editors, count) = (&request.id, request.editors(), request.edits_count());
        let message =
            format!("{editors} edited {id}. Read it with `countersign show {id}`, and add --edits-seen {count}");
        return Err(Failure::new(Exit::UNDECIDED, message));
    }
    if is_edited && !Prompt::new().confirm(&request).await? {
        return Err(Failure::new(Exit::UNDECIDED, "nothing was approved"));
    }
    Ok(request.edits_count())
}

#[derive(clap::Args)]
pub struct Deny {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Why. The agent is told
    #[arg(long, value_name = "R", allow_hyphen_values = true)]
    reason: Option<String>,
    /// Ask for changes: the agent is told to try again, and the breaker does not count it
    #[arg(long, requires = "reason")]
    revise: bool,
}

impl Deny {
    pub async fn execute(self, global: &Global) -> Outcome {
        let (decision, reason) = (Decision::Deny.into(), self.reason.unwrap_or_default());
        let vote = v1::VoteRequest { decision, reason, revise: self.revise, ..Default::default() };
        let client = global.person()?;
        for_each(self.ids, async |id| cast(&client, v1::VoteRequest { id, ..vote.clone() }, global).await).await
    }
}

/// Goes on past a vote that fails, and ends as the first such one does.
async fn for_each(ids: Vec<String>, answer: impl AsyncFn(String) -> Outcome) -> Outcome {
    let mut outcome = Ok(Exit::OK);
    for id in ids {
        match (&outcome, answer(id.clone()).await) {
            (Ok(Exit::OK), own) => outcome = own,
            (_, Err(failure)) => note(Shown::line(&format!("{id}: {}", failure.message()))),
            _ => {}
        }
    }
    outcome
}

async fn cast(client: &Client, vote: v1::VoteRequest, global: &Global) -> Outcome {
    let response = rpc!(client, approvals.vote, vote).await?;
    let request = response.request.clone().unwrap_or_default();
    global.finish(&json::with(&request, "result", response.result().word()), text::vote_result(&response))?;
    Ok(if matches!(response.result(), VoteResult::Counted | VoteResult::Repeated) { Exit::OK } else { Exit::LOST })
}
