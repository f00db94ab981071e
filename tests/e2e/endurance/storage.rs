//! No caller takes the disk from the others, and a full one stops no vote.

use std::os::unix::fs::{MetadataExt, symlink};

use countersign_client::v1::{self, Reason, Role, Scope, State};
use countersign_client::{Action, Client, Error};
use countersign_tests::{Broker, Calls, Run, SESSION, Setup, SmallDisk, eventually, noise, shell};

use super::{assert_diagnosed, cycle, metric};

async fn on(disk: &SmallDisk) -> Broker {
    let mut broker = Broker::start("").await;
    broker.stop().await;
    let data = broker.home().join("data");
    std::fs::copy(data.join("countersign.redb"), disk.path.join("countersign.redb")).unwrap();
    std::fs::remove_dir_all(&data).unwrap();
    symlink(&disk.path, data).unwrap();
    broker.revive().await;
    broker
}

/// Asks for `ls` with a long reason until it is refused.
async fn hog(agent: &Client) -> String {
    for _ in 0..3000 {
        match agent.try_submit(&shell("ls"), |submit| submit.reason = noise(32_000)).await {
            Ok(allowed) => assert!(allowed.permitted),
            Err(Error::Rejected { reason: Reason::OverLimit, message }) => return message,
            Err(other) => panic!("{other}"),
        }
    }
    panic!("it was never refused");
}

#[tokio::test]
async fn an_agent_that_would_fill_the_disk_is_refused_and_the_others_go_on() {
    let disk = SmallDisk::of(64).await;
    let broker = on(&disk).await;
    assert_diagnosed(&broker, "limits", "ok", "").await;
    for name in ["first", "second"] {
        let refusal = hog(&broker.new_client(name, Role::Agent).await).await;
        assert!(refusal.contains("disk is nearly full") && refusal.contains(name), "{refusal}");
        cycle(&broker.agent(), &broker.admin()).await;
    }
    assert_diagnosed(&broker, "limits", "failed", "make room").await;
    assert_eq!(metric(&broker, "countersign_pressure", "\"disk\"").await, 1.0);
    broker.admin_cli(&["freeze"]).finish().await.exits(0);
}

#[tokio::test]
async fn an_agent_has_a_budget_of_stored_bytes_which_retention_gives_back() {
    let budget = "[limits]\nstored_bytes_per_agent = 1000000";
    let mut broker = Broker::with(Setup { settings: budget, ..Setup::default() }).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let open = agent.hold("touch a").await;
    assert!(hog(&agent).await.contains("limits.stored_bytes_per_agent"));
    assert_diagnosed(&broker, "limits", "warning", "local has").await;
    let refused = broker.cli(&["run", "--reason", &noise(32_000), "--", "true"]).finish().await;
    refused.exits(77).says("limits.stored_bytes_per_agent");
    cycle(&broker.new_client("other", Role::Agent).await, &admin).await;
    while agent.try_submit(&shell("ls"), |_| {}).await.is_ok() {}
    admin.approve(&open, Scope::Session).await;
    assert!(agent.claim(&open, &shell("touch a")).await.is_ok());
    // Only a call that ends something gets past the limit.
    let end = v1::EndSessionRequest { session: SESSION.into(), ..Default::default() };
    assert_eq!(agent.admin().end_session(end.clone()).await.unwrap().into_inner().grants_revoked, 1);
    assert!(agent.admin().end_session(end).await.is_err());
    assert!(agent.approvals().cancel(v1::CancelRequest { id: open }).await.is_err());

    broker.kill().await;
    std::fs::write(broker.home().join("countersign.toml"), format!("retention = '1s'\n{budget}")).unwrap();
    broker.revive().await;
    eventually("room", async || agent.try_submit(&shell("ls"), |submit| submit.reason = noise(32_000)).await.ok())
        .await;
}

#[tokio::test]
async fn on_a_disk_that_something_else_has_filled_a_broker_starts_and_people_vote_revoke_and_freeze() {
    let disk = SmallDisk::of(64).await;
    let mut broker = on(&disk).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let (first, second) = (agent.hold("touch a").await, agent.hold("touch b").await);
    broker.new_token("rogue", Role::Agent).await;
    disk.fill();
    let refused = eventually("a refusal", async || agent.try_submit(&shell("ls"), |_| {}).await.err()).await;
    assert_eq!(refused.reason(), Some(Reason::OverLimit));
    admin.approve(&first, Scope::Always).await;

    broker.kill().await;
    disk.fill();
    std::fs::write(broker.home().join("countersign.toml"), "retention = '1s'").unwrap();
    broker.revive().await;
    assert_eq!(admin.deny(&second, "").await.request.unwrap().state(), State::Denied);
    for args in [&["grants", "revoke", &first][..], &["token", "revoke", "rogue"], &["freeze"], &["unfreeze"]] {
        disk.fill();
        broker.admin_cli(args).finish().await.exits(0);
    }
    eventually("retention", async || admin.events().await.is_empty().then_some(())).await;
    assert_diagnosed(&broker, "limits", "failed", "make room").await;

    disk.make_room();
    eventually("room", async || agent.try_submit(&shell("ls"), |_| {}).await.ok()).await;
}

#[tokio::test]
async fn a_card_takes_no_more_room_than_its_action_however_much_of_it_is_spelt_out() {
    let mut broker = Broker::start("").await;
    let hidden = ['\u{7f}', '\u{80}', '\u{85}', '\u{9b}', '\u{ad}'];
    let content: String = (0..1_000_000).map(|_| hidden[rand::random_range(0..hidden.len())]).collect();
    let id = broker.agent().ask_for(&Action::write_file("/nowhere/a", &content)).await.id;
    let card: v1::Card = broker.admin().request(&id).await.unwrap().card.unwrap();
    assert_eq!(card.body.matches("⟨U+").count(), 1_000_000);
    broker.stop().await;
    let stored = broker.home().join("data/countersign.redb").metadata().unwrap().blocks() * 512;
    assert!(stored < content.len() as u64 * 3 / 2, "{stored} bytes for {}", content.len());
}
