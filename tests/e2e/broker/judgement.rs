//! Submit, rejoin, vote and claim hold a request to the same terms.

use countersign_client::v1::{self, Cause, EventKind, Reason, Role, Scope, State};
use countersign_client::{Action, Client, Context, RefusalKind, rpc};
use countersign_tests::{Broker, Calls, Run, eventually, shell};

use super::{reason, state};

const PEOPLE: &str = "[people.ana]\n[people.ben]\n[people.cat]\n";

/// `helm` needs one person, or two if `when` holds.
fn two_people(when: &str) -> String {
    format!(
        "approvers = ['ana', 'ben']\nunattended = 'wait'\n{PEOPLE}\
         [[rule]]\nrun = ['helm']\nwhen = '{when}'\nverdict = 'ask'\nquorum = 2"
    )
}

async fn ask_in(agent: &Client, context: Context, key: &str) -> v1::Request {
    let change =
        |submit: &mut v1::SubmitRequest| (submit.context, submit.idempotency_key) = (context.into(), key.into());
    agent.try_submit(&shell("helm upgrade shop"), change).await.unwrap().request.unwrap()
}

fn voters(request: &v1::Request) -> Vec<String> {
    request.requirements.iter().map(|each| format!("{} of {}", each.quorum, each.voters.join(" "))).collect()
}

#[tokio::test]
async fn an_asker_rejoins_only_a_request_that_meets_its_own_terms() {
    for is_approved_first in [false, true] {
        let broker = Broker::start(&two_people(r#"context == "headless""#)).await;
        let (agent, ana) = (broker.agent(), broker.new_client("ana", Role::Person).await);
        let chat = ask_in(&agent, Context::Chat, "").await.id;
        if is_approved_first {
            ana.approve(&chat, Scope::Once).await;
        }
        let headless = ask_in(&agent, Context::Headless, "").await;
        assert_ne!(headless.id, chat);
        assert_eq!(voters(&headless), ["2 of ana ben"]);

        for id in [&chat, &headless.id] {
            ana.approve(id, Scope::Once).await;
        }
        assert!(agent.claim(&headless.id, &shell("helm upgrade shop")).await.is_err());
        assert!(agent.claim(&chat, &shell("helm upgrade shop")).await.is_ok());
    }
}

#[tokio::test]
async fn a_claim_is_judged_for_every_context_that_has_joined_its_request() {
    for key in ["", "one key"] {
        let broker = Broker::start(&two_people("false")).await;
        let (agent, ana) = (broker.agent(), broker.new_client("ana", Role::Person).await);
        let id = ask_in(&agent, Context::Chat, key).await.id;
        assert_eq!(ask_in(&agent, Context::Headless, key).await.id, id);
        ana.approve(&id, Scope::Once).await;

        broker.apply_policy(&two_people(r#"context == "headless""#)).await;
        let refusal = agent.claim(&id, &shell("helm upgrade shop")).await.unwrap_err();
        assert_eq!(refusal.kind(), RefusalKind::Refused(Cause::Rule));
    }
}

#[tokio::test]
async fn editing_a_rule_never_hands_its_open_cards_to_anyone_else() {
    let policy =
        |rule: &str| format!("approvers = ['admin']\nviewers = ['cat']\n{PEOPLE}[[rule]]\nverdict = 'ask'\n{rule}");
    let original = policy("run = ['helm']\napprovers = ['ana', 'ben']");
    let broker = Broker::start(&original).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let (ben, cat) = (broker.new_client("ben", Role::Person).await, broker.new_client("cat", Role::Person).await);

    for (edited, left) in [
        ("run = ['helm', 'kubectl']\napprovers = ['ana', 'ben']", "1 of ana ben"),
        ("name = 'deploys'\nrun = ['helm']\napprovers = ['ana', 'ben', 'cat']", "1 of ana ben"),
        ("run = ['helm']\napprovers = ['ben', 'cat']", "1 of ben"),
        ("run = ['helm', 'kubectl']\napprovers = ['ben', 'cat']", "1 of ben"),
    ] {
        broker.apply_policy(&original).await;
        let id = agent.hold("helm upgrade shop").await;
        broker.apply_policy(&policy(edited)).await;
        assert_eq!(voters(&admin.request(&id).await.unwrap()), [left], "{edited}");
        broker.admin_cli(&["show", &id]).finish().await.exits(0).says(&left.replace("a b", "a, b"));
        for outsider in [&admin, &cat] {
            assert_eq!(reason(outsider.try_approve(&id, Scope::Once).await), Reason::NotAVoter, "{edited}");
        }
        ben.approve(&id, Scope::Once).await;
        assert!(agent.claim(&id, &shell("helm upgrade shop")).await.is_ok(), "{edited}");
    }
}

#[tokio::test]
async fn lowering_a_quorum_leaves_open_cards_as_they_were_and_a_card_that_nobody_can_answer_is_asked_anew() {
    let policy = |approvers, quorum| format!("approvers = {approvers}\nquorum = {quorum}\n{PEOPLE}");
    let broker = Broker::start(&policy("['ana', 'ben']", 2)).await;
    let (agent, ana) = (broker.agent(), broker.new_client("ana", Role::Person).await);
    let id = agent.hold("touch a").await;
    broker.apply_policy(&policy("['ana', 'ben']", 1)).await;
    assert_eq!(ana.approve(&id, Scope::Once).await.request.unwrap().state(), State::Pending);
    assert_eq!(agent.hold("touch a").await, id);

    broker.apply_policy(&policy("['cat']", 1)).await;
    assert_eq!(voters(&agent.ask("touch a").await), ["1 of cat"]);
}

#[tokio::test]
async fn revoking_a_grant_or_withdrawing_an_approval_takes_back_both() {
    let broker = Broker::start("viewers = ['ana']").await;
    let (agent, admin, ana) = (broker.agent(), broker.admin(), broker.new_token("ana", Role::Person).await);
    for command in [&["grants", "revoke"][..], &["cancel"]] {
        let id = agent.hold("touch a").await;
        broker.cli_as(&ana, &["cancel", &id]).finish().await.exits(77).says("deny it instead");
        admin.approve(&id, Scope::Always).await;
        broker.cli_as(&ana, command).arg(&id).finish().await.exits(0);

        assert_eq!(agent.claim(&id, &shell("touch a")).await.unwrap_err().kind(), RefusalKind::Cancelled);
        assert_eq!(admin.request(&id).await.unwrap().cancelled_by, "ana");
        assert_eq!(admin.grants(Default::default()).await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_changed_claim_is_told_which_part_differs() {
    let broker = Broker::start("").await;
    let (agent, approved) = (broker.agent(), || shell("touch a"));
    let id = agent.hold("touch a").await;
    broker.admin().approve(&id, Scope::Once).await;
    let as_root = v1::Environment { user: "root".into(), ..Default::default() };
    let other_tool = Action::tool("bash", r#"{"command": "touch a"}"#).in_project("/nowhere/project");
    for (action, part) in [
        (approved().with_home("/nowhere/else"), "home"),
        (approved().at_site("there"), "site"),
        (approved().in_directory("/nowhere/project/src"), "cwd"),
        (approved().in_project("/nowhere"), "project"),
        (approved().started_with(as_root), "environment"),
        (other_tool.in_directory("/nowhere/project").with_home("/nowhere/home").at_site("here"), "tool"),
        (shell("touch b"), "args"),
    ] {
        let refusal = agent.claim(&id, &action).await.unwrap_err();
        assert!(refusal.to_string().contains(&format!("differs in its `{part}`;")), "{refusal}");
    }
    assert_eq!(state(&agent, &id).await, State::Approved);
}

#[tokio::test]
async fn the_winning_claim_can_be_repeated_only_for_a_while() {
    let broker = Broker::start("claim_within = '4s'").await;
    let agent = broker.agent();
    let id = agent.hold("touch a").await;
    let claim = v1::ClaimRequest {
        id: id.clone(),
        action: Some(shell("touch a").to_wire()),
        attempt: "a".repeat(16),
        ..Default::default()
    };
    broker.admin().approve(&id, Scope::Once).await;
    assert!(rpc!(agent, approvals.claim, claim.clone()).await.unwrap().permitted);
    let refused = eventually("the deadline", async || rpc!(agent, approvals.claim, claim.clone()).await.err()).await;
    assert_eq!(refused.reason(), Some(Reason::Spent));
}

#[tokio::test]
async fn a_key_that_permits_again_is_on_record_again() {
    let broker = Broker::start("mode = 'off'").await;
    let agent = broker.agent();
    for _ in 0..3 {
        assert_eq!(ask_in(&agent, Context::Chat, "one key").await.state(), State::Allowed);
    }
    let kinds: Vec<_> = agent.events().await.iter().map(v1::Event::kind).collect();
    assert_eq!(kinds, [EventKind::Allowed, EventKind::Rejoined, EventKind::Rejoined]);
}

#[tokio::test]
async fn the_breaker_is_for_a_conversation_and_whoever_trips_it_is_told() {
    let broker = Broker::start("[agents.batch]\nunattended = 'defer'").await;
    let batch = broker.new_client("batch", Role::Agent).await;
    for (agent, context, session) in
        [(broker.agent(), Context::Chat, ""), (batch, Context::Headless, ""), (broker.agent(), Context::Chat, "chat-1")]
    {
        let refund = async |order: u32| {
            let change =
                |submit: &mut v1::SubmitRequest| (submit.context, submit.session) = (context.into(), session.into());
            let action = Action::tool("refund", format!(r#"{{"order": {order}}}"#));
            agent.try_submit(&action, change).await.unwrap().request.unwrap()
        };
        for order in 1..=3 {
            let said = broker.admin_cli(&["deny", &refund(order).await.id]).finish().await.exits(0).stdout;
            assert_eq!(said.contains("no more cards"), order == 3 && !session.is_empty(), "{said}");
        }
        assert_eq!(refund(1).await.cause(), Cause::Repeated);
        assert_eq!(refund(4).await.state(), if session.is_empty() { State::Pending } else { State::Refused });
    }
    let trips = broker.admin().events().await.into_iter().filter(|event| event.kind() == EventKind::BreakerTripped);
    assert_eq!(trips.map(|event| [event.session, event.actor]).collect::<Vec<_>>(), [["chat-1", "admin"]]);
}

#[tokio::test]
async fn a_claim_is_judged_for_the_context_of_its_claimer() {
    let broker = Broker::start(&two_people(r#"context == "headless""#)).await;
    let ana = broker.new_client("ana", Role::Person).await;
    let args = r#"{"command": "helm upgrade shop"}"#;
    for (context, exit) in [("cli", 0), ("headless", 77)] {
        let ask = ["ask", "--no-wait", "--context", "chat", "--tool", "shell", "--args", args];
        broker.cli(&ask).finish().await.exits(75);
        let id = ana.pending().await.unwrap().remove(0).id;
        ana.approve(&id, Scope::Once).await;
        let mut claim = broker.cli(&["claim", &id, "--tool", "shell", "--args", args]);
        claim.env("COUNTERSIGN_CONTEXT", context).finish().await.exits(exit);
    }
}
