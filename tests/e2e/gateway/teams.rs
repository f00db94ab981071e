//! What chat shows and allows to the people of one team.

use countersign_client::v1::{Cause, EventKind, Role, State};
use countersign_tests::Calls;

use super::fake::Kind;
use super::on_every_platform;
use super::stage::{ANA, CY, Stage};

on_every_platform!(a_person_freezes_the_agents_that_they_see_and_learns_nothing_of_the_others);

async fn a_person_freezes_the_agents_that_they_see_and_learns_nothing_of_the_others(kind: Kind) {
    let stage = Stage::new(kind, "[agents.'pay-*']\nowner = 'cy'").await;
    let (fake, _worker) = (stage.fake(), stage.worker().await);
    let (pay, id) = (stage.broker.new_client("pay-1", Role::Agent).await, stage.hold("rm a").await);
    for (words, answer) in [
        ("/pending".into(), "Nothing is waiting"),
        (format!("/deny {id}"), "or no request has that id"),
        ("/freeze local".into(), "no agent that you see"),
        ("/freeze all".into(), "only admins and the top-level approvers"),
        ("/freeze * a leak".into(), "Agents: pay-1"),
    ] {
        fake.say(CY, &words, None).await;
        fake.told(CY, answer).await;
    }
    assert_eq!((pay.ask("ls").await.cause(), stage.request(&id).await.state()), (Cause::Frozen, State::Pending));
    let events = stage.broker.admin().events().await;
    let frozen = events.iter().find(|event| event.kind() == EventKind::AgentFrozen).unwrap();
    assert_eq!((&*frozen.actor, &*frozen.gateway), ("cy", "chat"));

    fake.say(ANA, "/freeze all", None).await;
    assert_eq!(stage.becomes(&id, State::Refused).await.cause(), Cause::Frozen);
}
