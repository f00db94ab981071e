//! Cards for an application's own tools.

use countersign_client::v1::{self, Decision, Role, State};
use countersign_tests::{Calls, REFUNDS, refund, tool};
use serde_json::json;

use super::fake::Kind;
use super::on_every_platform;
use super::stage::{ANA, BEN, Stage};

on_every_platform!(
    a_card_has_a_title_and_fields_whose_values_stay_text,
    an_edit_changes_the_card_and_a_click_on_the_old_one_does_not_count,
    a_request_for_changes_reaches_the_agent,
);

async fn a_card_has_a_title_and_fields_whose_values_stay_text(kind: Kind) {
    let stage = Stage::new(kind, REFUNDS).await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let markup = "<!channel> @everyone <at id=all></at> ``` https://example.com/";
    let args = json!({ "amount": 250, "customer": "Ana", "message": format!("Dear Ana,\n\n{markup}"), markup: 1 });
    let card = fake.card(&stage.broker.agent().ask_for(&tool("refund", &args)).await.id).await;
    let shown = ["Refund 250 EUR to Ana", "Customer: Ana\nAmount: 250\n", "Message:\n", "Dear Ana,\n", "<!channel>"];
    assert!(shown.iter().all(|text| card.says(text)) && !card.says("\\n"), "{card:#?}");
    assert!(!card.content.live.contains(['<', '@', '/']), "{card:#?}");
    assert!(card.content.links.is_empty() && !card.says("To edit"), "its asker accepts no edits: {card:#?}");

    let many: serde_json::Map<_, _> = (0..400).map(|at| (format!("field_{at}"), json!("a value"))).collect();
    let id = stage.broker.agent().ask_for(&tool("upload", &serde_json::Value::from(many))).await.id;
    assert!(fake.card(&id).await.says("not the whole action"));
}

async fn an_edit_changes_the_card_and_a_click_on_the_old_one_does_not_count(kind: Kind) {
    let stage = Stage::new(kind, &format!("quorum = 2\n{REFUNDS}")).await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let id = stage.broker.agent().hold_editable(&refund("250")).await;
    let old = fake.card(&id).await;
    assert_eq!(old.content.links, [format!("https://inbox.example.com/requests/{id}?edit#answer")]);

    let ben = stage.broker.new_client("ben", Role::Person).await;
    ben.try_edit(&id, &[("amount", "100")]).await.unwrap();
    let new = fake.message("the edit", |now| now.id == old.id && now.says("Refund 100 EUR to Ana")).await;
    assert!(new.says("Amount: 100") && new.says("by ben; Amount was 250"), "{new:#?}");
    assert!(fake.answer_to(ANA, &old, old.data("Allow once")).await.contains("has edited this request"));
    fake.say(ANA, &format!("/approve {id}"), None).await;
    fake.told(ANA, "has edited this request").await;
    assert_eq!(stage.request(&id).await.state(), State::Pending);

    fake.click(ANA, &new, "Allow once").await;
    assert!(fake.closed(&new, "approved by ben (once), ana (once)").await.content.links.is_empty());
}

async fn a_request_for_changes_reaches_the_agent(kind: Kind) {
    let stage = Stage::new(kind, REFUNDS).await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let asks_for = |request: v1::Request, words: &str| {
        assert_eq!((request.votes[0].decision(), request.votes[0].revise), (Decision::Deny, true));
        assert!(request.notice.contains("try again") && request.notice.ends_with(words), "{}", request.notice);
    };
    let id = stage.broker.agent().ask_for(&refund("250")).await.id;
    let card = fake.card(&id).await;
    fake.answer_in_words(ANA, &card, "Ask for changes", "Only the lamp.").await;
    fake.closed(&card, "sent back by ana").await;
    asks_for(stage.request(&id).await, "Only the lamp.");

    let (id, _) = stage.card("rm -r out").await;
    fake.say(BEN, &format!("/revise {id}"), None).await;
    fake.told(BEN, "Say what should change").await;
    fake.say(BEN, &format!("/revise {id} keep the logs"), None).await;
    asks_for(stage.becomes(&id, State::Denied).await, "keep the logs");
}
