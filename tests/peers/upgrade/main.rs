//! A rolling upgrade from this build to one with the next ledger version, which `run` makes.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "tests")]

use std::time::Duration;

use countersign_broker::ledger::VERSION;
use countersign_client::v1::{self, EventKind, Scope};
use countersign_client::{Client, rpc};
use countersign_tests::{Broker, Calls, Cluster, PATIENCE, Run, eventually, shell};
use rustix::process::Signal;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

/// How long a broker that has gone still holds the version back.
const REMEMBERED: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
enum Release {
    This,
    Next,
}

async fn restart_as(release: Release, broker: &mut Broker) {
    broker.process.signal(Signal::TERM);
    broker.process.finish().await.exits(0);
    broker.process = match release {
        Release::This => broker.serve().start(),
        Release::Next => broker.serve_with(Command::new(std::env::var("NEXT_RELEASE").unwrap())).start(),
    };
    broker.process.says("is listening on").await;
}

async fn version(admin: &Client) -> u32 {
    let raised = admin.events().await.into_iter().rfind(|event| event.kind() == EventKind::VersionRaised);
    raised.unwrap().subject.parse().unwrap()
}

/// Freezes through one broker, and answers whether all of them recorded it as the next version does.
async fn behaves_as_next(cluster: &Cluster, through: usize) -> bool {
    let admin = cluster.brokers[through].admin();
    rpc!(admin, admin.freeze, v1::FreezeRequest::default(), Instant::now() + PATIENCE).await.unwrap();
    rpc!(admin, admin.unfreeze, v1::UnfreezeRequest::default()).await.unwrap();
    let events = admin.events().await;
    for broker in &cluster.brokers {
        assert!(broker.admin().events().await.starts_with(&events));
    }
    events.iter().rfind(|event| event.kind() == EventKind::Frozen).unwrap().outcome == "next"
}

#[tokio::test]
async fn new_behaviour_waits_for_the_last_broker_and_then_shuts_out_the_old_release() {
    let mut cluster = Cluster::start("", "snapshot_every = 20").await;
    let (agent, admin) = (cluster.agent(), cluster.admin());
    let id = agent.hold("touch a").await;

    // The last restart, which is also a way back, leaves a new broker as the steward.
    for (index, release) in [(0, Release::Next), (1, Release::Next), (2, Release::Next), (2, Release::This)] {
        restart_as(release, &mut cluster.brokers[index]).await;
        assert!(!behaves_as_next(&cluster, index).await);
    }
    // The steward looks at the version before each snapshot.
    let snapshots = |cluster: &Cluster| cluster.brokers[0].logs().matches("snapshot taken").count();
    let more_snapshots = async |cluster: &Cluster| {
        let before = snapshots(cluster);
        eventually("two snapshots", async || (snapshots(cluster) >= before + 2).then_some(())).await;
    };
    more_snapshots(&cluster).await;
    assert_eq!(version(&admin).await, VERSION);
    admin.approve(&id, Scope::Once).await;
    drop(agent.claim(&id, &shell("touch a")).await.unwrap());

    restart_as(Release::Next, &mut cluster.brokers[2]).await;
    let give_up = Instant::now() + REMEMBERED + PATIENCE;
    while version(&admin).await == VERSION {
        assert!(Instant::now() < give_up, "the version was never raised");
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(version(&admin).await, VERSION + 1);
    assert!(behaves_as_next(&cluster, 1).await);
    assert!(agent.claim(&id, &shell("touch a")).await.is_err());

    more_snapshots(&cluster).await;
    let old = &mut cluster.brokers[2];
    old.kill().await;
    old.serve().finish().await.exits(78).says("install a newer one");
    std::fs::remove_dir_all(old.home().join("data")).unwrap();
    old.serve().finish().await.exits(78).says("install a newer one");
}
