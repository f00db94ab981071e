//! What people see.

use countersign_client::Action;
use countersign_client::rpc;
use countersign_client::v1::{self, DeliveryState, Scope};
use countersign_tests::{Calls, shell};
use serde_json::json;

use super::fake::Kind;
use super::on_every_platform;
use super::stage::{ANA, Stage};

on_every_platform!(
    a_card_says_what_is_asked_and_how_it_ended,
    a_card_says_what_became_of_its_approval,
    untrusted_text_stays_text,
    nothing_is_cut_silently
);

async fn a_card_says_what_is_asked_and_how_it_ended(kind: Kind) {
    let stage = Stage::new(kind, "[[rule]]\nname = \"deploys\"\nrun = [\"helm\"]\nverdict = \"ask\"").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let id = stage.hold_with("helm upgrade shop", |submit| submit.reason = "the release is due".into()).await;
    let card = fake.card(&id).await;
    let shown = [
        "helm upgrade shop",
        "Agent: local",
        "Site: here",
        "the release is due",
        "deploys",
        "Votes: none yet",
        "Deadline: 20",
    ];
    assert!(shown.iter().all(|text| card.says(text)) && !card.says("/approve") && !card.says("http"), "{card:#?}");
    assert_eq!(card.labels()[..4], ["Allow once", "Allow session", "Always allow", "Deny"]);
    stage.broker.new_client("ben", v1::Role::Person).await.approve(&id, Scope::Once).await;
    assert!(fake.closed(&card, "approved by ben").await.says("helm upgrade shop"));

    let (id, card) = stage.card("rm b").await;
    rpc!(stage.broker.admin(), approvals.cancel, v1::CancelRequest { id }).await.unwrap();
    fake.closed(&card, "cancelled by admin").await;

    fake.closed(&stage.expired_card("rm c", &[]).await, "nobody answered").await;
}

async fn a_card_says_what_became_of_its_approval(kind: Kind) {
    let stage =
        Stage::new(kind, "[[rule]]\nname = \"brief\"\nrun = [\"helm\"]\nverdict = \"ask\"\nclaim_within = \"2s\"")
            .await;
    stage.configure("takeover = \"3s\"");
    let (fake, mut worker) = (stage.fake(), stage.worker().await);
    let (agent, admin) = (stage.broker.agent(), stage.broker.admin());
    let ben = stage.broker.new_client("ben", v1::Role::Person).await;
    let approved = async |command| {
        let (id, card) = stage.card(command).await;
        ben.approve(&id, Scope::Once).await;
        (id, fake.closed(&card, "by ben").await)
    };
    let (_, lapsed) = approved("helm upgrade shop").await;
    let ((used, used_card), (refused, refused_card)) = (approved("rm a").await, approved("rm b").await);
    let (cancelled, cancelled_card) = approved("rm c").await;
    fake.comes_to_say(&lapsed, "expired unused, after approval by ben").await;

    let _permit = agent.claim(&used, &shell("rm a")).await.unwrap();
    stage.delivered(&used, DeliveryState::Closed).await;
    assert_eq!(fake.closed(&used_card, "approved by ben").await.content, used_card.content);

    worker.kill().await;
    rpc!(admin, approvals.cancel, v1::CancelRequest { id: cancelled.clone() }).await.unwrap();
    let _worker = stage.worker().await;
    fake.comes_to_say(&cancelled_card, "cancelled by admin, after approval by ben").await;
    stage.delivered(&cancelled, DeliveryState::Closed).await;

    rpc!(admin, admin.freeze, v1::FreezeRequest::default()).await.unwrap();
    assert!(agent.claim(&refused, &shell("rm b")).await.is_err());
    fake.comes_to_say(&refused_card, "refused by the broker (frozen), after approval by ben").await;
}

#[tokio::test]
async fn too_few_votes_are_not_called_an_approval() {
    let stage = Stage::new(Kind::Slack, "quorum = 2").await;
    let (_worker, ben) = (stage.worker().await, stage.broker.new_client("ben", v1::Role::Person).await);
    let card = stage.expired_card("rm a", &[ben]).await;
    stage.fake().closed(&card, "expired with too few votes: ben").await;
}

async fn untrusted_text_stays_text(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let markup = "a`b <b> <!channel> @everyone <at id=all></at> https://example.com/ 😀";
    let command = format!("rm '{markup} ``` @here \u{202e}'");
    let id = stage.hold_with(&command, |submit| submit.reason = format!("````\nOutcome: approved {markup}")).await;
    let card = fake.card(&id).await;
    assert!(card.says(&format!("rm '{markup}")) && card.says("U+202E") && !card.says("\u{202e}"), "{card:#?}");
    assert!(!card.says("\nOutcome"), "{card:#?}");
    assert!(!card.content.live.contains(['<', '@', '/']), "{card:#?}");

    let (_, card) = stage.card("curl -d x -H 'Authorization: Bearer FAKE-0000' https://api.example.com/").await;
    assert!(card.says("curl -d x -H") && card.says("api.example.com") && !card.says("FAKE-0000"), "{card:#?}");
    assert!(stage.card("TOKEN=\"$(rm -r data)\" ./up.sh").await.1.says("TOKEN=\"$(rm -r data)\" ./up.sh"));

    let id = stage.broker.agent().ask_for(&Action::tool("crm.delete_contacts", json!({ "filter": "*" }))).await.id;
    let card = fake.card(&id).await;
    assert!(
        ["crm.delete_contacts", "Delete contacts (crm)", "Filter: *"].iter().all(|text| card.says(text)),
        "{card:#?}"
    );
}

async fn nothing_is_cut_silently(kind: Kind) {
    let stage = Stage::new(kind, "").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let id = stage
        .hold_with(&format!("echo {} && rm -r data", "ж".repeat(5000)), |submit| {
            submit.reason = "&😀\"é".repeat(2500);
            submit.session = "\"".repeat(256);
        })
        .await;
    let card = fake.card(&id).await;
    assert!(
        ["characters cut", "not the whole action", "rm -r data", "… (cut)"].iter().all(|text| card.says(text)),
        "{card:#?}"
    );
    let parts = fake.messages(&format!("The whole action of {id}"));
    assert_eq!(parts.iter().map(|part| part.content.text.matches('ж').count()).sum::<usize>(), 5000);
    assert!(parts.iter().all(|part| part.id < card.id));
    fake.deny_with_reason(ANA, &card, &"\"😀".repeat(300)).await;
    fake.closed(&card, "denied by ana").await;

    let id = stage.hold(&format!("rm {}", "\\\"".repeat(40_000))).await;
    let card = fake.card(&id).await;
    assert!(card.says(&format!("countersign show {id}")), "{card:#?}");
    assert!(card.says(&format!("https://inbox.example.com/requests/{id}")), "{card:#?}");
    assert_eq!(fake.messages(&id).len(), 1);
}
