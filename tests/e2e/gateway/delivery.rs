//! An ask reaches a person, or fails visibly.

use countersign_client::v1::{Cause, DeliveryState, EventKind, Role, Scope, State};
use countersign_tests::Calls;
use futures_util::{StreamExt, stream};
use rustix::process::Signal;

use super::fake::{Kind, ROOM};
use super::on_every_platform;
use super::stage::{ANA, STRANGER, Stage, keeps_its_secrets, running};

on_every_platform!(
    a_card_that_is_refused_for_good_is_reported,
    outages_and_dropped_connections_lose_nothing,
    a_restarted_worker_posts_missing_cards_and_closes_stale_ones,
    a_worker_killed_between_post_and_record_leaves_no_harm,
    a_burst_of_200_loses_no_card,
    a_rate_limit_that_does_not_end_is_reported,
);

async fn a_card_that_is_refused_for_good_is_reported(kind: Kind) {
    let stage = Stage::new(kind, &format!("notify = [{:?}]", kind.target(ROOM + 1))).await;
    let mut worker = stage.worker().await;
    let id = stage.hold("rm -r out").await;

    let request = stage.becomes(&id, State::Refused).await;
    assert_eq!(request.cause(), Cause::Undeliverable);
    worker.says("a card cannot be delivered").await;
    assert!(stage.broker.admin().events().await.iter().any(|event| event.kind() == EventKind::DeliveryFailed));
    keeps_its_secrets(&worker);
}

async fn outages_and_dropped_connections_lose_nothing(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    let (fake, worker) = (stage.fake(), running(stage.command().env("COUNTERSIGN_LOG", "trace,h2=off")).await);
    let (_, first) = stage.card("rm a").await;
    fake.click(STRANGER, &first, "Deny").await;
    fake.told(STRANGER, "").await;

    fake.state().outage = 5;
    fake.state().feishu_token += 1;
    let (_, second) = stage.card("rm b").await;
    fake.drop_connections();
    fake.state().feishu_is_locked = true;
    fake.click(ANA, &second, "Allow once").await;
    fake.closed(&second, "approved by ana").await;
    assert_eq!(fake.messages("rm b").len(), 1);
    if kind == Kind::Discord {
        assert_eq!(fake.state().discord.identifies, 1, "it should resume");
    }
    keeps_its_secrets(&worker);
}

async fn a_restarted_worker_posts_missing_cards_and_closes_stale_ones(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    stage.configure("takeover = \"3s\"");
    let (fake, mut worker) = (stage.fake(), stage.worker().await);
    let ((stale, stale_card), (kept, kept_card)) = (stage.card("rm a").await, stage.card("rm b").await);
    worker.kill().await;
    fake.drop_connections();
    stage.broker.new_client("ben", Role::Person).await.approve(&stale, Scope::Once).await;
    let missing = stage.hold("rm c").await;

    let _worker = stage.worker().await;
    fake.card(&missing).await;
    fake.closed(&stale_card, "approved by ben").await;
    fake.click(ANA, &kept_card, "Deny").await;
    fake.closed(&kept_card, "denied by ana").await;
    stage.delivered(&kept, DeliveryState::Closed).await;
    assert_eq!(fake.messages("rm b").len(), 1);
}

async fn a_worker_killed_between_post_and_record_leaves_no_harm(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    stage.configure("takeover = \"3s\"");
    let (fake, mut doomed) = (stage.fake(), stage.worker().await);
    fake.state().swallow_next_post = true;
    let id = stage.hold("rm -r out").await;
    let unrecorded = fake.card(&id).await;
    let _heir = stage.worker().await;
    doomed.kill().await;
    fake.drop_connections();

    stage.delivered(&id, DeliveryState::Posted).await;
    let cards = fake.messages("rm -r out");
    assert_eq!(cards.len(), if matches!(kind, Kind::Feishu | Kind::Discord) { 1 } else { 2 });
    fake.click(ANA, &unrecorded, "Allow once").await;
    for card in &cards {
        fake.closed(card, "approved by ana").await;
    }
    assert_eq!(stage.request(&id).await.votes.len(), 1);
}

/// Each chat takes one post a second throughout, as in Slack and Telegram. Twenty of them keep that to ten seconds.
async fn a_burst_of_200_loses_no_card(kind: Kind) {
    let stage = &Stage::new(kind, &format!("notify = []\nreply_to = [\"{}:*\"]", kind.name())).await;
    let (fake, _workers) = (stage.fake(), [stage.worker().await, stage.worker().await]);
    fake.state().per_second = Some(1);
    let ask = async |number: u32| {
        let chat = 10 + number / 10;
        (stage.hold_with(&format!("rm file-{number}"), |submit| submit.reply_to = kind.target(chat)).await, chat)
    };
    let asked: Vec<_> = stream::iter(0..200).map(ask).buffered(8).collect().await;

    for (id, chat) in &asked {
        assert_eq!(fake.card(id).await.chat, *chat);
    }
    assert_eq!(fake.state().messages.len(), 200);
    let limited = fake.state().times_limited;
    assert!((1..=800).contains(&limited), "the limit should bite, and be waited out: {limited}");
}

async fn a_rate_limit_that_does_not_end_is_reported(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    stage.configure("give_up_after = \"4s\"");
    stage.fake().state().per_second = Some(0);
    let mut worker = stage.worker().await;
    let mut ids = Vec::new();
    for number in 0..20 {
        ids.push(stage.hold(&format!("rm file-{number}")).await);
    }
    for id in &ids {
        assert_eq!(stage.becomes(id, State::Refused).await.cause(), Cause::Undeliverable);
    }
    worker.says("a card cannot be delivered: rate limited").await;
    assert!(stage.fake().state().times_limited < 20 * 4, "the cards in line share one wait");
}

#[tokio::test]
async fn a_line_that_moves_may_take_longer_than_an_outage_may() {
    let stage = Stage::new(Kind::Slack, "").await;
    stage.configure("give_up_after = \"5s\"");
    stage.fake().state().per_second = Some(1);
    let mut ids = Vec::new();
    for number in 0..8 {
        ids.push(stage.hold(&format!("rm file-{number}")).await);
    }
    let _worker = stage.worker().await;
    for id in &ids {
        stage.fake().card(id).await;
    }
}

#[tokio::test]
async fn a_platform_that_hangs_holds_up_no_other() {
    let stage = Stage::across(&[Kind::Slack, Kind::Telegram], "").await;
    let (slack, telegram, _worker) = (&stage.fakes[0], &stage.fakes[1], stage.worker().await);
    slack.state().outage = u32::MAX;
    for command in ["rm a", "rm b"] {
        let card = telegram.card(&stage.hold(command).await).await;
        telegram.click(ANA, &card, "Allow once").await;
        telegram.closed(&card, "approved by ana").await;
    }
}

#[tokio::test]
async fn an_outage_that_does_not_end_is_reported() {
    let stage = Stage::new(Kind::Telegram, "").await;
    stage.configure("give_up_after = \"1s\"");
    stage.fake().state().outage = u32::MAX;
    let worker = stage.worker().await;
    assert_eq!(stage.becomes(&stage.hold("rm a").await, State::Refused).await.cause(), Cause::Undeliverable);
    keeps_its_secrets(&worker);
}

#[tokio::test]
async fn a_target_that_no_worker_serves_is_reported() {
    let stage = Stage::new(Kind::Telegram, r#"notify = ["slack:C100", "person:nobody", "webhook:pager"]"#).await;
    stage.configure("takeover = \"1s\"");
    let mut worker = stage.worker().await;
    assert_eq!(stage.becomes(&stage.hold("rm a").await, State::Refused).await.cause(), Cause::Undeliverable);
    worker.says("no gateway has settings for it").await;
    worker.says("policy gives no chat account for it").await;
}

#[tokio::test]
async fn cards_still_come_when_nats_is_down() {
    let mut stage = Stage::new(Kind::Slack, "").await;
    let _worker = stage.worker().await;
    stage.nats.kill().await;
    let (_, card) = stage.card("rm a").await;
    stage.fake().click(ANA, &card, "Deny").await;
    stage.fake().closed(&card, "denied by ana").await;
}

#[tokio::test]
async fn a_worker_that_is_stopped_hands_over_polling_at_once() {
    let stage = Stage::new(Kind::Telegram, "").await;
    stage.configure("takeover = \"2m\"");
    let mut first = stage.worker().await;
    first.says("now listens").await;
    first.signal(Signal::TERM);
    first.finish().await.exits(0);
    stage.worker().await.says("now listens").await;
}
