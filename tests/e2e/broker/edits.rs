//! Correcting a request before approving it, and asking for changes.

use countersign_client::v1::{self, Cause, Decision, EventKind, Reason, Role, Scope, State, VoteResult};
use countersign_client::{Client, RefusalKind, rpc, verify};
use countersign_tests::{Broker, Calls, REFUNDS, Run, Terminal, refund, tool};
use serde_json::json;

use super::{assert_refused, reason, state};

const TIERS: &str = r#"
approvers = ["ana", "ben"]

[[rule]]
name = "large"
tool = "refund"
when = "args.amount > 1000"
verdict = "ask"
quorum = 2

[[rule]]
name = "board"
tool = "refund"
when = "args.amount == 777"
verdict = "ask"
approvers = ["cy"]

[[rule]]
name = "never"
tool = "refund"
when = "args.amount > 5000"
verdict = "deny"
message = "Call the bank."
"#;

async fn team() -> (Broker, [Client; 3]) {
    let broker = Broker::start(&format!("{TIERS}{REFUNDS}")).await;
    let person = async |name| broker.new_client(name, Role::Person).await;
    let people = [person("ana").await, person("ben").await, person("cy").await];
    (broker, people)
}

async fn approve_as_edited(person: &Client, id: &str, edits_seen: u32) -> State {
    let vote = v1::VoteRequest { id: id.into(), decision: Decision::Approve.into(), edits_seen, ..Default::default() };
    person.try_vote(vote).await.unwrap().request.unwrap().state()
}

#[tokio::test]
async fn the_command_line_edits_and_the_asker_gets_the_result_with_its_receipt() {
    let mut broker = Broker::start(REFUNDS).await;
    let args = r#"{"order":18446744073709551617,"amount":250,"customer":"Ana","api_key":"hunter2"}"#;
    let ask = ["ask", "--context", "chat", "--tool", "refund", "--args", args, "--accept-edits", "--receipt"];
    let mut asker = broker.cli(&ask).start();
    let id = broker.next_pending().await.id;
    broker.admin_cli(&["list"]).finish().await.says("Refund 250 EUR to Ana");
    let shown = broker.admin_cli(&["show", &id]).finish().await.says("│ Customer  Ana").says("Editable   amount");
    assert!(!shown.stdout.contains("hunter2"));
    broker.crash_and_restart().await;
    broker.admin_cli(&["approve", &id, "--set", "amount=99.50"]).finish().await.exits(0).says("as edited by admin");

    let printed = asker.finish().await.exits(0).stdout;
    let (edited, receipt) = printed.trim().split_once('\n').unwrap();
    assert_eq!(edited, args.replace("250", "99.50"));
    let check =
        async |args| broker.cli(&["receipt", "verify", "--tool", "refund", "--args", args]).fed(receipt).finish().await;
    check(edited).await.exits(0).says("approval: admin");
    check(args).await.exits(77).says("other arguments");

    let trail = broker.admin_cli(&["audit", "export"]).finish().await.exits(0).stdout;
    let line = |kind| trail.lines().find(|line| line.contains(&format!(r#""kind":"{kind}""#))).unwrap();
    assert!(line("pending").contains(": 250") && line("edited").contains(": 99.50"), "{trail}");
    assert!(line("claimed").contains(": 99.50") && !trail.contains("hunter2"), "{trail}");
    broker.admin_cli(&["audit", "verify"]).finish().await.exits(0);
}

#[tokio::test]
async fn only_what_policy_lists_is_edited_only_to_its_type_and_only_for_an_asker_that_accepts_it() {
    let broker = Broker::start(REFUNDS).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let plain = agent.ask_for(&refund("1")).await.id;
    assert_eq!(reason(admin.try_edit(&plain, &[("amount", "2")]).await), Reason::EditRefused);

    let action = tool("refund", &json!({ "amount": 250, "customer": "Ana", "message": "Hello", "urgent": true }));
    let id = agent.hold_editable(&action).await;
    for edit in [
        ("customer", "Eve"),
        ("absent", "1"),
        ("amount", "1,50"),
        ("amount", "\"5\""),
        ("urgent", "yes"),
        ("message", "a\u{202e}b"),
    ] {
        let error = admin.try_edit(&id, &[edit]).await.unwrap_err();
        assert!(error.to_string().contains(edit.0), "{error}");
    }
    broker.admin_cli(&["approve", &id, "--set", "amount=1", "--scope", "always"]).finish().await.exits(65);
    assert_eq!(reason(agent.try_edit(&id, &[("amount", "1")]).await), Reason::WrongRole);
    assert!(admin.request(&id).await.unwrap().edits.is_empty());

    admin.try_edit(&id, &[("amount", " 250 "), ("message", "42"), ("urgent", "False")]).await.unwrap();
    let permit = agent.claim_accepting_edits(&id, &action).await.unwrap();
    let expected = json!({ "amount": 250, "customer": "Ana", "message": "42", "urgent": false });
    assert_eq!(permit.edited_args().unwrap().parse::<serde_json::Value>().unwrap(), expected);
    assert!(permit.request().notice.contains(r#"message = "42", urgent = false,"#));
    agent.hold_editable(&tool("refund", &expected)).await;
}

#[tokio::test]
async fn an_edit_passes_no_denying_rule_and_dodges_no_quorum() {
    let (broker, [ana, ben, cy]) = team().await;
    let (agent, asked) = (broker.agent(), refund("250"));
    let id = agent.hold_editable(&asked).await;
    assert!(ana.try_edit(&id, &[("amount", "9000")]).await.unwrap_err().to_string().contains("Call the bank."));
    assert_eq!(reason(cy.try_edit(&id, &[("amount", "777")]).await), Reason::NotFound);

    ana.try_edit(&id, &[("amount", "2000")]).await.unwrap();
    assert_eq!(agent.claim_accepting_edits(&id, &asked).await.unwrap_err().kind(), RefusalKind::Pending);
    assert_eq!(reason(ben.try_approve(&id, Scope::Once).await), Reason::Edited);
    assert_eq!(approve_as_edited(&ben, &id, 1).await, State::Approved);
    let permit = agent.claim_accepting_edits(&id, &asked).await.unwrap();
    let keys = agent.receipt_keys().await.unwrap();
    assert_eq!(
        verify(permit.receipt(), "refund", &refund("2000").to_wire().args, &keys).unwrap().voters,
        ["ana", "ben"]
    );

    let id = agent.hold_editable(&asked).await;
    let edited = ana.try_edit(&id, &[("amount", "777")]).await.unwrap().request.unwrap();
    assert_eq!((edited.state(), edited.votes.len()), (State::Pending, 0));
    assert_eq!(approve_as_edited(&cy, &id, 1).await, State::Approved);
    broker.apply_policy(&format!("{}{REFUNDS}", TIERS.replace("5000", "500"))).await;
    assert_eq!(agent.claim_accepting_edits(&id, &asked).await.unwrap_err().kind(), RefusalKind::Refused(Cause::Rule));
}

#[tokio::test]
async fn an_edit_voids_the_votes_before_it_and_a_late_one_changes_nothing() {
    let (broker, [ana, ben, _]) = team().await;
    let id = broker.agent().hold_editable(&refund("2000")).await;
    ana.approve(&id, Scope::Once).await;
    let edited = ben.try_edit(&id, &[("amount", "3000")]).await.unwrap().request.unwrap();
    assert_eq!(
        (edited.state(), Vec::from_iter(edited.votes.iter().map(|vote| vote.person.as_str()))),
        (State::Pending, vec!["ben"])
    );
    ben.try_edit(&id, &[("amount", "3000")]).await.unwrap();
    assert_eq!(approve_as_edited(&ana, &id, 1).await, State::Approved);
    assert_eq!(ana.try_edit(&id, &[("amount", "5")]).await.unwrap().result(), VoteResult::Lost);
    let events = broker.admin().events().await;
    assert_eq!(events.iter().filter(|event| event.kind() == EventKind::Edited).count(), 1);
}

#[tokio::test]
async fn nobody_runs_the_original_on_the_approval_of_an_edit() {
    let broker = Broker::start(REFUNDS).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let id = agent.hold_editable(&refund("250")).await;
    admin.try_edit(&id, &[("amount", "100")]).await.unwrap();
    let other = agent.ask_for(&refund("250")).await;
    assert!(other.id != id && other.state() == State::Pending, "an asker that accepts no edits rejoined");
    assert!(agent.claim(&id, &refund("250")).await.is_err());
    assert!(agent.claim(&id, &refund("101")).await.is_err());
    assert!(agent.claim(&id, &tool("refund", &json!({ "amount": 100, "customer": "Eve" }))).await.is_err());
    assert_eq!(state(&agent, &id).await, State::Approved);
    drop(agent.claim(&id, &refund("100")).await.unwrap());
}

#[tokio::test]
async fn asking_for_changes_tells_the_agent_to_try_again_and_trips_no_breaker() {
    let broker = Broker::start("breaker = 2").await;
    let agent = broker.agent();
    for amount in ["250", "200", "150"] {
        let id = agent.hold_editable(&refund(amount)).await;
        broker.admin_cli(&["deny", &id, "--revise"]).finish().await.exits(2);
        broker.admin_cli(&["deny", &id, "--revise", "--reason", "Less."]).finish().await.exits(0).says("sent back");
        let refusal = agent.claim(&id, &refund(amount)).await.unwrap_err();
        assert!(refusal.asks_for_changes() && refusal.to_string().ends_with("try again. What they want: Less."));
    }
    assert_refused(&agent.ask_for(&refund("250")).await, Cause::Repeated);
    agent.hold_editable(&refund("100")).await;
}

#[tokio::test]
async fn the_prompt_edits_and_asks_for_changes() {
    let broker = Broker::start(REFUNDS).await;
    let agent = broker.agent();
    let (first, second) = (agent.hold_editable(&refund("250")).await, agent.hold_editable(&refund("300")).await);
    let mut watch = Terminal::start(&mut broker.cli(&["watch"]));
    let steps = [
        ("[e]dit", "e"),
        ("Amount (", "ten"),
        ("must be a number", ""),
        ("[e]dit", "e"),
        ("Amount (", "100"),
        ("Refund 300", ""),
    ];
    for (shown, typed) in
        steps.into_iter().chain([("[c]hanges", "c"), ("What should change?", "Less."), ("Waiting for", "q")])
    {
        watch.shows(shown).await;
        if !typed.is_empty() {
            watch.enter(typed);
        }
    }
    assert_eq!(watch.exit_code().await, Some(0));
    assert_eq!(agent.request(&first).await.unwrap().edits[0].changes["amount"], "100");
    assert!(agent.request(&second).await.unwrap().asks_for_changes());
}

#[tokio::test]
async fn a_script_does_not_approve_an_edit_that_it_has_not_seen() {
    let (broker, [ana, ..]) = team().await;
    let id = broker.agent().hold_editable(&refund("2000")).await;
    ana.try_edit(&id, &[("amount", "3000")]).await.unwrap();
    let ben = broker.new_token("ben", Role::Person).await;
    broker.cli_as(&ben, &["approve", &id]).finish().await.says("--edits-seen 1");
    assert_eq!(state(&ana, &id).await, State::Pending);
    broker.cli_as(&ben, &["approve", &id, "--edits-seen", "1"]).finish().await.exits(0);
    assert_eq!(state(&ana, &id).await, State::Approved);
}

#[tokio::test]
async fn metadata_comes_back_as_it_was_given_within_its_limit() {
    let broker = Broker::start(REFUNDS).await;
    let ask = ["ask", "--context", "chat", "--tool", "refund", "--args", r#"{"amount":9}"#, "--no-wait", "--json"];
    let asked =
        broker.cli(&ask).args(["--accept-edits", "--metadata", "state=STATE_a=b"]).finish().await.exits(75).json();
    let id = asked["id"].as_str().unwrap();
    broker.admin().try_edit(id, &[("amount", "8")]).await.unwrap();
    assert_eq!(broker.cli(&["show", id, "--json"]).finish().await.json()["metadata"], json!({ "state": "STATE_a=b" }));

    let metadata = [("big".into(), "x".repeat(5000))].into();
    let submit = v1::SubmitRequest { action: Some(refund("1").to_wire()), metadata, ..Default::default() };
    assert_eq!(reason(rpc!(broker.agent(), approvals.submit, submit).await), Reason::TooLarge);
}
