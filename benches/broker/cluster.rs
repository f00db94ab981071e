//! Three brokers on three NATS servers.

use std::time::{Duration, Instant};

use async_nats::jetstream;
use countersign_client::v1;
use countersign_tests::{Cluster, shell, soon};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::cycle;
use crate::load::CALLERS;

const LOG: &str = "countersign-default-log";
const FAILOVERS: usize = 3;

pub async fn measure(span: Duration) -> Value {
    let cluster = Cluster::start("", "").await;
    let clients: Vec<_> = cluster.brokers.iter().map(|broker| (broker.agent(), broker.admin())).collect();
    cycle::rate(&clients, CALLERS, span, true).await
}

pub async fn measure_failovers() -> Value {
    let mut cluster = Cluster::start("", "").await;
    let nats = cluster.jetstream().await;
    let mut pauses = Vec::new();
    for _ in 0..FAILOVERS {
        pauses.push(failover(&mut cluster, &nats).await);
    }
    pauses.into()
}

/// Kills the log's leader. NATS's pause ends with its first acknowledgement on that stream, and ours
/// with the first request that is stored.
async fn failover(cluster: &mut Cluster, nats: &jetstream::Context) -> Value {
    let (leader, agent) = (cluster.leader_of(LOG).await, cluster.agent());
    let server = cluster.nats.get_mut(leader).unwrap();
    server.kill().await;
    let killed = Instant::now();
    let until = async |attempt: &dyn Fn() -> futures_util::future::LocalBoxFuture<'static, bool>| {
        while !timeout(Duration::from_millis(250), attempt()).await.unwrap_or(false) {
            sleep(Duration::from_millis(10)).await;
        }
        killed.elapsed().as_secs_f64()
    };
    let publish = || {
        let nats = nats.clone();
        Box::pin(async move {
            let Ok(sent) = nats.publish("countersign.default.log", "probe".into()).await else { return false };
            sent.await.is_ok()
        }) as _
    };
    let submit = || {
        let (agent, action) = (agent.clone(), Some(shell("touch a").to_wire()));
        let submit = v1::SubmitRequest { action, ..Default::default() };
        Box::pin(async move { countersign_client::rpc!(agent, approvals.submit, submit).await.is_ok() }) as _
    };
    let (nats_pause, our_pause) = tokio::join!(soon(until(&publish)), soon(until(&submit)));
    server.revive().await;
    cluster.until_ready().await;
    json!({ "nats_s": nats_pause, "countersign_s": our_pause })
}
