//! Starting, joining and trimming, and what must never pass for an empty ledger.

use std::fs;

use countersign_broker::ledger::{self, Command, Freeze, Origin, Reading};
use countersign_broker::store::Store;
use countersign_client::v1::{Scope, State};
use countersign_tests::{Broker, Calls, Cluster, Nats, Run, Setup, eventually, shell};
use rustix::process::Signal;
use tokio::process::Command as Program;

use super::{LOG, jetstream, member};

#[tokio::test]
async fn a_lone_brokers_data_moves_into_a_cluster_and_is_never_merged() {
    let nats = Nats::start().await;
    let lone =
        async || Broker::with(Setup { nats: Some(&nats), files: &[("key", Cluster::KEY)], ..Setup::default() }).await;
    let (mut first, mut other) = (lone().await, lone().await);
    let id = first.agent().hold("touch a").await;
    first.kill().await;
    other.kill().await;

    let mut founder = first.serve().arg("--cluster").start();
    founder.says("is listening on").await;
    let second = member(&nats, "").listening().await;
    second.client(&first.admin_token()).approve(&id, Scope::Once).await;
    assert!(first.agent().claim(&id, &shell("touch a")).await.is_ok());

    other.serve().arg("--cluster").finish().await.exits(78).says("never merged");
    other.revive().await;
    first.cli(&["key", "rotate"]).finish().await.exits(78).says("every key file");
    other.cli(&["key", "rotate"]).finish().await.exits(0);
    founder.kill().await;
    first.serve().finish().await.exits(78).says("belongs to a cluster");
}

#[tokio::test]
async fn the_log_is_trimmed_and_a_broker_that_is_behind_it_or_has_no_disk_joins_from_the_snapshot() {
    let nats = Nats::start().await;
    let mut steady = member(&nats, "").listening().await;
    let mut sleeper = member(&nats, "").listening().await;
    sleeper.kill().await;
    let restart_with = async |broker: &mut Broker, settings: &str| {
        fs::write(broker.home().join("countersign.toml"), format!("[cluster]\nenabled = true\n{settings}")).unwrap();
        broker.crash_and_restart().await;
    };
    restart_with(&mut steady, "snapshot_every = 3").await;
    let jetstream = jetstream(&nats).await;
    let state = async || jetstream.get_stream(LOG).await.unwrap().cached_info().state.clone();
    let missed = state().await.last_sequence + 1;
    let id = steady.agent().hold("touch a").await;
    eventually("a trim", async || (state().await.first_sequence > missed).then_some(())).await;
    // Or a broker that is slow to load the snapshot would fall behind the next trim.
    restart_with(&mut steady, "").await;

    sleeper.revive().await;
    let newcomer = member(&nats, "").listening().await;
    for broker in [&sleeper, &newcomer] {
        assert!(broker.logs().contains("joining from the cluster's snapshot"));
        assert_eq!(broker.admin().request(&id).await.unwrap().state(), State::Pending);
        assert_eq!(broker.admin().events().await, steady.admin().events().await);
    }
}

#[tokio::test]
async fn a_wiped_log_stops_its_brokers_and_is_not_founded_again() {
    let nats = Nats::start().await;
    let mut broker = member(&nats, "").listening().await;
    broker.process.says("snapshot taken").await;
    jetstream(&nats).await.delete_stream(LOG).await.unwrap();

    let mut newcomer = member(&nats, "");
    broker.process.finish().await.exits(78).says("log is gone");
    broker.serve().finish().await.exits(78).says("log is gone");
    newcomer.process.finish().await.exits(78).says("log is gone");
}

#[tokio::test]
async fn a_broker_told_not_to_found_does_not() {
    let nats = Nats::start().await;
    member(&nats, "may_found = false").process.finish().await.exits(78).says("may_found");
    assert!(jetstream(&nats).await.get_stream(LOG).await.is_err());
}

#[tokio::test]
async fn a_broker_that_has_lost_its_store_founds_nothing_however_often_it_is_started() {
    let (nats, mut broker) = (Nats::start().await, Broker::launch(Setup::default()).listening().await);
    broker.kill().await;
    fs::remove_dir_all(broker.home().join("data")).unwrap();
    for _ in 0..2 {
        broker.serve().args(["--cluster", "--nats", &nats.url()]).finish().await.exits(78).says("lost its store");
    }
    broker.serve().finish().await.exits(78).says("is gone");
}

#[tokio::test]
async fn a_rolled_back_log_is_noticed_even_after_it_has_grown_again() {
    let mut nats = Nats::start().await;
    let mut broker = member(&nats, "").listening().await;
    let id = broker.agent().hold("touch a").await;
    broker.admin().approve(&id, Scope::Once).await;
    let copy = tempfile::tempdir().unwrap();
    nats.kill().await;
    Program::new("cp").arg("-R").arg(nats.store()).arg(copy.path()).finish().await.exits(0);
    nats.revive().await;
    eventually("the claim", async || broker.agent().claim(&id, &shell("touch a")).await.ok().map(drop)).await;
    broker.kill().await;
    let length = jetstream(&nats).await.get_stream(LOG).await.unwrap().cached_info().state.last_sequence;

    nats.kill().await;
    fs::remove_dir_all(nats.store()).unwrap();
    fs::rename(copy.path().join("store"), nats.store()).unwrap();
    nats.revive().await;
    broker.serve().finish().await.exits(78).says("rolled back");

    let jetstream = jetstream(&nats).await;
    while jetstream.publish(super::LOG_SUBJECT, "filler".into()).await.unwrap().await.unwrap().sequence <= length {}
    broker.serve().finish().await.exits(78).says("rolled back");
}

#[tokio::test]
async fn another_clusters_key_is_refused_and_a_new_key_is_rolled_out_in_two_steps() {
    let nats = Nats::start().await;
    let (mut first, mut second) = (member(&nats, "").listening().await, member(&nats, "").listening().await);
    let new_key = "09".repeat(32);
    let stranger = Setup {
        settings: "[cluster]\nenabled = true",
        nats: Some(&nats),
        files: &[("key", &new_key)],
        ..Setup::default()
    };
    Broker::launch(stranger).process.finish().await.exits(78).says("same key file");

    let id = first.agent().hold("touch a").await;
    for keys in [[&*new_key, Cluster::KEY], [Cluster::KEY, &*new_key]] {
        for broker in [&mut first, &mut second] {
            fs::write(broker.home().join("key"), keys.join("\n")).unwrap();
            broker.crash_and_restart().await;
            assert_eq!(broker.agent().hold("touch a").await, id);
        }
    }

    fs::write(first.home().join("key"), [Cluster::KEY, &new_key, &"0a".repeat(32)].join("\n")).unwrap();
    first.crash_and_restart().await;
    second.process.finish().await.exits(78).says("which this broker lacks");
}

#[tokio::test]
async fn erasing_the_last_event_is_not_taken_for_a_difference() {
    let nats = Nats::start().await;
    let settings = "retention = \"1s\"\n[cluster]\nenabled = true";
    let start = async || {
        let setup = Setup { settings, nats: Some(&nats), files: &[("key", Cluster::KEY)], ..Setup::default() };
        Broker::launch(setup).listening().await
    };
    let (leader, other) = (start().await, start().await);
    let (agent, admin) = (other.agent(), other.admin());
    // The leader's next heartbeat would take its word back, so the other broker has to speak first.
    for command in ["touch a", "touch b"] {
        agent.hold(command).await;
        eventually("erasure", async || admin.events().await.is_empty().then_some(())).await;
    }
    for broker in [&other, &leader] {
        assert_eq!(broker.admin().pending().await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_broker_whose_events_differ_stops_and_the_two_that_agree_go_on() {
    let nats = Nats::start().await;
    let healthy = [member(&nats, "").listening().await, member(&nats, "").listening().await];
    let mut odd = member(&nats, "").listening().await;
    odd.kill().await;
    let command = Command { origin: Origin::default(), op: Freeze::default().into() };
    let store = Store::open(&odd.home().join("data/countersign.redb"), 1 << 20).unwrap();
    let reading = Reading { wall: std::time::SystemTime::now().into(), elapsed: None };
    store.commit(|tables| ledger::apply(tables, reading, vec![command])).unwrap();
    drop(store);
    for (broker, command) in healthy.iter().zip(["touch a", "touch b"]) {
        broker.agent().hold(command).await;
    }

    odd.serve().finish().await.exits(78).says("differ from its peers");
    for broker in &healthy {
        assert_eq!(broker.admin().pending().await.unwrap().len(), 2);
    }
    // With no peer to contradict it.
    healthy.iter().for_each(|broker| broker.process.signal(Signal::STOP));
    odd.serve().finish().await.exits(78).says("were found to differ");
    odd.cli(&["doctor"]).env("HOME", odd.workspace()).finish().await.exits(1).says("its events differ");
    healthy.iter().for_each(|broker| broker.process.signal(Signal::CONT));

    fs::remove_dir_all(odd.home().join("data")).unwrap();
    odd.revive().await;
    assert_eq!(odd.admin().events().await, healthy[0].admin().events().await);
}

#[tokio::test]
async fn a_backup_founds_the_cluster_anew_and_a_spent_approval_does_not_come_back() {
    let nats = Nats::start().await;
    let (mut first, mut second) = (member(&nats, "").listening().await, member(&nats, "").listening().await);
    let id = first.agent().hold("touch a").await;
    first.admin().approve(&id, Scope::Once).await;
    second.admin_cli(&["backup", "backup"]).finish().await.exits(0);
    assert!(first.agent().claim(&id, &shell("touch a")).await.is_ok());
    let mut latecomer = member(&nats, "").listening().await;

    for broker in [&mut first, &mut second, &mut latecomer] {
        broker.kill().await;
    }
    for stream in [LOG, "OBJ_countersign-default-snapshots"] {
        jetstream(&nats).await.delete_stream(stream).await.unwrap();
    }
    second.cli(&["restore", "backup"]).finish().await.exits(0);
    second.revive().await;
    first.serve().finish().await.exits(78).says("rolled back or replaced");

    let newcomer = member(&nats, "").listening().await;
    assert_eq!(newcomer.admin().request(&id).await.unwrap().state(), State::Expired);
    assert_eq!(newcomer.agent().ask("ls").await.cause(), countersign_client::v1::Cause::Frozen);

    // Its token files are newer than the backup, and it comes back when all seems over.
    newcomer.admin_cli(&["unfreeze"]).finish().await.exits(0);
    fs::remove_dir_all(latecomer.home().join("data")).unwrap();
    latecomer.revive().await;
    latecomer.admin_cli(&["token", "list"]).finish().await.says("this token is suspended");
}

#[tokio::test]
async fn clusters_that_are_founded_at_the_same_point_have_different_names() {
    let mut lone = Broker::launch(Setup::default()).listening().await;
    lone.process.signal(rustix::process::Signal::TERM);
    lone.process.finish().await.exits(0);
    let store = lone.home().join("data/countersign.redb");
    let (bytes, mut names) = (fs::read(&store).unwrap(), Vec::new());
    for nats in [Nats::start().await, Nats::start().await] {
        fs::write(&store, &bytes).unwrap();
        fs::remove_file(store.with_extension("journal")).unwrap();
        let mut founder = lone.serve().args(["--cluster", "--nats", &nats.url()]).start();
        founder.says("is listening on").await;
        founder.kill().await;
        names.push(jetstream(&nats).await.get_stream(LOG).await.unwrap().get_raw_message(1).await.unwrap().payload);
    }
    assert_ne!(names[0], names[1]);
}

#[tokio::test]
async fn doctor_warns_of_a_log_that_is_not_kept_safely() {
    let nats = Nats::start().await;
    let broker = member(&nats, "").listening().await;
    let mut doctor = broker.admin_cli(&["doctor"]);
    let doctor = doctor.env("COUNTERSIGN_NATS_URL", nats.url()).env("HOME", broker.workspace()).finish().await;
    doctor.says("replicas number 1").says("sync_interval: always").says("may_found = false");
}
