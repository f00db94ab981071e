use countersign_client::v1::{self, Decision, EventKind, Reason, Role, Scope, State, VoteResult};
use countersign_client::{Client, rpc};
use countersign_tests::{Broker, Calls, Run, shell};
use futures_util::future::join_all;

use super::{TWO_OF_SRE, assert_refused, reason, state};

async fn click(
    gateway: &Client,
    id: &str,
    platform: &str,
    account: &str,
) -> Result<v1::VoteResponse, countersign_client::Error> {
    let identity = Some(v1::Identity { platform: platform.into(), id: account.into() });
    gateway
        .try_vote(v1::VoteRequest { id: id.into(), decision: Decision::Approve.into(), identity, ..Default::default() })
        .await
}

#[tokio::test]
async fn an_answer_settles_the_request_it_names() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let (first, second) = (agent.hold("touch a").await, agent.hold("touch b").await);
    assert!(first < second);

    admin.approve(&second, Scope::Once).await;
    assert_eq!((state(&agent, &first).await, state(&agent, &second).await), (State::Pending, State::Approved));

    let slip = format!("{}{}", &first[..first.len() - 1], if first.ends_with('7') { '8' } else { '7' });
    assert_eq!(reason(admin.try_approve(&slip, Scope::Once).await), Reason::NotFound);
}

#[tokio::test]
async fn later_answers_are_told_who_decided_what() {
    let broker = Broker::start("approvers = [\"ana\", \"admin\"]\n[people.ana]\nslack = \"T1/U1\"").await;
    let workers = [broker.new_client("one", Role::Gateway).await, broker.new_client("two", Role::Gateway).await];
    let id = broker.agent().hold("touch a").await;

    let mut answers = Vec::new();
    for worker in [&workers[0], &workers[1], &workers[0]] {
        answers.push(click(worker, &id, "slack", "T1/U1").await.unwrap());
    }
    answers.push(broker.admin().deny(&id, "").await);

    let results: Vec<_> = answers.iter().map(v1::VoteResponse::result).collect();
    assert_eq!(results, [VoteResult::Counted, VoteResult::Repeated, VoteResult::Repeated, VoteResult::Lost]);
    for answer in answers {
        let [vote] = &answer.request.unwrap().votes[..] else { panic!("one vote") };
        assert_eq!((&*vote.person, vote.decision(), &*vote.gateway), ("ana", Decision::Approve, "one"));
    }
    let events = broker.admin().events().await;
    let [_, decision] = &events.iter().filter(|event| event.request_id == id).collect::<Vec<_>>()[..] else {
        panic!("{events:?}")
    };
    assert_eq!((decision.kind(), &*decision.actor, &*decision.gateway), (EventKind::Approved, "ana", "one"));
    assert_eq!(decision.identity.as_ref().unwrap().id, "T1/U1");
}

#[tokio::test]
async fn sixty_four_racing_votes_give_one_decision() {
    let people: Vec<_> = (0..64).map(|number| format!("p{number}")).collect();
    let broker = Broker::start(&format!("approvers = {people:?}")).await;
    let voters = join_all(people.iter().map(|person| broker.new_client(person, Role::Person))).await;
    let id = broker.agent().hold("touch a").await;

    let vote = async |(number, voter): (usize, &Client)| {
        if number % 2 == 0 { voter.approve(&id, Scope::Once).await } else { voter.deny(&id, "").await }
    };
    let answers = join_all(voters.iter().enumerate().map(vote)).await;

    let count = |result| answers.iter().filter(|answer| answer.result() == result).count();
    assert_eq!([VoteResult::Counted, VoteResult::Repeated, VoteResult::Lost].map(count), [1, 31, 32]);
    assert!(answers.iter().all(|answer| answer.request == answers[0].request));
    assert_eq!(broker.admin().events().await.iter().filter(|event| event.request_id == id).count(), 2);
}

#[tokio::test]
async fn one_person_is_one_vote_in_whichever_app() {
    let broker = Broker::start(TWO_OF_SRE).await;
    let (gateway, agent) = (broker.new_client("chat", Role::Gateway).await, broker.agent());
    let id = agent.hold("touch a").await;

    assert_eq!(click(&gateway, &id, "slack", "T1/U1").await.unwrap().result(), VoteResult::Counted);
    assert_eq!(click(&gateway, &id, "telegram", "101").await.unwrap().result(), VoteResult::Repeated);
    assert_eq!(
        broker.new_client("ana", Role::Person).await.approve(&id, Scope::Once).await.result(),
        VoteResult::Repeated
    );
    assert_eq!(reason(click(&gateway, &id, "telegram", "T1/U1").await), Reason::NotAVoter);
    assert_eq!(reason(broker.admin().try_approve(&id, Scope::Once).await), Reason::NotAVoter);
    assert_eq!(state(&agent, &id).await, State::Pending);

    broker.new_client("ben", Role::Person).await.approve(&id, Scope::Once).await;
    assert_eq!(state(&agent, &id).await, State::Approved);
}

#[tokio::test]
async fn one_denial_ends_a_request_short_of_its_quorum_and_its_reason_reaches_the_agent() {
    let broker = Broker::start(TWO_OF_SRE).await;
    let id = broker.agent().hold("touch a").await;
    broker.new_client("ana", Role::Person).await.approve(&id, Scope::Once).await;
    broker.new_client("ben", Role::Person).await.deny(&id, "Use \u{1b}[2Jstaging.").await;

    let request = broker.agent().request(&id).await.unwrap();
    assert_eq!(request.state(), State::Denied);
    assert!(request.notice.starts_with("ben denied") && request.notice.ends_with("staging."), "{}", request.notice);
    assert!(!request.notice.contains('\u{1b}'));
}

#[tokio::test]
async fn the_agents_owner_has_no_vote_without_self_approval() {
    let policy =
        "approvers = [\"ana\", \"admin\"]\n[people.ana]\n[agents.local]\nowner = \"ana\"\nself_approval = false";
    let broker = Broker::start(policy).await;
    let id = broker.agent().hold("touch a").await;
    assert_eq!(
        reason(broker.new_client("ana", Role::Person).await.try_approve(&id, Scope::Once).await),
        Reason::NotAVoter
    );
    assert_eq!(broker.admin().approve(&id, Scope::Once).await.result(), VoteResult::Counted);
}

#[tokio::test]
async fn an_empty_list_of_approvers_is_nobody() {
    let mut broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let id = agent.hold("touch a").await;

    broker.apply_policy("approvers = []").await;
    broker.process.says("approvers").await;
    assert_eq!(reason(admin.try_approve(&id, Scope::Always).await), Reason::NotAVoter);
    assert_eq!(state(&agent, &id).await, State::Pending);
    assert_refused(&agent.ask("touch b").await, v1::Cause::Undeliverable);
}

#[tokio::test]
async fn a_scope_that_is_not_offered_counts_for_nothing() {
    let broker = Broker::start("scopes = [\"once\", \"session\"]").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let id = agent.hold("touch a").await;
    assert_eq!(reason(admin.try_approve(&id, Scope::Always).await), Reason::ScopeNotOffered);
    assert_eq!(state(&agent, &id).await, State::Pending);

    let sessionless =
        agent.try_submit(&shell("touch a"), |submit| submit.session.clear()).await.unwrap().request.unwrap();
    assert_eq!(sessionless.scopes().collect::<Vec<_>>(), [Scope::Once]);
}

#[tokio::test]
async fn silence_expires_a_request_and_blames_nobody() {
    let broker = Broker::start("timeout = \"1s\"").await;
    let agent = broker.agent();
    let id = agent.hold("touch a").await;

    let wait = v1::WaitRequest { id: id.clone(), ..Default::default() };
    let request = agent.call_once(agent.approvals().wait(wait)).await.unwrap().request.unwrap();
    assert_eq!(request.state(), State::Expired);
    assert!(request.votes.is_empty() && request.notice.contains("Silence is not consent"), "{request:?}");
    assert_eq!(broker.admin().approve(&id, Scope::Once).await.result(), VoteResult::Lost);
    assert_eq!(
        agent.events().await.pop().map(|event| (event.kind(), event.actor)),
        Some((EventKind::Expired, String::new()))
    );

    let cancelled = rpc!(agent, approvals.cancel, v1::CancelRequest { id }).await.unwrap();
    assert_eq!(cancelled.request.unwrap().state(), State::Expired);
}

#[tokio::test]
async fn several_requests_are_answered_at_once_and_a_wrong_id_stops_none() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let [a, b, c] = [agent.hold("touch a").await, agent.hold("touch b").await, agent.hold("touch c").await];
    broker.admin_cli(&["approve", &a, &b, "--set", "x=1"]).finish().await.exits(65);
    broker.admin_cli(&["approve", &a, "nothing", &b]).finish().await.exits(65).says(&a).says(&b);
    broker.admin_cli(&["deny", &a, &c]).finish().await.exits(1).says(&c);
    for (id, expected) in [(a, State::Approved), (b, State::Approved), (c, State::Denied)] {
        assert_eq!(agent.request(&id).await.unwrap().state(), expected);
    }
}
