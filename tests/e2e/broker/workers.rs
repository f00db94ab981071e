//! The records that gateways share.

use std::time::Duration;

use countersign_client::v1::{self, Cause, DeliveryState, Role, State};
use countersign_client::{Client, rpc};
use countersign_tests::{Broker, Calls, eventually, shell};

use super::{assert_refused, state};

async fn record(
    gateway: &Client,
    id: &str,
    target: &str,
    holder: &str,
    state: DeliveryState,
    messages: &[&str],
) -> bool {
    let record = v1::RecordDeliveryRequest {
        request_id: id.into(),
        target: target.into(),
        state: state.into(),
        holder: holder.into(),
        messages: messages.iter().map(ToString::to_string).collect(),
        lease: Some(Duration::from_secs(600).into()),
        revision: holder.into(),
    };
    rpc!(gateway, workers.record_delivery, record).await.unwrap().accepted
}

#[tokio::test]
async fn one_worker_posts_a_card_and_it_is_live_until_all_its_messages_are_closed() {
    let broker = Broker::start("notify = [\"slack:C1\"]").await;
    let gateway = broker.new_client("chat", Role::Gateway).await;
    let id = broker.agent().hold("touch a").await;
    let step = async |holder, state, messages| record(&gateway, &id, "slack:C1", holder, state, messages).await;

    assert!(step("one", DeliveryState::Reserved, &[]).await);
    assert!(!step("two", DeliveryState::Reserved, &[]).await);
    assert!(step("one", DeliveryState::Posted, &["m1"]).await && step("two", DeliveryState::Posted, &["m2"]).await);
    assert!(!step("one", DeliveryState::Closed, &["m1"]).await);
    let live = async || gateway.deliveries(Default::default()).await.unwrap().remove(0);
    assert_eq!(live().await.messages, ["m1", "m2"]);
    assert_eq!(live().await.revision, "", "neither worker knows what both messages show");
    assert!(step("one", DeliveryState::Posted, &["m1", "m2"]).await);
    assert_eq!(live().await.revision, "one");
    assert!(step("one", DeliveryState::Closed, &["m1", "m2"]).await);
    assert_eq!(gateway.deliveries(Default::default()).await.unwrap(), []);
}

#[tokio::test]
async fn a_request_whose_every_route_fails_is_refused_as_undeliverable() {
    let mut broker = Broker::start("notify = [\"slack:C1\", \"telegram:2\"]").await;
    let (gateway, agent) = (broker.new_client("chat", Role::Gateway).await, broker.agent());
    let id = agent.hold("touch a").await;

    record(&gateway, &id, "slack:C1", "one", DeliveryState::Failed, &[]).await;
    assert_eq!(state(&agent, &id).await, State::Pending);
    record(&gateway, &id, "telegram:2", "one", DeliveryState::Failed, &[]).await;
    assert_refused(&agent.request(&id).await.unwrap(), Cause::Undeliverable);
    broker.process.says("cannot be delivered").await;
}

#[tokio::test]
async fn the_people_of_an_escalation_are_a_route_unless_it_comes_too_late() {
    let broker = Broker::start("notify = [\"slack:C1\"]\nescalation = { after = \"3m\", approvers = [\"cy\"] }").await;
    let (gateway, agent) = (broker.new_client("chat", Role::Gateway).await, broker.agent());
    let id = agent.hold("touch a").await;
    record(&gateway, &id, "slack:C1", "one", DeliveryState::Failed, &[]).await;
    assert_eq!(state(&agent, &id).await, State::Pending);
    record(&gateway, &id, "person:cy", "one", DeliveryState::Failed, &[]).await;
    assert_refused(&agent.request(&id).await.unwrap(), Cause::Undeliverable);

    let hasty = |submit: &mut v1::SubmitRequest| submit.timeout = Some(Duration::from_mins(2).into());
    let id = agent.try_submit(&shell("touch b"), hasty).await.unwrap().request.unwrap().id;
    record(&gateway, &id, "slack:C1", "one", DeliveryState::Failed, &[]).await;
    assert_refused(&agent.request(&id).await.unwrap(), Cause::Undeliverable);
}

#[tokio::test]
async fn a_lease_has_one_holder_until_it_is_given_up_or_lapses() {
    let broker = Broker::start("").await;
    let gateway = broker.new_client("chat", Role::Gateway).await;
    let hold = async |holder: &str, millis| {
        let hold = v1::HoldLeaseRequest {
            name: "poll".into(),
            holder: holder.into(),
            duration: Some(Duration::from_millis(millis).into()),
        };
        rpc!(gateway, workers.hold_lease, hold).await.unwrap().held
    };
    assert!(hold("one", 600_000).await && !hold("two", 600_000).await);
    assert!(!hold("one", 0).await && hold("two", 1).await);
    eventually("the lapse", async || hold("one", 600_000).await.then_some(())).await;
}
