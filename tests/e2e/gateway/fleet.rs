//! Gateways that differ from each other, and their tokens.

use countersign_client::v1::{EventKind, Role};
use countersign_tests::{Calls, Process, Run, eventually};

use super::fake::Kind;
use super::stage::{ANA, Stage, running};

/// One worker for each platform, which has settings for no other.
async fn specialists(stage: &Stage, takeover: &str) -> Vec<Process> {
    let mut workers = Vec::new();
    for fake in stage.fakes.chunks(1) {
        stage.configure_for(fake, &format!("takeover = {takeover:?}"));
        workers.push(stage.worker().await);
    }
    workers
}

#[tokio::test]
async fn a_card_that_waits_in_line_at_another_gateway_is_left_to_it() {
    let policy = r#"notify = ["slack:C100", "telegram:-100", "discord:100"]"#;
    let stage = Stage::across(&[Kind::Slack, Kind::Telegram], policy).await;
    let (slack, telegram, _workers) = (&stage.fakes[0], &stage.fakes[1], specialists(&stage, "3s").await);
    slack.state().per_second = Some(0);
    let ids = [stage.hold("rm a").await, stage.hold("rm b").await, stage.hold("rm c").await];
    let failures = async || {
        let events = stage.broker.admin().events().await.into_iter();
        events.filter(|event| event.kind() == EventKind::DeliveryFailed).map(|event| event.subject).collect::<Vec<_>>()
    };
    eventually("the cards that nobody can post", async || (failures().await.len() >= 3).then_some(())).await;

    slack.state().per_second = None;
    for id in &ids {
        let cards = (slack.card(id).await, telegram.card(id).await);
        telegram.click(ANA, &cards.1, "Deny").await;
        slack.closed(&cards.0, "denied by ana").await;
    }
    assert_eq!(failures().await, ["discord:100"; 3]);
}

#[tokio::test]
async fn a_person_is_reached_on_the_next_account_through_another_gateway() {
    let policy = "notify = [\"person:dan\"]\n[people.dan]\nslack = \"T1/U404\"\ntelegram = \"5\"";
    let stage = Stage::across(&[Kind::Slack, Kind::Telegram], policy).await;
    // Were Telegram's gateway late with one renewal, Slack's would give the card up.
    let _workers = specialists(&stage, "8s").await;
    assert_eq!(stage.fakes[1].card(&stage.hold("rm a").await).await.chat, 5);
}

#[tokio::test]
async fn a_gateway_waits_for_its_suspended_token_to_be_confirmed() {
    let mut stage = Stage::new(Kind::Slack, "").await;
    let mut older = stage.worker().await;
    stage.broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    stage.broker.kill().await;
    stage.broker.cli(&["restore", "copy"]).finish().await.exits(0);
    stage.broker.revive().await;
    let mut newer = stage.command().start();
    older.says("countersign token confirm").await;
    newer.says("countersign token confirm").await;

    for args in [&["token", "confirm", "chat", "local"][..], &["unfreeze"]] {
        stage.broker.admin_cli(args).finish().await.exits(0);
    }
    newer.says("the gateway is running").await;
    newer.kill().await;
    stage.card("rm a").await;

    stage.broker.admin_cli(&["token", "revoke", "chat"]).finish().await.exits(0);
    older.finish().await.exits(78).says("revoked");
}

#[tokio::test]
async fn a_gateway_takes_up_a_token_file_that_is_replaced() {
    let stage = Stage::new(Kind::Slack, "").await;
    stage.write("gateway.token", &stage.token);
    let _worker = running(stage.command().env_remove("COUNTERSIGN_TOKEN")).await;
    stage.write("gateway.token", &stage.broker.new_token("next", Role::Gateway).await);
    stage.broker.admin_cli(&["token", "revoke", "chat"]).finish().await.exits(0);

    let (id, card) = stage.card("rm a").await;
    stage.fake().click(ANA, &card, "Deny").await;
    stage.fake().closed(&card, "denied by ana").await;
    assert_eq!(stage.request(&id).await.votes[0].gateway, "next");
}
