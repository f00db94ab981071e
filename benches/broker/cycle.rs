//! The full cycle: an agent asks through the SDK, a person votes, and the SDK claims the approval.

use std::time::Duration;

use countersign_client::v1::{self, Decision};
use countersign_client::{Action, Ask, Client, Context};
use countersign_tests::{Broker, Nats, Setup, shell};
use serde_json::{Value, json};

use crate::load::{self, CALLERS};

/// With `observes`, the SDK answers policy's questions about the disk, as it does by default.
pub async fn measure(span: Duration, has_nats: bool, observes: bool) -> Value {
    let nats = if has_nats { Some(Nats::start().await) } else { None };
    let broker = Broker::with(Setup { nats: nats.as_ref(), ..Setup::default() }).await;
    let clients = [(broker.agent(), broker.admin())];
    json!({ "c1": rate(&clients, 1, span, observes).await, "c64": rate(&clients, CALLERS, span, observes).await })
}

/// The callers are shared out over `clients`, each of which is an agent and a person.
pub async fn rate(clients: &[(Client, Client)], callers: usize, span: Duration, observes: bool) -> Value {
    // A run ends with nothing open, so another may use the same commands.
    load::rate(callers, span, async |caller, step| {
        let (agent, person) = clients.get(caller % clients.len()).unwrap();
        let action = shell(&load::deploy_command(step));
        cycle(agent, person, if observes { action } else { action.unobserved() }, caller).await;
    })
    .await
}

async fn cycle(agent: &Client, person: &Client, action: Action, caller: usize) {
    let (tell, mut pending) = tokio::sync::mpsc::unbounded_channel();
    let ask = Ask::new(action).session(format!("session-{caller}")).context(Context::Chat);
    let gate = agent.gate(ask.on_pending(move |request| tell.send(request.id.clone()).unwrap()));
    let vote = async {
        let id = pending.recv().await.unwrap();
        person.approvals().vote(v1::VoteRequest { id, decision: Decision::Approve.into(), ..Default::default() }).await
    };
    let (permit, voted) = tokio::join!(gate, vote);
    assert!(permit.is_ok() && voted.is_ok(), "{permit:?} {voted:?}");
}
