//! `audit list`, `export` and `verify`, and retention.

use countersign_broker::ledger::{StoredEvent, tables};
use countersign_broker::store::{Batch, Store};
use countersign_client::rpc;
use countersign_client::v1::{self, Event, Role, Scope};
use countersign_tests::{Broker, Calls, Finished, Run, Setup, countersign, eventually, shell};
use futures_util::future::join_all;
use prost::Message;
use serde_json::{Value, json};

const POLICY: &str = r#"
approvers = ["admin", "ana"]
quorum = 2

[people.ana]
slack = "T1/U1"

[[rule]]
name = "no shredding"
run = ["shred"]
verdict = "deny"
"#;
const FORMULA: &str = "=1+1, \"quoted\"\nand a second line";

/// A request that two people approve and the agent claims, one that is denied, and one that is refused.
async fn broker_with_a_past() -> (Broker, String) {
    let broker = Broker::start(POLICY).await;
    let (agent, admin, gateway) = (broker.agent(), broker.admin(), broker.new_client("chat", Role::Gateway).await);
    let asked = agent.try_submit(&shell("touch first"), |submit| submit.reason = FORMULA.into()).await;
    let id = asked.unwrap().request.unwrap().id;
    admin.approve(&id, Scope::Once).await;
    let identity = Some(v1::Identity { platform: "slack".into(), id: "T1/U1".into() });
    let vote =
        v1::VoteRequest { id: id.clone(), decision: v1::Decision::Approve.into(), identity, ..Default::default() };
    gateway.try_vote(vote).await.unwrap();
    let _permit = agent.claim(&id, &shell("touch first")).await.unwrap();
    let second = agent.try_submit(&shell("touch second"), |submit| submit.session = "007".into()).await;
    admin.deny(&second.unwrap().request.unwrap().id, "no").await;
    agent.ask("shred notes").await;
    (broker, id)
}

async fn export(broker: &Broker, options: &[&str]) -> String {
    broker.admin_cli(&["audit", "export"]).args(options).finish().await.exits(0).stdout
}

fn lines(export: &str) -> Vec<Value> {
    export.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// With no broker and no home.
async fn verify(export: impl AsRef<[u8]>, options: &[&str]) -> Finished {
    countersign("/nowhere".as_ref()).args(["audit", "verify", "-", "--json"]).args(options).fed(export).finish().await
}

#[track_caller]
fn assert_fault(verified: Finished, fault: &str, sequence: u64) {
    let report = verified.exits(1).json();
    assert_eq!((&report["fault"], &report["sequence"]), (&json!(fault), &json!(sequence)), "{report}");
}

#[tokio::test]
async fn the_list_has_filters_and_is_for_readers_only() {
    let (broker, id) = broker_with_a_past().await;
    let auditor = broker.new_token("eve", Role::Auditor).await;
    let kinds = async |options: &[&str]| {
        let listed = broker.cli_as(&auditor, &["audit", "list", "--json"]).args(options).finish().await.exits(0).json();
        listed.as_array().unwrap().iter().map(|line| line["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kinds(&["--request", &id.to_uppercase()]).await, "pending voted approved claimed");
    assert_eq!(kinds(&["--actor", "ana"]).await, "approved");
    assert_eq!(kinds(&["--session", "007"]).await, "pending denied");
    assert_eq!(kinds(&["--rule", "no shredding"]).await, "refused");
    assert_eq!(kinds(&["--kind", "DENIED,claimed", "--since", "1h"]).await, "claimed denied");
    assert_eq!(kinds(&["--agent", "local", "--limit", "2"]).await, "denied refused");
    assert_eq!(kinds(&["--until", "2020-01-01"]).await, "");

    broker.cli_as(&auditor, &["audit", "list"]).finish().await.exits(0).says(": touch first");
    broker.cli_as(&auditor, &["audit", "list", "--since", "soon"]).finish().await.exits(2).says("such as 12h");
    broker.cli_as(&broker.agent_token(), &["audit", "export"]).finish().await.exits(77);
}

#[tokio::test]
async fn an_export_tells_who_approved_what_and_where() {
    let (broker, id) = broker_with_a_past().await;
    let all = lines(&export(&broker, &[]).await);
    let claimed = all.iter().find(|line| line["kind"] == "claimed").unwrap();
    let voters = json!([
        { "person": "admin", "decision": "approve", "channel": "api" },
        { "person": "ana", "decision": "approve", "channel": "slack" },
    ]);
    let fields = ["request_id", "card", "reason", "outcome", "policy_generation", "voters"].map(|name| &claimed[name]);
    assert_eq!(json!(fields), json!([id, "touch first", FORMULA, "claimed", 1, voters]));

    let since = export(&broker, &["--since", claimed["time"].as_str().unwrap()]).await;
    assert!(lines(&since).len() < all.len() && lines(&since).iter().any(|line| line["kind"] == "claimed"));
    verify(since, &[]).await.exits(0);
}

#[tokio::test]
async fn a_csv_export_keeps_its_cells_as_text_and_can_be_verified() {
    let (broker, _) = broker_with_a_past().await;
    let csv = export(&broker, &["--format", "CSV"]).await;
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    let cells: Vec<_> = rows.iter().flatten().collect();
    for cell in [&format!("'{FORMULA}"), "'007", "admin approve api; ana approve slack"] {
        assert!(cells.contains(&cell), "{cell} is not in {csv}");
    }
    assert!(!cells.iter().any(|cell| cell.starts_with(['=', '+', '-', '@'])));

    verify(&csv, &[]).await.exits(0);
    verify(format!("\u{feff}{}", csv.replace('\n', "\r\n")), &[]).await.exits(0);
    let first = rows.iter().find(|row| row.iter().any(|cell| cell == "touch second")).unwrap()[0].parse().unwrap();
    assert_fault(verify(csv.replace("touch second", "touch third"), &[]).await, "altered", first);
}

#[tokio::test]
async fn tampering_with_an_export_is_named() {
    let (broker, _) = broker_with_a_past().await;
    let text = export(&broker, &[]).await;
    let (all, head) = (lines(&text), broker.admin_cli(&["audit", "verify", "--json"]).finish().await.exits(0).json());
    assert_eq!(verify(&text, &[]).await.exits(0).json(), head);
    verify(format!("\u{feff}{}", text.replace('\n', "\r\n")), &["--head", head["head"].as_str().unwrap()])
        .await
        .exits(0);

    let at = all.iter().position(|line| line["kind"] == "approved").unwrap();
    let (sequence, last) = (at as u64 + 1, all.len() as u64);
    let tampered = async |change: &dyn Fn(&mut Vec<Value>), options: &[&str]| {
        let mut all = all.clone();
        change(&mut all);
        verify(all.iter().map(|line| format!("{line}\n")).collect::<String>(), options).await
    };
    assert_fault(tampered(&|all| all[at]["actor"] = json!("ben"), &[]).await, "altered", sequence);
    assert_fault(tampered(&|all| all[at]["card"] = json!("ls"), &[]).await, "altered", sequence);
    assert_fault(tampered(&|all| all[at]["note"] = json!("fine"), &[]).await, "altered", sequence);
    assert_fault(tampered(&|all| all[at] = json!("nonsense"), &[]).await, "altered", sequence);
    assert_fault(tampered(&|all| drop(all.remove(at)), &[]).await, "missing", sequence);
    assert_fault(tampered(&|all| drop(all.remove(0)), &[]).await, "missing", 1);
    assert_fault(tampered(&|all| drop(all.pop()), &[]).await, "missing", last);
    assert_fault(tampered(&|all| all.swap(at, at + 2), &[]).await, "reordered", sequence);
    assert_fault(tampered(&|all| all.insert(at, all[at].clone()), &[]).await, "reordered", sequence);

    // Only a head that was kept elsewhere shows a trail that was cut and made to agree.
    let cut = |all: &mut Vec<Value>| {
        all.truncate(at);
        all.iter_mut().for_each(|line| line["range"] = json!(format!("1..{at}")));
    };
    tampered(&cut, &[]).await.exits(0);
    assert_fault(tampered(&cut, &["--head", head["head"].as_str().unwrap()]).await, "missing", sequence);
    assert_fault(verify(&text, &["--head", &format!("3:{}", "0".repeat(64))]).await, "altered", 3);
    for no_export in ["", "a,b\n1,2\n", "{}"] {
        verify(no_export, &[]).await.exits(65).says("does not begin with an event");
    }
}

#[tokio::test]
async fn tampering_with_the_store_is_named() {
    let (mut broker, _) = broker_with_a_past().await;
    let all = lines(&export(&broker, &[]).await);
    let sequence = |kind| all.iter().find(|line| line["kind"] == kind).unwrap()["sequence"].as_u64().unwrap();
    let (asked, approved, last) = (sequence("pending"), sequence("approved"), all.len() as u64);
    broker.admin_cli(&["audit", "verify", "--offline"]).finish().await.exits(78).says("another broker is running");
    broker.kill().await;

    let path = broker.home().join("data/countersign.redb");
    let original = std::fs::read(&path).unwrap();
    let tampered = async |change: &dyn Fn(&mut Batch<'_>)| {
        std::fs::write(&path, &original).unwrap();
        let changed = Store::open(&path, 1 << 20).unwrap().commit(|batch| {
            change(batch);
            Ok(())
        });
        changed.unwrap();
        broker.cli(&["audit", "verify", "--offline", "--json"]).finish().await
    };
    let blame = |batch: &mut Batch<'_>, sequence: u64| {
        let mut stored: StoredEvent = tables::EVENTS.require(batch, sequence).unwrap();
        stored.bytes = Event { actor: "ben".into(), ..Event::decode(&*stored.bytes).unwrap() }.encode_to_vec();
        tables::EVENTS.put(batch, sequence, &stored).unwrap();
    };
    let swap = |batch: &mut Batch<'_>| {
        let [one, other] = [approved, approved + 1].map(|at| tables::EVENTS.require(batch, at).unwrap());
        tables::EVENTS.put(batch, approved, &other).unwrap();
        tables::EVENTS.put(batch, approved + 1, &one).unwrap();
    };
    let replace_card = |batch: &mut Batch<'_>| {
        let other = tables::CARDS.require(batch, last).unwrap();
        tables::CARDS.put(batch, asked, &other).unwrap();
    };
    tampered(&|_| {}).await.exits(0);
    assert_fault(tampered(&|batch| tables::EVENTS.remove(batch, approved).unwrap()).await, "missing", approved);
    assert_fault(tampered(&|batch| tables::EVENTS.remove(batch, last).unwrap()).await, "missing", last);
    assert_fault(tampered(&swap).await, "reordered", approved);
    assert_fault(tampered(&replace_card).await, "altered", asked);
    assert_fault(tampered(&|batch| blame(batch, last)).await, "altered", last);
    assert_fault(tampered(&|batch| blame(batch, approved)).await, "altered", approved);

    broker.revive().await;
    broker.admin_cli(&["audit", "verify"]).finish().await.exits(1).says(&format!("event {approved} is altered"));
}

#[tokio::test]
async fn a_trail_of_many_pages_is_exported_whole() {
    let broker = Broker::start(POLICY).await;
    let agent = broker.agent();
    for _ in 0..55 {
        join_all((0..20).map(|_| agent.ask("shred notes"))).await;
    }
    let text = export(&broker, &[]).await;
    assert_eq!(lines(&text).iter().filter(|line| line["kind"] == "refused").count(), 1100);
    assert_eq!(
        verify(text, &[]).await.json(),
        broker.admin_cli(&["audit", "verify", "--json"]).finish().await.exits(0).json()
    );
    let listed = broker.admin_cli(&["audit", "list", "--kind", "refused", "--limit", "1050", "--json"]).finish().await;
    assert_eq!(listed.json().as_array().unwrap().len(), 1050);
}

#[tokio::test]
async fn the_store_stops_growing_under_steady_load_and_still_verifies() {
    let broker = Broker::with(Setup { policy: POLICY, settings: "retention = \"1s\"", ..Setup::default() }).await;
    let (agent, admin, action) = (broker.agent(), broker.admin(), shell("shred notes"));
    let mut sizes = Vec::new();
    for _ in 0..8 {
        for _ in 0..16 {
            agent.try_submit(&action, |submit| submit.reason = "why ".repeat(8000)).await.unwrap();
        }
        eventually("retention", async || {
            let page = rpc!(admin, operations.list_records, v1::ListRecordsRequest::default()).await.unwrap();
            page.records.is_empty().then_some(())
        })
        .await;
        sizes.push(broker.home().join("data/countersign.redb").metadata().unwrap().len());
    }
    // Without retention the cards alone would take more.
    assert!(sizes.iter().all(|size| *size < 4_000_000), "{sizes:?}");
    assert_eq!(admin.requests(Default::default()).await.unwrap(), []);
    agent.ask("shred notes").await;
    assert!(
        broker.admin_cli(&["audit", "verify", "--json"]).finish().await.exits(0).json()["first"].as_u64() > Some(128)
    );
}

#[tokio::test]
async fn an_export_follows_through_an_outage_and_goes_on_after_a_line() {
    let mut broker = Broker::start("").await;
    let follow = broker.admin_cli(&["audit", "export", "--follow"]).start();
    let lines = |text: String| Vec::from_iter(text.lines().filter_map(|line| line.parse::<Value>().ok()));
    for command in ["touch before", "touch after"] {
        broker.agent().hold(command).await;
        eventually(command, async || lines(follow.stdout()).into_iter().find(|line| line["card"] == command)).await;
        broker.crash_and_restart().await;
    }
    let followed = lines(follow.stdout());
    assert!(followed.iter().zip(1..).all(|(line, sequence)| line["sequence"] == sequence), "{followed:#?}");

    let (epoch, export) = (&followed[0]["epoch"], async |after: String| {
        broker.admin_cli(&["audit", "export", "--after", &after]).finish().await
    });
    let rest = lines(export(format!("{epoch}-2")).await.exits(0).stdout);
    assert_eq!([&rest[0]["sequence"], &rest[0]["hash"]], [&followed[2]["sequence"], &followed[2]["hash"]]);
    for lost in [format!("{epoch}-9999"), "7-2".into()] {
        export(lost).await.exits(65).says("does not go on");
    }
}

#[tokio::test]
async fn token_and_policy_events_say_what_changed_and_a_token_when_it_was_used() {
    let rule = "[[rule]]\nname = 'deploy'\nrun = 'helm secret-chart'\nverdict = 'ask'\nquorum = 2\n";
    let broker = Broker::start(rule).await;
    broker
        .apply_policy(&format!("{}[agents.web]\nmode = 'off'", rule.replace('2', "1").replace("helm", "kubectl")))
        .await;
    let create = ["token", "create", "web", "--role", "agent", "--site", "prod", "--lifetime", "3d"];
    let token = broker.admin_cli(&create).finish().await.exits(0).stdout;
    let events = broker.admin().events().await;
    let [.., policy, created] = events.as_slice() else { panic!("{events:?}") };
    let changes =
        ["agents.web: added, mode = \"off\"", "rule \"deploy\": quorum: 2 -> 1", "rule \"deploy\": run changed"];
    assert_eq!(policy.changes, changes);
    assert_eq!(created.changes[..3], ["name: web", "role: agent", "site: prod"]);
    assert!(broker.admin_cli(&["audit", "export"]).finish().await.exits(0).stdout.contains("quorum: 2 -> 1"));

    let admin = broker.admin();
    let last_use =
        async || admin.tokens(Default::default()).await.unwrap().into_iter().find(|it| it.name == "web")?.last_use_time;
    assert_eq!(last_use().await, None);
    broker.client(token.trim()).ask("ls").await;
    countersign_tests::eventually("its use to be noted", last_use).await;
    countersign_tests::eventually("a warning", async || broker.logs().contains("in use expires at").then_some(()))
        .await;
    assert!(broker.admin_cli(&["token", "list"]).finish().await.exits(0).stdout.contains("(soon)"));
}
