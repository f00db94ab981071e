//! Where cards and notices go.

use std::time::{Duration, SystemTime};

use countersign_client::v1::{self, Cause, Role, SlotState, State};
use countersign_client::{rpc, time};
use countersign_tests::eventually;

use super::fake::{Kind, ROOM, THREAD};
use super::on_every_platform;
use super::stage::{ANA, BEN, CY, Stage};

on_every_platform!(a_card_goes_to_its_own_thread_and_to_a_named_person);

async fn a_card_goes_to_its_own_thread_and_to_a_named_person(kind: Kind) {
    let stage = Stage::new(kind, &format!("notify = [\"person:ben\"]\nreply_to = [{:?}]", kind.target(ROOM))).await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let id = stage.hold_with("rm a", |submit| submit.reply_to = kind.thread_target()).await;
    let threaded = fake.message("a card in the thread", |card| card.says(&id) && card.thread == Some(THREAD)).await;
    let direct = fake.message("a card for Ben", |card| card.says(&id) && card.chat == BEN).await;

    fake.click(BEN, &direct, "Allow once").await;
    fake.closed(&threaded, "approved by ben").await;
    fake.closed(&direct, "approved by ben").await;

    let id = stage.hold_with("rm b", |submit| submit.reply_to = kind.target(CY)).await;
    assert_eq!(stage.request(&id).await.targets, ["person:ben"]);
    assert_eq!(fake.card(&id).await.chat, BEN);
}

#[tokio::test]
async fn a_thread_can_be_named_as_hermes_names_it() {
    for (kind, target, thread) in [
        (Kind::Discord, format!("discord:{THREAD}/{THREAD}"), Some(THREAD)),
        (Kind::Feishu, format!("{}/omt_1a2b", Kind::Feishu.target(ROOM)), Some(THREAD)),
        (Kind::Telegram, format!("{}/1", Kind::Telegram.target(ROOM)), None),
    ] {
        let stage = Stage::new(kind, "notify = []\nreply_to = ['discord:*', 'feishu:*', 'telegram:*']").await;
        let _worker = stage.worker().await;
        let card = stage.fake().card(&stage.hold_with("rm a", |submit| submit.reply_to = target).await).await;
        assert_eq!((card.chat, card.thread), (ROOM, thread));
    }
}

#[tokio::test]
async fn a_thread_of_another_chat_does_not_pass_for_a_permitted_one() {
    for (kind, thread) in [(Kind::Feishu, "om_7"), (Kind::Feishu, "omt_1a2b"), (Kind::Discord, "7")] {
        let stage = Stage::new(kind, &format!("notify = []\nreply_to = [{:?}]", kind.target(55))).await;
        let _worker = stage.worker().await;
        let id = stage.hold_with("rm a", |submit| submit.reply_to = format!("{}/{thread}", kind.target(55))).await;
        assert_eq!(stage.becomes(&id, State::Refused).await.cause(), Cause::Undeliverable);
        assert!(stage.fake().state().messages.is_empty());
    }
}

#[tokio::test]
async fn a_card_follows_the_approver_who_was_last_active() {
    let stage = Stage::across(&[Kind::Slack, Kind::Telegram], r#"notify = ["last-active"]"#).await;
    let (slack, telegram, _worker) = (&stage.fakes[0], &stage.fakes[1], stage.worker().await);
    assert_eq!(slack.card(&stage.hold("rm a").await).await.chat, ANA);

    for (fake, person) in [(slack, ANA), (telegram, BEN), (slack, CY)] {
        fake.say(person, "/pending", None).await;
        fake.told(person, "aiting for you").await;
    }
    assert_eq!(telegram.card(&stage.hold("rm b").await).await.chat, BEN);
}

#[tokio::test]
async fn silence_brings_reminders_and_then_further_people() {
    let policy = "remind_every = \"2s\"\nescalation = { after = \"3s\", approvers = [\"cy\"] }";
    let stage = Stage::new(Kind::Slack, policy).await;
    let (fake, _workers) = (stage.fake(), [stage.worker().await, stage.worker().await]);
    let id = stage.hold("rm a").await;
    let asked = time::system_time(stage.request(&id).await.create_time.unwrap()).unwrap();

    let escalated = fake.message("a card for Cy", |card| card.chat == CY && !card.labels().is_empty()).await;
    assert!(asked.elapsed().unwrap() >= Duration::from_secs(3));
    let reminders = || fake.messages("Still waiting").iter().filter(|reminder| reminder.chat == ROOM).count();
    let seen = eventually("two reminders", async || Some(reminders()).filter(|count| *count >= 2)).await;
    assert!(seen as u64 <= asked.elapsed().unwrap().as_secs() / 2, "each is sent by one worker");
    fake.click(CY, &escalated, "Allow once").await;
    fake.closed(&escalated, "approved by cy").await;
}

async fn end_a_run(stage: &Stage, job: &str, state: SlotState) {
    let runner = stage.broker.new_client("nightly", Role::Cron).await;
    let schedule_time = Some(time::timestamp(SystemTime::now()));
    let name = Some(v1::SlotName { job: job.into(), schedule_time, ..Default::default() });
    let lease = Some(Duration::from_mins(5).into());
    let take = v1::TakeSlotRequest { name: name.clone(), holder: "h".into(), lease, ..Default::default() };
    assert!(rpc!(runner, workers.take_slot, take).await.unwrap().held);
    let end = v1::EndSlotRequest { name, holder: "h".into(), state: state.into(), ..Default::default() };
    rpc!(runner, workers.end_slot, end).await.unwrap();
}

#[tokio::test]
async fn a_job_that_failed_is_told_once_even_if_no_gateway_was_running() {
    let stage = Stage::new(Kind::Telegram, "").await;
    end_a_run(&stage, "export", SlotState::Failed).await;
    let (fake, _workers) = (stage.fake(), [stage.worker().await, stage.worker().await]);
    end_a_run(&stage, "report", SlotState::Succeeded).await;
    end_a_run(&stage, "backup", SlotState::Failed).await;
    for job in ["Job: export", "Job: backup"] {
        let notice = fake.message("a notice", |notice| notice.says(job)).await;
        assert!(notice.says("Outcome: failed") && notice.labels().is_empty());
    }
    let _latecomer = stage.worker().await;
    stage.card("rm a").await;
    assert_eq!(fake.messages("Job: ").len(), 2);
}

#[tokio::test]
async fn a_job_that_failed_is_told_even_if_the_gateway_dies_while_posting() {
    let stage = Stage::new(Kind::Slack, "").await;
    stage.configure("takeover = \"3s\"");
    let (fake, mut doomed) = (stage.fake(), stage.worker().await);
    fake.state().per_second = Some(0);
    end_a_run(&stage, "export", SlotState::Failed).await;
    eventually("a try", async || (fake.state().times_limited > 0).then_some(())).await;
    let _heir = stage.worker().await;
    doomed.kill().await;

    fake.state().per_second = None;
    fake.message("a notice", |notice| notice.says("Job: export")).await;
}

#[tokio::test]
async fn a_job_that_failed_is_told_to_the_approver_who_was_last_active() {
    let stage = Stage::new(Kind::Telegram, r#"notify = ["last-active"]"#).await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    for person in [BEN, CY] {
        fake.say(person, "/pending", None).await;
        fake.told(person, "aiting for you").await;
    }
    end_a_run(&stage, "export", SlotState::Failed).await;
    assert_eq!(fake.message("a notice", |notice| notice.says("Job: export")).await.chat, BEN);
}

#[tokio::test]
async fn escalation_reaches_its_people_when_the_first_chat_refuses_the_card() {
    let policy = "notify = [\"slack:C404\"]\nescalation = { after = \"2s\", approvers = [\"cy\"] }";
    let stage = Stage::new(Kind::Slack, policy).await;
    let _worker = stage.worker().await;
    let card = stage.fake().card(&stage.hold("rm a").await).await;
    stage.fake().click(CY, &card, "Allow once").await;
    assert_eq!(stage.fake().closed(&card, "approved by cy").await.chat, CY);
}
