//! A NATS that is short of room.

use countersign_client::Action;
use countersign_client::v1::{Reason, Role, Scope};
use countersign_tests::{Calls, Nats, Run, eventually, noise, shell};
use futures_util::TryStreamExt;
use futures_util::future::join_all;

use super::{jetstream, member};

#[tokio::test]
async fn an_agent_is_refused_before_it_fills_nats_and_the_cluster_goes_on() {
    let nats = Nats::holding("64MB").await;
    let brokers = [member(&nats, "").listening().await, member(&nats, "").listening().await];
    let token = brokers[0].new_token("hog", Role::Agent).await;
    let hog = async |broker| {
        let (agent, mut refusal) = (countersign_tests::Broker::client(broker, &token), None);
        for _ in 0..24 {
            refusal =
                agent.try_submit(&Action::write_file("/nowhere/a", &noise(2_000_000)), |_| {}).await.err().or(refusal);
        }
        refusal.expect("NATS took it all")
    };
    for refusal in join_all(brokers.iter().map(hog)).await {
        assert_eq!(refusal.reason(), Some(Reason::OverLimit));
        assert!(refusal.to_string().contains("insufficient storage resources"), "{refusal}");
    }

    let id = brokers[0].agent().hold("touch a").await;
    brokers[1].admin().approve(&id, Scope::Once).await;
    assert!(brokers[0].agent().claim(&id, &shell("touch a")).await.is_ok());
    brokers[1].admin_cli(&["doctor"]).env("HOME", brokers[1].workspace()).finish().await.says("raise `max_file_store`");
    brokers[1].admin_cli(&["freeze"]).finish().await.exits(0);
    let joiner = member(&nats, "").listening().await;
    assert_eq!(joiner.admin().events().await, brokers[0].admin().events().await);
}

#[tokio::test]
async fn a_nats_that_something_else_has_filled_is_named_and_the_cluster_comes_back_by_itself() {
    let nats = Nats::holding("16MB").await;
    let (mut broker, jetstream) = (member(&nats, "").listening().await, jetstream(&nats).await);
    jetstream.create_stream("other").await.unwrap();
    for bytes in [1 << 19, 1 << 10, 1] {
        let stored = async || jetstream.publish("other", vec![0; bytes].into()).await.unwrap().await.is_ok();
        for _ in 0..1000 {
            if !stored().await {
                break;
            }
        }
    }
    broker.process.says("NATS has no room for the cluster's log").await;
    let refusal = eventually("a refusal", async || broker.agent().try_submit(&shell("ls"), |_| {}).await.err()).await;
    assert!(refusal.to_string().contains("resources"), "{refusal}");

    jetstream.delete_stream("other").await.unwrap();
    eventually("room", async || broker.agent().try_submit(&shell("ls"), |_| {}).await.ok()).await;
}

#[tokio::test]
async fn the_chunks_of_an_unfinished_snapshot_are_removed_and_a_snapshot_that_lacks_some_is_taken_again() {
    const CHUNKS: &str = "$O.countersign-default-snapshots.C";
    let nats = Nats::start().await;
    let (mut broker, jetstream) = (member(&nats, "").listening().await, jetstream(&nats).await);
    broker.process.says("snapshot taken").await;
    let bucket = jetstream.get_stream("OBJ_countersign-default-snapshots").await.unwrap();
    let uploads = async || -> Vec<String> {
        let subjects = bucket.info_with_subjects(format!("{CHUNKS}.*")).await.unwrap();
        subjects.map_ok(|(subject, _)| subject).try_collect().await.unwrap()
    };
    let whole = uploads().await;
    // As a broker leaves them that is killed during its upload.
    jetstream.publish(format!("{CHUNKS}.unfinished"), vec![0; 1000].into()).await.unwrap().await.unwrap();
    eventually("the removal", async || (uploads().await == whole).then_some(())).await;

    bucket.purge().filter(&whole[0]).await.unwrap();
    eventually("another snapshot", async || (broker.logs().matches("snapshot taken").count() == 2).then_some(())).await;
    member(&nats, "").listening().await;
}
