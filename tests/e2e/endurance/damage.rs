//! A flipped bit is noticed, permits nothing, and stops the broker only if it must.

use std::fs;

use countersign_client::Action;
use countersign_client::v1::{self, EventKind, Scope};
use countersign_tests::{Broker, Calls, Run, eventually, noise, shell};

use super::{assert_diagnosed, cycle, metric};

const STORE: &str = "data/countersign.redb";

#[tokio::test]
async fn a_store_that_a_flipped_bit_has_taken_back_to_before_a_claim_is_refused() {
    let mut broker = Broker::start("").await;
    let (agent, journal) = (broker.agent(), broker.home().join("data/countersign.journal"));
    let id = agent.hold("touch a").await;
    broker.admin().approve(&id, Scope::Once).await;
    eventually("the journal to be emptied", async || {
        fs::read(&journal).unwrap()[512..].iter().all(|byte| *byte == 0).then_some(())
    })
    .await;
    drop(agent.claim(&id, &shell("touch a")).await.unwrap());
    broker.kill().await;

    let mut bytes = fs::read(broker.home().join(STORE)).unwrap();
    bytes[9] ^= 1;
    fs::write(broker.home().join(STORE), bytes).unwrap();
    for _ in 0..2 {
        broker.serve().finish().await.exits(78).says("restore a backup");
    }
}

#[tokio::test]
async fn damaged_history_is_reported_at_once_and_retention_gets_past_it() {
    let mut broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let marked = agent.try_submit(&shell("touch a"), |submit| submit.session = "marked-session".into()).await.unwrap();
    admin.deny(&marked.request.unwrap().id, "").await;
    // A store this large is not verified whole at its start.
    let large = noise(3_000_000);
    let mut others = 0;
    while fs::metadata(broker.home().join(STORE)).unwrap().len() <= 32 << 20 {
        admin.deny(&agent.ask_for(&Action::write_file(&format!("/nowhere/{others}"), &large)).await.id, "").await;
        others += 1;
    }
    broker.admin_cli(&["backup", "whole"]).finish().await.exits(0);
    broker.stop().await;

    // Its request and both of its events.
    let mut bytes = fs::read(broker.home().join(STORE)).unwrap();
    let mark = b"marked-session";
    let places: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(mark)).collect();
    let is_history =
        |at: &usize| bytes[at + mark.len()] == 0x38 || bytes[at + mark.len()..].starts_with(b"\xa7context");
    places.into_iter().filter(is_history).collect::<Vec<_>>().into_iter().for_each(|at| bytes[at] ^= 1);
    fs::write(broker.home().join(STORE), bytes).unwrap();

    assert_diagnosed(&broker, "store", "failed", "damaged records: 3").await;
    broker.revive().await;
    broker.process.says("the store has damaged records").await;
    assert_eq!(metric(&broker, "countersign_store_damaged_records", "").await, 3.0);
    assert_diagnosed(&broker, "store", "failed", "damaged records: 3").await;
    broker.admin_cli(&["backup", "whole"]).finish().await.exits(1).says("earlier backup");
    broker.admin_cli(&["backup", "damaged"]).finish().await.exits(1).says("damaged records: 3");
    broker.admin_cli(&["audit", "verify"]).finish().await.exits(1);
    assert_eq!(admin.events().await.iter().filter(|event| event.kind() == EventKind::Damaged).count(), 2);
    assert_eq!(admin.requests(v1::ListRequestsRequest::default()).await.unwrap().len(), others);

    broker.stop().await;
    fs::write(broker.home().join("countersign.toml"), "retention = '1s'").unwrap();
    for is_restored in [false, true] {
        if is_restored {
            broker.cli(&["restore", "damaged"]).finish().await.exits(0).says("damaged records: 3");
        }
        broker.revive().await;
        eventually("retention", async || broker.admin().events().await.is_empty().then_some(())).await;
        assert_diagnosed(&broker, "store", "ok", "whole").await;
        if !is_restored {
            cycle(&agent, &admin).await;
        }
        broker.stop().await;
    }
}
