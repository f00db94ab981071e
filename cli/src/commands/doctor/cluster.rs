//! What can be seen, from outside, of how safely NATS keeps a cluster's log.

use std::time::Duration;

use async_nats::jetstream;
use countersign_broker::Settings;
use tokio::time::timeout;

use super::Report;

const TIMEOUT: Duration = Duration::from_secs(5);
const PRODUCTION: &str = "for production, run three servers of NATS 2.10 or later with `sync_interval: always`";

/// Says nothing where there is no cluster.
pub async fn check(settings: &Settings, report: &mut Report) {
    if settings.nats.url.is_empty() {
        if settings.cluster.enabled {
            report.warn("cluster", "no NATS is set here", "set [nats] or COUNTERSIGN_NATS_URL as the broker has it");
        }
        return;
    }
    let look = async {
        let client = settings.nats.connect("countersign doctor").await.ok()?;
        let log = jetstream::new(client.clone()).get_stream(format!("countersign-{}-log", settings.namespace)).await;
        Some((client.server_info().version, log.ok()?.cached_info().clone()))
    };
    let Some((version, log)) = timeout(TIMEOUT, look).await.ok().flatten() else {
        if settings.cluster.enabled {
            report.fail("cluster", "its log cannot be read from NATS", "check [nats], and read the brokers' logs");
        }
        return;
    };

    let replicas = log.config.num_replicas;
    report.ok(
        "cluster",
        format_args!("its log has {} messages; `sync_interval` cannot be seen from here", log.state.messages),
    );
    if version.split('.').map_while(|part| part.parse::<u32>().ok()).lt([2, 10]) {
        report.warn(
            "cluster",
            format_args!("NATS {version} cannot sync each write, so a power cut can lose decisions"),
            PRODUCTION,
        );
    }
    if replicas < 3 {
        report.warn(
            "cluster",
            format_args!("the log's replicas number {replicas}, so losing one server stops it"),
            PRODUCTION,
        );
    }
    for replica in log.cluster.iter().flat_map(|group| &group.replicas).filter(|replica| replica.offline) {
        report.warn("cluster", format_args!("the NATS server {:?} is offline", replica.name), "bring it back");
    }
    if settings.cluster.may_found {
        let risk = "with an empty disk and a wiped NATS, this broker would start an empty ledger";
        report.warn("cluster", risk, "set `may_found = false` under [cluster]");
    }
}
