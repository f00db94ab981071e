//! `list`, `show` and `cancel`.

use countersign_client::v1::{self, State};
use countersign_client::{Word, rpc};

use super::one_of;
use crate::output::{card, json, text};
use crate::{Exit, Global, Outcome};

const STATES: &[&str] = &["pending", "approved", "claimed", "denied", "expired", "cancelled", "refused", "allowed"];

#[derive(clap::Args)]
pub struct List {
    /// List the requests in these states instead
    #[arg(long, value_delimiter = ',', default_value = "pending", ignore_case = true, value_parser = one_of::<State>(STATES))]
    state: Vec<State>,
    /// List the requests in every state
    #[arg(long, conflicts_with = "state")]
    all: bool,
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this session's
    #[arg(long, value_name = "S")]
    session: Option<String>,
}

impl List {
    pub async fn execute(self, global: &Global) -> Outcome {
        let filter = v1::ListRequestsRequest {
            states: self.state.into_iter().filter(|_| !self.all).map(Into::into).collect(),
            agent: self.agent.unwrap_or_default(),
            session: self.session.unwrap_or_default(),
            page_size: 1000,
            ..Default::default()
        };
        let requests = global.person_or_asker()?.requests(filter).await?;
        let rows = requests.iter().map(|request| {
            let left = text::time_left(request.deadline);
            [
                request.id.clone(),
                request.state().word(),
                left,
                request.agent.clone(),
                request.session.clone(),
                request.heading().to_owned(),
            ]
        });
        global.finish(
            &json::each(&requests),
            text::table(["ID", "STATE", "LEFT", "AGENT", "SESSION", "ACTION"], rows, "No requests."),
        )
    }
}

#[derive(clap::Args)]
pub struct Show {
    id: String,
}

impl Show {
    pub async fn execute(self, global: &Global) -> Outcome {
        let request = global.person_or_asker()?.request(&self.id).await?;
        global.finish(&json::Whole(&request), card::render(&request))
    }
}

#[derive(clap::Args)]
pub struct Cancel {
    id: String,
}

impl Cancel {
    pub async fn execute(self, global: &Global) -> Outcome {
        let client = global.person_or_asker()?;
        let request =
            rpc!(client, approvals.cancel, v1::CancelRequest { id: self.id }).await?.request.unwrap_or_default();
        if request.state() == State::Cancelled {
            return global.finish(&json::Whole(&request), format_args!("{} is cancelled.", request.id));
        }
        global.finish(
            &json::Whole(&request),
            format_args!("Too late: {} was already {}.", request.id, text::status(&request)),
        )?;
        Ok(Exit::LOST)
    }
}
