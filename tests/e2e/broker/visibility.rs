//! People see the requests that are theirs to answer or to oversee, and no others.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use countersign_client::time::timestamp;
use countersign_client::v1::{self, Cause, EventKind, Reason, Role, Scope, State};
use countersign_client::{Client, Update, rpc};
use countersign_tests::{Broker, Calls, Run, SESSION, Terminal, eventually, repository, soon};
use serde_json::{Value, json};

use super::{assert_refused, reason, state};

const TEAMS: &str = r#"
approvers = ["root"]
[people.hana]
groups = ["hr"]
[agents."hr-*"]
approvers = ["hr"]
viewers = ["vera"]
owner = "olga"
[agents."pay-*"]
approvers = ["pat"]

[[rule]]
name = "legal"
run = "sign"
verdict = "ask"
approvers = ["lena"]
escalation = { after = "1h", approvers = ["late"] }
"#;

/// HR's agents have left every kind of record. Answers the ids of a granted and a pending request.
async fn work_of_hr(broker: &Broker) -> [String; 2] {
    let (agent, hana) = (broker.new_client("hr-bot", Role::Agent).await, broker.new_client("hana", Role::Person).await);
    agent.ask("ls salaries").await;
    let ids = [agent.hold("touch salaries").await, agent.hold("rm salaries").await];
    hana.approve(&ids[0], Scope::Always).await;
    hana.deny(&agent.hold("mv salaries x").await, "Keep the salaries.").await;

    let (session, duration) = ("salaries".into(), Some(Duration::from_mins(9).into()));
    rpc!(hana, admin.set_yolo, v1::SetYoloRequest { agent: "hr-bot".into(), session, duration }).await.unwrap();

    let gateway = broker.new_client("chat", Role::Gateway).await;
    let (target, state) = ("slack:salaries".into(), v1::DeliveryState::Posted.into());
    let posted = v1::RecordDeliveryRequest {
        request_id: ids[1].clone(),
        target,
        state,
        holder: "w".into(),
        ..Default::default()
    };
    rpc!(gateway, workers.record_delivery, posted).await.unwrap();

    let (runner, start_deadline) =
        (broker.new_client("hr-cron", Role::Cron).await, Some(Duration::from_mins(9).into()));
    let (name, schedule, time_zone) = ("salaries".into(), "@daily".into(), "UTC".into());
    let jobs = vec![v1::JobSpec { name, schedule, time_zone, start_deadline, ..Default::default() }];
    let declare = v1::DeclareJobsRequest { source: "jobs".into(), jobs, read_time: Some(timestamp(SystemTime::now())) };
    rpc!(runner, workers.declare_jobs, declare).await.unwrap();
    rpc!(hana, workers.trigger_job, v1::TriggerJobRequest { job: "salaries".into(), ..Default::default() })
        .await
        .unwrap();
    let freeze = v1::FreezeRequest { agent: "hr-cron".into(), reason: "Wrong salaries.".into(), identity: None };
    rpc!(hana, admin.freeze, freeze).await.unwrap();
    ids
}

#[track_caller]
fn assert_shows_nothing(place: &str, text: &str, ids: &[String]) {
    let secrets = ["salaries", "hr-", "hana"].into_iter().chain(ids.iter().map(String::as_str));
    assert_eq!(Vec::from_iter(secrets.filter(|secret| text.contains(secret))), [""; 0], "{place}: {text}");
}

async fn call(broker: &Broker, token: &str, rpc: &str, input: &Value) -> (u16, String) {
    let call = crate::inbox::http().build().unwrap().post(format!("{}/v1/{rpc}", broker.url()));
    let response = call.bearer_auth(token).json(input).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn no_call_shows_or_changes_anything_of_another_team() {
    let broker = Broker::start(TEAMS).await;
    let token = broker.new_token("pat", Role::Person).await;
    let (pat, admin) = (broker.client(&token), broker.admin());
    let mut following = pat.follow(None, None).await.unwrap();
    let ids = work_of_hr(&broker).await;
    broker.apply_policy(&TEAMS.replace("vera", "hana")).await;
    let ([granted, id], before) = (&ids, admin.events().await.len());

    let session = json!({ "agent": "hr-bot", "session": SESSION });
    let not_found = [
        ("GetRequest", json!({ "id": id })),
        ("Wait", json!({ "id": id })),
        ("Cancel", json!({ "id": granted })),
        ("Vote", json!({ "id": id, "decision": "DECISION_DENY" })),
        ("RevokeGrant", json!({ "id": granted })),
        ("ListDeliveries", json!({ "request_id": id })),
        ("TriggerJob", json!({ "job": "salaries" })),
        ("Freeze", json!({ "agent": "hr-*" })),
    ];
    let forbidden = ["SetYolo", "ResetSession", "EndSession"].map(|rpc| (rpc, session.clone()));
    let for_others = "Submit Claim Report Freeze Unfreeze ApplyPolicy GetPolicy CreateToken ListTokens RevokeToken \
        ConfirmToken CheckStore RecordDelivery FindPeople RecordActivity HoldLease TakeSlot EndSlot MissSlots DeclareJobs";
    let forbidden = Vec::from_iter(forbidden.into_iter().chain(for_others.split(' ').map(|rpc| (rpc, json!({})))));
    let lists = "ListRequests ListEvents ListGrants ListDeliveries ListSlots ListJobs GetStatus GetOverview WhoAmI \
        GetReceiptKeys CreateSignIn";
    let lists = Vec::from_iter(lists.split(' ').map(|rpc| (rpc, json!({}))));
    let own = ["SignIn", "SignOut", "SignInTerminal"].map(|rpc| (rpc, json!({})));

    let mut covered = BTreeSet::from(["Watch", "ListRecords", "Backup"]);
    for (calls, expected) in [(&not_found[..], 404), (&forbidden, 403), (&lists, 200), (&own, 400)] {
        for (rpc, input) in calls {
            let (status, text) = call(&broker, &token, rpc, input).await;
            assert_eq!(status, expected, "{rpc}: {text}");
            // An error may repeat the id that was given.
            assert_shows_nothing(rpc, &text, if status == 404 { &[] } else { &ids });
            covered.insert(rpc);
        }
    }
    let exported = broker.cli_as(&token, &["audit", "export"]).finish().await.exits(0).says("the part of the trail");
    assert_shows_nothing("ListRecords", &exported.stdout, &ids);
    broker.cli_as(&token, &["audit", "verify"]).finish().await.exits(77).says("only a part");
    broker.cli_as(&token, &["backup", "copy"]).finish().await.exits(77);

    let files = std::fs::read_dir(repository().join("proto/countersign/v1")).unwrap();
    let contract: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let all = contract.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next());
    assert_eq!(covered, all.collect(), "say here what a new call gives a person of another team");

    let status = rpc!(pat, operations.get_status, v1::GetStatusRequest {}).await.unwrap();
    assert_eq!((status.pending, status.oldest_pending_time, status.pressures), (0, None, Vec::new()));
    let overview = rpc!(pat, operations.get_overview, v1::GetOverviewRequest::default()).await.unwrap();
    assert!(
        overview
            .periods
            .iter()
            .all(|period| *period == v1::Period { start_time: period.start_time, ..Default::default() })
    );
    assert!(overview.rules.is_empty() && overview.topics.is_empty() && overview.median_answer_time.is_none());
    assert!(admin.events().await[before..].iter().all(|event| event.kind() == EventKind::Forbidden));

    let own = broker.new_client("pay-1", Role::Agent).await.hold("touch own").await;
    while let Update::Event(event) = soon(following.next()).await.unwrap() {
        assert_shows_nothing("Watch", &format!("{event:?}"), &ids);
        if event.request_id == own {
            return;
        }
    }
    panic!("the stream did not bring the team's own request");
}

#[tokio::test]
async fn no_page_shows_anything_of_another_team() {
    let broker = Broker::start(TEAMS).await;
    let ids = work_of_hr(&broker).await;
    let browser = crate::inbox::Browser::signed_in(&broker, &broker.new_token("pat", Role::Person).await).await;
    for path in crate::inbox::PAGES {
        let page = browser.get(path).await;
        assert_shows_nothing(path, &page.text, &ids);
        assert!(page.status == 200 && !page.text.contains("<title>("), "{page:?}");
    }
    assert_eq!(browser.get(&format!("/requests/{}", ids[1])).await.status, 404);
    for sequence in 1..=broker.admin().events().await.len() {
        assert_shows_nothing("an event", &browser.get(&format!("/history/{sequence}")).await.text, &ids);
    }
    let conversation = browser.get(&format!("/conversation?agent=hr-bot&session={SESSION}")).await.text;
    assert!(conversation.contains("Nothing is on record"));
    assert_shows_nothing("a search", &browser.get(&format!("/history?q={}", ids[1])).await.text, &[]);
}

#[tokio::test]
async fn a_request_is_seen_by_its_voters_and_by_whoever_oversees_its_agent() {
    let broker = Broker::start(TEAMS).await;
    let agent = broker.new_client("hr-bot", Role::Agent).await;
    let (plain, legal) = (agent.hold("touch a").await, agent.hold("sign b").await);
    let seen = async |client: &Client| {
        let listed = Vec::from_iter(client.pending().await.unwrap().into_iter().map(|request| request.id));
        let events = client.events().await.into_iter().filter(|event| event.kind() == EventKind::Pending);
        assert_eq!(Vec::from_iter(events.map(|event| event.request_id)), listed);
        assert_eq!(
            rpc!(client, operations.get_status, v1::GetStatusRequest {}).await.unwrap().pending,
            listed.len() as u64
        );
        listed
    };
    let both = [plain, legal.clone()];
    for (name, role, expected) in [
        ("hana", Role::Person, &both[..]),
        ("olga", Role::Person, &both),
        ("vera", Role::Person, &both),
        ("lena", Role::Person, &both[1..]),
        ("late", Role::Person, &[]),
        ("root", Role::Person, &[]),
        ("eve", Role::Auditor, &both),
    ] {
        assert_eq!(seen(&broker.new_client(name, role).await).await, expected, "{name}");
    }
    let (vera, lena) = (broker.new_client("vera", Role::Person).await, broker.new_client("lena", Role::Person).await);
    assert_eq!(reason(vera.try_approve(&legal, Scope::Once).await), Reason::NotAVoter);

    broker.apply_policy(&TEAMS.replace("\"vera\"", "").replace("lena", "lars")).await;
    assert!(seen(&vera).await.is_empty() && seen(&lena).await.is_empty());
}

#[tokio::test]
async fn whom_an_escalation_adds_sees_the_request_from_then_on() {
    let broker = Broker::start(&TEAMS.replace("1h", "1s")).await;
    let id = broker.new_client("hr-bot", Role::Agent).await.hold("sign b").await;
    let late = broker.new_client("late", Role::Person).await;
    eventually("the escalation", async || late.request(&id).await.ok()).await;
    late.approve(&id, Scope::Always).await;
    rpc!(late, admin.revoke_grant, v1::RevokeGrantRequest { id }).await.unwrap();
}

#[tokio::test]
async fn each_step_of_an_escalation_adds_its_people_at_its_own_time() {
    let steps = "escalation = [\n{ after = '1s', approvers = ['ben'] },\n{ after = '2s', approvers = ['cy'] },\n\
        { after = '1h', approvers = ['di'] }]";
    let broker = Broker::start(&format!("approvers = ['ana']\nquorum = 2\n{steps}")).await;
    let id = broker.agent().hold("touch a").await;
    let cy = broker.new_client("cy", Role::Person).await;
    let request = eventually("the second step", async || cy.request(&id).await.ok()).await;
    assert_eq!(
        Vec::from_iter(request.escalations().flat_map(|step| &step.targets)),
        ["person:ben", "person:cy", "person:di"]
    );
    assert_eq!(
        reason(broker.new_client("di", Role::Person).await.try_approve(&id, Scope::Once).await),
        Reason::NotFound
    );
    cy.approve(&id, Scope::Once).await;
    broker.new_client("ben", Role::Person).await.approve(&id, Scope::Once).await;
    assert!(broker.agent().claim(&id, &countersign_tests::shell("touch a")).await.is_ok());

    let text = steps.replace("1h", "2s");
    assert_eq!(
        reason(rpc!(broker.admin(), admin.apply_policy, v1::ApplyPolicyRequest { text }).await),
        Reason::Invalid
    );
}

#[tokio::test]
async fn watch_shows_what_an_escalation_brings_and_lets_go_of_what_policy_takes_away() {
    let broker = Broker::start(&TEAMS.replace("1h", "2s")).await;
    let mut watch = Terminal::start(&mut broker.cli_as(&broker.new_token("late", Role::Person).await, &["watch"]));
    watch.shows("Waiting for requests").await;
    let id = broker.new_client("hr-bot", Role::Agent).await.hold("sign b").await;
    watch.shows(&format!("{id} [o]nce")).await;
    broker.apply_policy(&TEAMS.replace("[\"late\"]", "[\"later\"]")).await;
    watch.shows("has gone to other people").await;
    watch.shows("Waiting for requests").await;
}

#[tokio::test]
async fn a_person_freezes_only_the_agents_that_they_see() {
    let mut broker = Broker::start(TEAMS).await;
    let tokens = [broker.new_token("pay-1", Role::Agent).await, broker.new_token("hr-bot", Role::Agent).await];
    let [pay, hr] = tokens.each_ref().map(|token| broker.client(token));
    let (pat, ids) =
        (broker.new_token("pat", Role::Person).await, [pay.hold("touch a").await, hr.hold("touch a").await]);
    broker.cli_as(&pat, &["freeze"]).finish().await.exits(77).says("name the agents");
    broker.admin_cli(&["freeze", "--agent", "paye-*"]).finish().await.exits(65).says("nothing was frozen");
    let frozen = broker.cli_as(&pat, &["freeze", "--agent", "*", "--json"]).finish().await.exits(0).json();
    assert_eq!(frozen["agents"], json!(["pay-1"]));
    assert_eq!([state(&pay, &ids[0]).await, state(&hr, &ids[1]).await], [State::Refused, State::Pending]);

    // Lifting later freezes leaves this one.
    broker.admin_cli(&["freeze", "--agent", "pay-1"]).finish().await.exits(0);
    broker.admin_cli(&["unfreeze"]).finish().await.exits(0);
    broker.cli_as(&broker.new_token("root", Role::Person).await, &["freeze"]).finish().await.exits(0);
    broker.admin_cli(&["unfreeze"]).finish().await.exits(0).says("Still in force is freeze");
    broker.crash_and_restart().await;
    let [pay, hr] = tokens.each_ref().map(|token| broker.client(token));
    assert_refused(&pay.ask("ls").await, Cause::Frozen);
    assert_eq!(hr.ask("ls").await.state(), State::Allowed);

    broker.cli_as(&pat, &["unfreeze"]).finish().await.exits(77);
    broker.admin_cli(&["unfreeze", &frozen["id"].to_string()]).finish().await.exits(0).says("of pay-1 by pat");
    assert_eq!(pay.ask("ls").await.state(), State::Allowed);
}
