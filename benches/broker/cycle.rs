//! The full cycle: submit, wait and vote, claim.

use std::time::Duration;

use countersign_client::Client;
use countersign_client::v1::{self, Decision, State};
use countersign_tests::{Broker, Nats, Setup};
use serde_json::{Value, json};

use crate::load::{self, CALLERS};

pub async fn measure(span: Duration, has_nats: bool) -> Value {
    let nats = if has_nats { Some(Nats::start().await) } else { None };
    let broker = Broker::with(Setup { nats: nats.as_ref(), ..Setup::default() }).await;
    let clients = [(broker.agent(), broker.admin())];
    json!({ "c1": rate(&clients, 1, span).await, "c64": rate(&clients, CALLERS, span).await })
}

/// The callers are shared out over `clients`, each of which is an agent and a person.
pub async fn rate(clients: &[(Client, Client)], callers: usize, span: Duration) -> Value {
    // A run ends with nothing open, so another may use the same commands.
    load::rate(callers, span, async |caller, step| {
        let (agent, person) = clients.get(caller % clients.len()).unwrap();
        cycle(agent, person, load::deployment(caller, step)).await;
    })
    .await
}

async fn cycle(agent: &Client, person: &Client, submit: v1::SubmitRequest) {
    let (mut agent, mut person, action) = (agent.approvals(), person.approvals(), submit.action.clone());
    let id = agent.submit(submit).await.unwrap().into_inner().request.unwrap().id;

    let wait = agent.wait(v1::WaitRequest { id: id.clone(), ..Default::default() });
    let vote =
        person.vote(v1::VoteRequest { id: id.clone(), decision: Decision::Approve.into(), ..Default::default() });
    let (decided, _) = tokio::try_join!(wait, vote).unwrap();
    assert_eq!(decided.into_inner().request.unwrap().state(), State::Approved);

    let claim =
        v1::ClaimRequest { id, action, attempt: format!("{:032x}", rand::random::<u128>()), ..Default::default() };
    assert!(agent.claim(claim).await.unwrap().into_inner().permitted);
}
