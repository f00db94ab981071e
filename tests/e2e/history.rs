//! History, the overview and filtered lists against `audit export`, on a trail that is long enough to be indexed.

use std::time::{Duration, SystemTime};

use countersign_client::rpc;
use countersign_client::time::timestamp;
use countersign_client::v1::{self, Role, Scope, SlotState, State};
use countersign_tests::{Broker, Calls, Run, shell};
use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::inbox::{Browser, between};

const POLICY: &str = r#"
breaker = 1000
[agents.bot]
viewers = ["pat"]

[[rule]]
name = "deploy"
run = "deploy"
verdict = "ask"

[[rule]]
name = "deploy database"
run = "migrate"
verdict = "ask"
approvers = ["admin", "lena"]

[[rule]]
name = "never"
run = "never"
verdict = "deny"
"#;
const AGENTS: [&str; 3] = ["bot", "bot2", "rare"];

async fn generate(broker: &Broker) {
    let (mut random, admin, mut agents) = (StdRng::seed_from_u64(7), broker.admin(), Vec::new());
    for name in AGENTS {
        agents.push(broker.new_client(name, Role::Agent).await);
    }
    let steps = (0..900).map(|step| {
        let agent = &agents[if step == 300 { 2 } else { random.random_range(0..2) }];
        let program = ["deploy", "migrate", "never"].get(random.random_range(0..20)).unwrap_or(&"ls");
        (agent, ["run-1", "run-10"][random.random_range(0..2)], format!("{program} {step}"), random.random_range(0..3))
    });
    let admin = &admin;
    stream::iter(steps)
        .for_each_concurrent(16, |(agent, session, command, answer)| async move {
            let asked = agent.try_submit(&shell(&command), |submit| submit.session = session.into()).await.unwrap();
            match (asked.request.filter(|request| request.state() == State::Pending), answer) {
                (Some(request), 0) => drop(admin.approve(&request.id, Scope::Once).await),
                (Some(request), 1) => drop(admin.deny(&request.id, "").await),
                _ => {}
            }
        })
        .await;
}

/// The sequences on every page from `address` on.
async fn listed(browser: &Browser, address: &str) -> Vec<u64> {
    let (mut sequences, mut address) = (Vec::new(), address.to_owned());
    loop {
        let page = browser.get(&format!("/{address}")).await.text;
        sequences
            .extend(page.split("id=\"e-").skip(1).map(|rest| rest.split('"').next().unwrap().parse::<u64>().unwrap()));
        if !page.contains("class=\"button more\"") {
            return sequences;
        }
        address = between(&page, "class=\"button more\" href=\"", '"').replace("&amp;", "&");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn history_and_the_overview_agree_with_the_export() {
    let broker = Broker::start(POLICY).await;
    generate(&broker).await;
    let mut browsers = Vec::new();
    for (name, role) in [("eve", Role::Auditor), ("pat", Role::Person), ("lena", Role::Person)] {
        browsers.push(Browser::signed_in(&broker, &broker.new_token(name, role).await).await);
    }
    let [auditor, pat, lena] = &browsers[..] else { unreachable!() };
    let export = broker.admin_cli(&["audit", "export"]).finish().await.exits(0).stdout;
    let lines: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let newest_first = |keeps: &dyn Fn(&Value) -> bool| {
        let kept = Vec::from_iter(lines.iter().rev().filter(|it| keeps(it)).map(|it| it["sequence"].as_u64().unwrap()));
        assert!(!kept.is_empty());
        kept
    };
    let has_rule = |line: &Value, rule: &str| line["rules"].as_array().unwrap().contains(&rule.into());

    assert_eq!(listed(auditor, "history").await, newest_first(&|_| true));
    assert_eq!(listed(auditor, "history?agent=rare").await, newest_first(&|it| it["agent"] == "rare"));
    let mut conversation = newest_first(&|it| it["agent"] == "bot" && it["session"] == "run-1");
    assert_eq!(listed(auditor, "history?agent=bot&session=run-1").await, conversation);
    conversation.reverse();
    assert_eq!(listed(auditor, "conversation?agent=bot&session=run-1").await, conversation);
    assert_eq!(listed(auditor, "conversation?agent=rare&session=none").await, [0; 0]);
    assert_eq!(listed(auditor, "history?rule=deploy").await, newest_first(&|it| has_rule(it, "deploy")));
    let denials = newest_first(&|it| it["actor"] == "admin" && it["kind"] == "denied");
    assert_eq!(listed(auditor, "history?person=admin&state=denied").await, denials);
    let today = &lines[0]["time"].as_str().unwrap()[..10];
    let of_the_day = newest_first(&|it| it["time"].as_str().unwrap().starts_with(today));
    assert_eq!(listed(auditor, &format!("history?since={today}&until={today}")).await, of_the_day);
    assert_eq!(listed(auditor, "history?until=2001-01-01").await, [0; 0]);

    let is_for_all = |it: &Value| ["epoch_began", "policy_activated"].contains(&it["kind"].as_str().unwrap());
    let of_team = newest_first(&|it| it["agent"] == "bot" || it["actor"] == "pat" || is_for_all(it));
    assert_eq!(listed(pat, "history").await, of_team);
    let of_rule = newest_first(&|it| has_rule(it, "deploy database") || it["actor"] == "lena" || is_for_all(it));
    assert_eq!(listed(lena, "history").await, of_rule);

    let allowed = lines.iter().find(|it| it["kind"] == "allowed" && it["agent"] == "bot2").unwrap();
    let page = format!("/history/{}", allowed["sequence"]);
    assert!(auditor.get(&page).await.text.contains(allowed["card"].as_str().unwrap()));
    assert_eq!(pat.get(&page).await.status, 404);

    let overview = rpc!(broker.admin(), operations.get_overview, v1::GetOverviewRequest::default()).await.unwrap();
    let counts = overview.periods.iter().map(|it| [it.allowed, it.approved, it.denied, it.refused]);
    for (place, kind) in ["allowed", "approved", "denied", "refused"].into_iter().enumerate() {
        let counted: u64 = counts.clone().map(|counts| counts[place]).sum();
        assert_eq!(counted, newest_first(&|it| it["kind"] == kind).len() as u64, "{kind}");
    }
    let asks = overview.rules.iter().find(|each| each.rule == "deploy").unwrap().count;
    let link = "history?rule=deploy&state=pending";
    assert!(auditor.get("/overview").await.text.contains(&format!("\"{}\"", link.replace('&', "&amp;"))));
    assert_eq!(listed(auditor, link).await.len() as u64, asks);
}

#[tokio::test]
async fn a_run_s_row_names_its_cause_and_leads_to_its_command_on_its_site() {
    let broker = Broker::start("[[rule]]\nname = 'backups'\nrun = 'backup'\nverdict = 'allow'").await;
    let (runner, now) = (broker.new_client("nightly", Role::Cron).await, timestamp(SystemTime::now()));
    let run = async |site: &str| {
        let name = Some(v1::SlotName { job: "dump".into(), site: site.into(), schedule_time: Some(now) });
        let (holder, credential) = (site.to_owned(), format!("{site:-<40}"));
        let take = v1::TakeSlotRequest {
            name: name.clone(),
            holder: holder.clone(),
            lease: Some(Duration::from_mins(9).into()),
            runner_site: site.into(),
            credential: credential.clone(),
            ..Default::default()
        };
        rpc!(runner, workers.take_slot, take).await.unwrap();
        broker.client(&credential).ask(&format!("backup of-{site}")).await;
        let end = v1::EndSlotRequest { name, holder, state: SlotState::Failed.into(), ..Default::default() };
        rpc!(runner, workers.end_slot, end).await.unwrap();
    };
    run("east").await;
    broker.admin_cli(&["freeze"]).finish().await.exits(0);
    run("west").await;

    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    let runs = async |site| browser.get(&format!("/cron/runs?agent=nightly&job=dump&site={site}")).await.text;
    let (east, west) = (runs("east").await, runs("west").await);
    assert!(west.contains("was frozen") && !west.contains("backups") && !west.contains("east"), "{west}");
    let events = between(&east, "href=\"conversation", '"').replace("&amp;", "&");
    let events = browser.get(&format!("/conversation{events}")).await.text;
    assert!(events.contains("backup of-east") && !events.contains("west"), "{events}");
}

#[tokio::test]
async fn a_search_finds_what_was_asked_before_an_edit_and_words_past_the_summary() {
    let broker = Broker::start("[tools.mail]\neditable = ['to']").await;
    let (agent, filler) = (broker.agent(), "word ".repeat(60));
    agent.ask(&format!("echo {filler} allowed-tail")).await;
    agent.hold(&format!("touch {filler} held-tail")).await;
    let mail = countersign_client::Action::tool("mail", serde_json::json!({ "to": "first@example.com" }));
    let id = agent.try_submit(&mail, |submit| submit.accepts_edits = true).await.unwrap().request.unwrap().id;
    broker.admin_cli(&["approve", &id, "--set", "to=second@example.com"]).finish().await.exits(0);

    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    for word in ["allowed-tail", "held-tail"] {
        assert_eq!(listed(&browser, &format!("history?q={word}")).await.len(), 1, "{word}");
    }
    let asked = browser.get("/history?state=pending&q=example.com").await.text;
    assert!(asked.contains("first@") && !asked.contains("second@"), "{asked}");
}
