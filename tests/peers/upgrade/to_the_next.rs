//! A rolling upgrade, under load, to a release that has new fields and the next ledger version.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;

use countersign_broker::ledger::VERSION;
use countersign_client::Client;
use countersign_client::v1::{EventKind, Scope};
use countersign_tests::{Broker, Calls, Cluster, Run, TIMEOUT, countersign, eventually, shell};
use tokio::time::{Instant, sleep};

/// How long a broker that has gone still holds the version back.
const REMEMBERED: Duration = Duration::from_mins(2);

/// `None` is this build.
async fn restart_as(release: Option<&Path>, broker: &mut Broker) {
    broker.stop().await;
    broker.install(release);
    broker.revive().await;
}

async fn version(admin: &Client) -> u32 {
    let raised = admin.events().await.into_iter().rfind(|event| event.kind() == EventKind::VersionRaised);
    raised.unwrap().subject.parse().unwrap()
}

async fn cycle(agent: &Client, admin: &Client, command: &str) -> String {
    let id = agent.hold(command).await;
    admin.approve(&id, Scope::Once).await;
    drop(agent.claim(&id, &shell(command)).await.unwrap());
    id
}

/// Asks through one broker, and answers whether all of them stored the new field.
async fn behaves_as_next(cluster: &Cluster, through: usize) -> bool {
    let (agent, admin) = (cluster.brokers[through].agent(), cluster.brokers[through].admin());
    let id = cycle(&agent, &admin, "touch probe").await;
    let events = admin.events().await;
    for broker in &cluster.brokers {
        assert!(broker.admin().events().await.starts_with(&events));
    }
    events.iter().rfind(|event| event.request_id == id).unwrap().tool.ends_with("next")
}

async fn roll_forward(cluster: &mut Cluster) {
    let (next, admin) = (&crate::release("NEXT_RELEASE"), cluster.admin());
    // The last restart, which is also a way back, leaves a new broker as the leader.
    for (index, release) in [(0, Some(&**next)), (1, Some(next)), (2, Some(next)), (2, None)] {
        restart_as(release, &mut cluster.brokers[index]).await;
        assert!(!behaves_as_next(cluster, index).await);
    }
    more_snapshots(cluster).await;
    assert_eq!(version(&admin).await, VERSION);

    // This build reads records that have the new field: from the next one's snapshot, and from its backup.
    let old = &mut cluster.brokers[2];
    old.kill().await;
    std::fs::remove_dir_all(old.home().join("data")).unwrap();
    old.revive().await;
    assert!(!behaves_as_next(cluster, 0).await);
    let (source, spare) = (&cluster.brokers[0], tempfile::tempdir().unwrap());
    let backup = spare.path().join("backup");
    source.admin_cli(&["backup"]).arg(&backup).finish().await.exits(0);
    std::fs::copy(source.home().join("key"), spare.path().join("key")).unwrap();
    for args in [&["restore", backup.to_str().unwrap()][..], &["audit", "verify", "--offline"]] {
        countersign(spare.path()).args(args).finish().await.exits(0);
    }

    restart_as(Some(next), &mut cluster.brokers[2]).await;
    let give_up = Instant::now() + REMEMBERED + TIMEOUT;
    while version(&admin).await == VERSION {
        assert!(Instant::now() < give_up, "the version was never raised");
        sleep(Duration::from_secs(2)).await;
    }
    assert_eq!(version(&admin).await, VERSION + 1);
    assert!(behaves_as_next(cluster, 1).await);
}

async fn more_snapshots(cluster: &Cluster) {
    let snapshots = || cluster.brokers[0].logs().matches("snapshot taken").count();
    let before = snapshots();
    eventually("two snapshots", async || (snapshots() >= before + 2).then_some(())).await;
}

#[tokio::test]
async fn new_behaviour_waits_for_the_last_broker_and_then_shuts_out_the_old_release() {
    let mut cluster = Cluster::start("", "snapshot_every = 200").await;
    let (agent, admin) = (cluster.agent(), cluster.admin());
    let (is_done, claimed) = (Cell::new(false), RefCell::new(Vec::new()));
    let load = async {
        while !is_done.get() {
            let id = cycle(&agent, &admin, "touch load").await;
            claimed.borrow_mut().push(id);
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::join!(load, async {
        roll_forward(&mut cluster).await;
        more_snapshots(&cluster).await;
        is_done.set(true);
    });
    let claims: Vec<_> = admin.events().await.into_iter().filter(|event| event.kind() == EventKind::Claimed).collect();
    for id in claimed.take() {
        assert_eq!(claims.iter().filter(|event| event.request_id == id).count(), 1);
    }

    let old = &mut cluster.brokers[2];
    old.kill().await;
    old.install(None);
    old.serve().finish().await.exits(78).says("install a newer one");
    std::fs::remove_dir_all(old.home().join("data")).unwrap();
    old.serve().finish().await.exits(78).says("install a newer one");
}
