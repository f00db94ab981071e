//! The broker, the Rust SDK and the command line.

mod bad_input;
mod budgets;
mod bus;
mod claims;
mod command_line;
mod contexts;
mod edits;
mod freezes;
mod grants;
mod history;
mod home;
mod judgement;
mod main_job;
mod observed;
mod prompt;
mod receipts;
mod reload;
mod roles;
mod sdk;
mod secrecy;
mod sessions;
mod similar;
mod visibility;
mod votes;
mod wire;
mod workers;

use countersign_client::v1::{Cause, Reason, Request, State};
use countersign_client::{Client, Error};

const TWO_OF_SRE: &str = r#"
approvers = ["sre"]
quorum = 2

[people.ana]
groups = ["sre"]
slack = "T1/U1"
telegram = "101"

[people.ben]
groups = ["sre"]
"#;

fn denying(program: &str) -> String {
    format!("[[rule]]\nname = \"forbidden\"\nrun = [\"{program}\"]\nverdict = \"deny\"\nmessage = \"Not here.\"\n")
}

async fn state(client: &Client, id: &str) -> State {
    client.request(id).await.unwrap().state()
}

#[track_caller]
fn reason<T: std::fmt::Debug>(result: Result<T, Error>) -> Reason {
    result.unwrap_err().reason().expect("the broker answers")
}

#[track_caller]
fn assert_refused(request: &Request, cause: Cause) {
    assert_eq!((request.state(), request.cause()), (State::Refused, cause), "{request:#?}");
}
