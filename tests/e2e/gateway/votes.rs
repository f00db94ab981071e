//! Clicks and commands.

use countersign_client::v1::{EventKind, Scope, State};
use countersign_tests::{Calls, shell};

use super::fake::Kind;
use super::on_every_platform;
use super::stage::{ANA, BEN, CY, STRANGER, Stage, keeps_its_secrets};

on_every_platform!(
    clicks_through_two_workers_decide_once,
    only_a_listed_approver_votes,
    a_wider_grant_takes_one_click_and_closes_the_cards_that_it_covers,
    a_reason_for_denying_reaches_the_agent,
    a_command_settles_only_the_request_that_it_names,
    a_click_is_not_confirmed_while_the_broker_is_down,
);

async fn clicks_through_two_workers_decide_once(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    let (fake, workers) = (stage.fake(), [stage.worker().await, stage.worker().await]);
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let asked = stage.broker.agent().in_trace(trace).ask_for(&shell("rm -r out")).await;
    let (id, card) = (asked.id.clone(), fake.card(&asked.id).await);

    tokio::join!(fake.click(ANA, &card, "Allow session"), fake.click(ANA, &card, "Allow session"));
    fake.closed(&card, "approved by ana (session)").await;
    let answer = fake.answer_to(BEN, &card, card.data("Deny")).await;
    assert!(answer.contains("Too late") && answer.contains("approved by ana"), "{answer}");

    let request = stage.request(&id).await;
    assert_eq!((request.state(), request.votes.len(), request.votes[0].scope()), (State::Approved, 1, Scope::Session));
    assert_eq!(request.votes[0].identity.clone().unwrap().id, kind.account(ANA));
    let events = stage.broker.admin().events().await;
    let approvals: Vec<_> = events.iter().filter(|event| event.kind() == EventKind::Approved).collect();
    assert_eq!(approvals.len(), 1);
    assert_eq!(approvals[0].traceparent[..35], trace[..35]);
    assert_eq!(fake.messages("rm -r out").len(), 1);
    assert_eq!(fake.state().telegram.conflicts, 0);
    workers.iter().for_each(keeps_its_secrets);
}

async fn a_wider_grant_takes_one_click_and_closes_the_cards_that_it_covers(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let ((_, first), (_, second)) = (stage.card("gh pr create -t a").await, stage.card("gh pr create -t b").await);
    assert!(first.says("Always allow `gh pr create …` in /nowhere/project"), "{:?}", first.content);
    fake.click(ANA, &first, "Always allow similar").await;
    fake.closed(&first, "approved by ana (always, similar)").await;
    fake.closed(&second, "approved by ana").await;

    let (id, card) = stage.card("rm -r out").await;
    assert!(!card.labels().contains(&"Always allow similar"));
    fake.state().whispers.clear();
    assert!(fake.answer_to(ANA, &card, &format!("always-similar:{id}")).await.contains("does not offer that grant"));
    let (id, card) = stage.card("git push origin a").await;
    fake.say(BEN, &format!("/approve {id} session similar"), None).await;
    fake.closed(&card, "approved by ben (session, similar)").await;
}

async fn only_a_listed_approver_votes(kind: Kind) {
    let stage = Stage::new(kind, r#"scopes = ["once"]"#).await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (id, card) = stage.card("rm -r out").await;
    assert_eq!(card.labels()[..2], ["Allow once", "Deny"]);

    for person in [CY, STRANGER] {
        let answer = fake.answer_to(person, &card, card.data("Allow once")).await;
        assert!(answer.contains("may not vote") && answer.contains(&kind.account(person)), "{answer}");
    }
    fake.say(STRANGER, "/pending", None).await;
    assert!(!fake.told(STRANGER, "may not vote").await.contains(&id));
    fake.press(BEN, &card, "approve everything", "").await;
    assert!(fake.answer_to(ANA, &card, &format!("always:{id}")).await.contains("does not offer that grant"));

    stage
        .broker
        .apply_policy(&format!("approvers = []\n[people.ana]\n{} = {:?}", kind.name(), kind.account(ANA)))
        .await;
    assert!(fake.answer_to(ANA, &card, card.data("Allow once")).await.contains("may not vote"));
    let request = stage.request(&id).await;
    assert_eq!((request.state(), request.votes.len()), (State::Pending, 0));
    assert_eq!(fake.state().messages.len(), 1);
}

async fn a_reason_for_denying_reaches_the_agent(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (id, card) = stage.card("rm -r out").await;
    let reason = "先备份 <!channel> & @everyone ".repeat(3) + "then ask";

    fake.deny_with_reason(BEN, &card, &reason).await;
    assert!(stage.becomes(&id, State::Denied).await.notice.ends_with(&reason));
    let closed = fake.closed(&card, &format!("denied by ben: {reason}")).await;
    assert!(!closed.content.live.contains("@everyone"));
}

async fn a_command_settles_only_the_request_that_it_names(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let ((a, card_a), (b, _), (c, card_c), (d, _)) =
        (stage.card("rm a").await, stage.card("rm b").await, stage.card("rm c").await, stage.card("rm d").await);

    fake.say(ANA, "/pending", None).await;
    let listed = fake.told(ANA, "Waiting for you: 4").await;
    assert!([&a, &b, &c, &d, "rm c"].iter().all(|each| listed.contains(each)), "{listed}");
    fake.say(CY, "/pending", None).await;
    fake.told(CY, "Nothing is waiting").await;
    for (words, answer) in [
        ("/pending all".into(), "Waiting for you: 4"),
        ("/help approve".into(), "These are the commands"),
        ("/approve".into(), "Give the id"),
        (format!("/approve {a} tomorrow"), "did not count"),
        ("/approve a100000".into(), "no request has that id"),
    ] {
        fake.say(ANA, &words, None).await;
        fake.told(ANA, answer).await;
    }

    fake.say(ANA, &format!("/Approve {} ALWAYS", b.to_uppercase()), Some(&card_a)).await;
    assert_eq!(stage.becomes(&b, State::Approved).await.votes[0].scope(), Scope::Always);
    fake.say(ANA, "/deny already done", Some(&card_c)).await;
    assert_eq!(stage.becomes(&c, State::Denied).await.votes[0].reason, "already done");
    fake.say(ANA, &format!("/deny {d} a < b"), Some(&card_a)).await;
    assert_eq!(stage.becomes(&d, State::Denied).await.votes[0].reason, "a < b");
    assert_eq!(stage.request(&a).await.state(), State::Pending);
    fake.say(ANA, "/approve", Some(&card_a)).await;
    fake.closed(&card_a, "approved by ana (once)").await;
}

async fn a_click_is_not_confirmed_while_the_broker_is_down(kind: Kind) {
    let mut stage = Stage::new(kind, "").await;
    // The lease to listen must outlast the outage, or a click could go to a socket that is being closed.
    stage.configure("takeover = \"2m\"");
    let _worker = stage.worker().await;
    let (id, card) = stage.card("rm -r out").await;
    stage.fake().click(STRANGER, &card, "Deny").await;

    stage.broker.kill().await;
    stage.fake().click(ANA, &card, "Allow once").await;
    stage.fake().told(ANA, "Not confirmed").await;
    assert_eq!(stage.fake().card(&id).await.content, card.content);

    stage.broker.revive().await;
    stage.fake().click(ANA, &card, "Allow once").await;
    stage.fake().closed(&card, "approved by ana").await;
}

#[tokio::test]
async fn a_card_shows_a_vote_that_was_narrowed() {
    let stage = Stage::new(Kind::Slack, "quorum = 2").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (_, card) = stage.card("helm upgrade shop").await;
    for (label, shown) in [("Always allow", "Votes: ana (always)"), ("Allow once", "Votes: ana (once)")] {
        fake.click(ANA, &card, label).await;
        fake.message("the vote to show", |card| card.says(shown)).await;
    }
}

#[tokio::test]
async fn one_person_is_one_vote_whichever_app_they_use() {
    let stage = Stage::across(&[Kind::Slack, Kind::Telegram], "quorum = 2").await;
    let (slack, telegram, _worker) = (&stage.fakes[0], &stage.fakes[1], stage.worker().await);
    let id = stage.hold("helm upgrade shop").await;
    let (in_slack, in_telegram) = (slack.card(&id).await, telegram.card(&id).await);

    slack.click(ANA, &in_slack, "Allow once").await;
    telegram.message("the vote to show", |card| card.says("Votes: ana (once)") && !card.labels().is_empty()).await;
    assert!(telegram.answer_to(ANA, &in_telegram, in_telegram.data("Allow once")).await.contains("still pending"));
    assert_eq!(stage.request(&id).await.votes.len(), 1);

    telegram.click(BEN, &in_telegram, "Allow once").await;
    slack.closed(&in_slack, "approved by ana (once), ben (once)").await;
    telegram.closed(&in_telegram, "approved by ana (once), ben (once)").await;
}
