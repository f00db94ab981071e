//! Resident memory: idle, and with many requests pending and callers waiting.

use std::time::Duration;

use countersign_client::v1;
use countersign_tests::{Broker, Setup};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::load::{self, CALLERS};

const PENDING: u64 = 100_000;
const WAITING: usize = 10_000;
/// Lets the broker take in every call, and give back what it no longer needs.
const SETTLE: Duration = Duration::from_secs(10);

pub async fn measure() -> Value {
    let settings = format!("[limits]\npending_per_agent = {PENDING}");
    let broker = Broker::with(Setup { settings: &settings, ..Setup::default() }).await;
    let agent = broker.agent();
    let hold = async |step| {
        let held = agent.approvals().submit(load::deployment(0, step)).await.unwrap().into_inner().request.unwrap();
        assert_eq!(held.state(), v1::State::Pending);
        held.id
    };
    let mut ids = vec![hold(0).await];
    tokio::time::sleep(SETTLE).await;
    let idle = resident_mb(&broker);

    ids.extend(stream::iter(1..PENDING).map(hold).buffer_unordered(CALLERS).collect::<Vec<_>>().await);
    ids.truncate(WAITING);
    let (shared, own) = (while_waiting(&broker, &ids, 100).await, while_waiting(&broker, &ids, WAITING).await);
    json!({ "idle_mb": idle, "waiting_on_100_connections_mb": shared, "waiting_on_their_own_mb": own })
}

async fn while_waiting(broker: &Broker, ids: &[String], connections: usize) -> f64 {
    let mut clients = Vec::new();
    for client in std::iter::repeat_with(|| broker.agent()).take(connections) {
        client.approvals().who_am_i(v1::WhoAmIRequest::default()).await.unwrap();
        clients.push(client);
    }
    let waits = ids.iter().zip(clients.iter().cycle()).map(async |(id, client)| {
        let ended = client.approvals().wait(v1::WaitRequest { id: id.clone(), ..Default::default() }).await;
        panic!("a wait ended early: {ended:?}");
    });
    tokio::select! {
        _ = join_all(waits) => unreachable!(),
        () = tokio::time::sleep(SETTLE) => resident_mb(broker),
    }
}

fn resident_mb(broker: &Broker) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.process.id())).unwrap();
    let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1).unwrap();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}
