//! `watch` and `demo`, at a terminal.

use countersign_client::v1::{Scope, State};
use countersign_tests::{Broker, Calls, Run, Terminal, countersign};

use super::state;

#[tokio::test]
async fn watch_prompts_for_each_request_with_every_answer() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let earlier = agent.hold("touch earlier").await;
    let mut watch = Terminal::start(&mut broker.cli(&["watch"]));
    watch.shows("touch earlier").await;
    watch.shows("[o]nce, [s]ession, [a]lways, [w]ider, [d]eny, [c]hanges").await;
    for unclear in ["", "yes", "approve"] {
        watch.enter(unclear);
        watch.shows("[q]uit? ").await;
    }
    assert_eq!(state(&agent, &earlier).await, State::Pending);
    watch.enter("d");
    watch.shows("Reason").await;
    watch.enter("Too early.");
    watch.shows("is denied by admin").await;
    assert!(agent.request(&earlier).await.unwrap().notice.ends_with("Too early."));

    for (typed, scope) in [("o", Scope::Once), ("S", Scope::Session), ("always", Scope::Always), ("w", Scope::Always)] {
        let id = agent.hold(&format!("touch {typed}")).await;
        watch.shows(&format!("{id} [o]nce")).await;
        watch.enter(typed);
        watch.shows("is approved").await;
        assert_eq!(agent.request(&id).await.unwrap().votes[0].scope(), scope);
    }
    watch.shows("Waiting for requests").await;
    watch.enter("q");
    assert_eq!(watch.exit_code().await, Some(0));
}

#[tokio::test]
async fn an_answer_meant_for_a_card_that_has_gone_does_not_land_on_the_next() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let (first, second) = (agent.hold("touch a").await, agent.hold("touch b").await);
    let mut watch = Terminal::start(&mut broker.cli(&["watch"]));
    watch.shows(&format!("{first} [o]nce")).await;

    broker.admin().deny(&first, "").await;
    watch.shows("Meanwhile").await;
    watch.enter("o");
    watch.shows(&format!("{second} [o]nce")).await;
    watch.enter("q");
    assert_eq!(watch.exit_code().await, Some(0));
    assert_eq!(state(&agent, &second).await, State::Pending);
}

#[tokio::test]
async fn an_answer_typed_twice_settles_one_card() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let (first, second) = (agent.hold("touch a").await, agent.hold("touch b").await);
    let mut watch = Terminal::start(&mut broker.cli(&["watch"]));
    watch.shows(&format!("{first} [o]nce")).await;
    watch.enter("o\no");
    watch.shows(&format!("{second} [o]nce")).await;
    watch.enter("q");
    assert_eq!(watch.exit_code().await, Some(0));
    assert_eq!((state(&agent, &first).await, state(&agent, &second).await), (State::Approved, State::Pending));
}

#[tokio::test]
async fn the_demo_holds_its_third_action_for_the_person_at_the_terminal() {
    let home = tempfile::tempdir().unwrap();
    let mut demo = Terminal::start(countersign(home.path()).arg("demo"));
    for line in ["allowed (rule)", "Buy milk.", "refused (rule)", "[d]eny"] {
        demo.shows(line).await;
    }
    demo.enter("o");
    demo.shows("and claimed. It ran").await;
    demo.shows("countersign init").await;
    assert_eq!(demo.exit_code().await, Some(0));
    assert_eq!(std::fs::read_dir(home.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn the_demo_fails_closed_without_a_terminal() {
    let home = tempfile::tempdir().unwrap();
    countersign(home.path()).arg("demo").finish().await.exits(0).says("refused (unattended)").says("countersign init");
}
