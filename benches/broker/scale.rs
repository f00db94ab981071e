//! What the size of the store does to the cycle, and to a start after `kill -9`.

use std::ops::Range;
use std::time::{Duration, Instant};

use countersign_client::v1::{self, Role};
use countersign_tests::{Broker, Run};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::cycle;
use crate::load::{self, CALLERS};

/// Each asking of this agent is one call, and leaves a stored request with its card, key and event.
const POLICY: &str = "[agents.filler]\nmode = \"off\"";
const ROUNDS: usize = 5;

pub async fn measure(span: Duration) -> Value {
    let mut brokers = Vec::new();
    for requests in [10_000, 100_000, 1_000_000] {
        let broker = Broker::start(POLICY).await;
        fill(&broker, 0..requests).await;
        brokers.push(broker);
    }
    let [small, medium, large] = brokers.as_mut_slice() else { unreachable!() };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let rate = async |broker: &Broker| cycle::rate(&[(broker.agent(), broker.admin())], CALLERS, span, true).await;
        rounds.push(json!({
            "cycles": { "100000": rate(medium).await, "1000000": rate(large).await },
            "restart_ms": { "10000": restart_ms(small).await, "1000000": restart_ms(large).await },
        }));
    }
    rounds.into()
}

async fn fill(broker: &Broker, steps: Range<u64>) {
    let filler = broker.new_client("filler", Role::Agent).await;
    let store = async |step| {
        let stored = filler.approvals().submit(load::deployment(0, step)).await.unwrap().into_inner();
        assert!(!stored.request.unwrap().id.is_empty());
    };
    stream::iter(steps).for_each_concurrent(4 * CALLERS, store).await;
}

/// Kills a broker that is busy, and times the next from its start to its first stored request.
async fn restart_ms(broker: &mut Broker) -> f64 {
    fill(broker, 0..rand::random_range(500..1500)).await;
    broker.kill().await;
    let (agent, started) = (broker.agent(), Instant::now());
    broker.process = broker.serve().start();
    let submit = v1::SubmitRequest { session: String::new(), ..load::deployment(0, 0) };
    while agent.approvals().submit(submit.clone()).await.is_err() {
        assert!(broker.process.is_running(), "{}", broker.logs());
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    started.elapsed().as_secs_f64() * 1000.0
}
