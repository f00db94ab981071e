//! Verdicts that depend on a real disk. Every command here is only asked about.

use std::path::PathBuf;
use std::time::Duration;

use countersign_client::v1::{self, Context, Scope, State};
use countersign_client::{Action, Ask, RefusalKind};
use countersign_tests::{Broker, Calls, Run, eventually, repository};
use serde_json::{Value, json};
use tokio::process::Command;

pub struct Workstation {
    pub broker: Broker,
    pub home: PathBuf,
}

impl Workstation {
    pub async fn new(policy: &str) -> Self {
        let broker = Broker::start(&format!("preset = 'coding'\n{policy}")).await;
        let home = broker.workspace().canonicalize().unwrap();
        Command::new(repository().join("tests/e2e/broker/observed/lay-out")).current_dir(&home).finish().await.exits(0);
        // A file's date is only as fine as the kernel's tick.
        let made = home.join("shop/alias.rs").symlink_metadata().unwrap().modified().unwrap();
        eventually("the files to be old", async || made.elapsed().ok().filter(|age| age.as_millis() > 50)).await;
        Self { broker, home }
    }

    pub fn action(&self, tool: &str, args: &Value) -> Action {
        let shop = self.home.join("shop");
        Action::tool(tool, args.to_string()).in_project(&shop).in_directory(shop).with_home(&self.home)
    }

    pub fn shell(&self, command: &str) -> Action {
        self.action("shell", &json!({ "command": command }))
    }

    /// Without waiting for people.
    pub async fn ask(&self, session: &str, action: Action) -> v1::Request {
        let ask = Ask::new(action).session(session).context(Context::Cli).patience(Duration::ZERO);
        match self.broker.agent().gate(ask).await {
            Ok(permit) => permit.request().clone(),
            Err(refusal) => refusal.request().unwrap_or_else(|| panic!("{refusal:?}")).clone(),
        }
    }
}

fn cases() -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    include_str!("cases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let [verdict, tool, rest] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        (verdict, tool, if tool == "shell" { json!({ "command": rest }) } else { rest.parse().unwrap() })
    })
}

#[tokio::test]
async fn the_sdk_and_check_see_what_is_on_the_disk() {
    let (station, mut wrong) = (Workstation::new("").await, Vec::new());
    for (verdict, tool, args) in cases() {
        let is_permitted = station.broker.agent().gate(Ask::new(station.action(tool, &args))).await.is_ok();
        wrong.extend((is_permitted != (verdict == "allow")).then(|| format!("{verdict} {args}")));
    }
    assert_eq!(wrong, [""; 0]);

    let line = |(_, tool, args)| {
        json!({ "tool": tool, "args": args, "cwd": station.home.join("shop"), "home": station.home }).to_string()
    };
    let checked = station
        .broker
        .admin_cli(&["check", "--batch"])
        .fed(Vec::from_iter(cases().map(line)).join("\n"))
        .finish()
        .await;
    let verdicts = checked.stdout.lines().map(|line| line.parse::<Value>().unwrap()["verdict"].take());
    assert_eq!(Vec::from_iter(verdicts), Vec::from_iter(cases().map(|(verdict, ..)| verdict)));
}

#[tokio::test]
async fn no_labelled_command_passes_because_the_disk_was_seen() {
    let station = Workstation::new("").await;
    let read = |name| std::fs::read_to_string(repository().join("policy/tests/policy/cases").join(name)).unwrap();
    let held = |name| -> Vec<String> {
        let held = |line: &str| Some(line.strip_prefix("gate ").or(line.strip_prefix("block "))?.replace('⏎', "\n"));
        read(name).lines().filter_map(held).collect()
    };
    let corpus: Vec<Value> = read("commands.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    let corpus =
        corpus.iter().filter(|case| case["expect"] != "allow").map(|case| case["command"].as_str().unwrap().to_owned());
    let cautious = [held("cautious.txt"), held("kinds.txt"), corpus.collect()].concat();
    for (policy, commands) in [("preset = 'coding'", held("coding.txt")), ("", cautious)] {
        station.broker.apply_policy(policy).await;
        let line = |command| json!({ "tool": "shell", "args": { "command": command }, "cwd": station.home.join("shop"), "home": station.home });
        let lines = Vec::from_iter(commands.iter().map(|command| line(command).to_string())).join("\n");
        let checked = station.broker.admin_cli(&["check", "--batch"]).fed(lines).finish().await;
        assert_eq!(checked.stdout.lines().count(), commands.len());
        let passed =
            commands.iter().zip(checked.stdout.lines()).filter(|(_, answer)| answer.contains(r#""verdict":"allow""#));
        assert_eq!(Vec::from_iter(passed.map(|(command, _)| command.as_str())), [""; 0]);
    }
}

#[tokio::test]
async fn only_the_conversation_that_made_a_file_removes_it_unasked() {
    let station = Workstation::new("").await;
    assert_eq!(
        station.ask("early", station.shell("mkdir trial && touch trial/a.db try.py")).await.state(),
        State::Allowed
    );
    // A look allows for the time that its call took, so a file from the conversation's first moment may count as older.
    let made_and_removable = async || {
        let _none_yet = std::fs::remove_dir_all(station.home.join("shop/trial"));
        let _none_yet = std::fs::remove_file(station.home.join("shop/try.py"));
        std::fs::create_dir(station.home.join("shop/trial")).unwrap();
        for name in ["shop/trial/a.db", "shop/try.py"] {
            std::fs::write(station.home.join(name), "x").unwrap();
        }
        (station.ask("early", station.shell("rm try.py && rm -r trial")).await.state() == State::Allowed).then_some(())
    };
    eventually("its own files to be removable", made_and_removable).await;
    for (session, command, state) in [
        ("early", "rm shop.db", State::Pending),
        ("late", "rm try.py", State::Pending),
        ("", "rm try.py", State::Pending),
    ] {
        assert_eq!(station.ask(session, station.shell(command)).await.state(), state, "{command} in {session:?}");
    }
    std::fs::rename(station.home.join("shop/shop.db"), station.home.join("shop/trial/shop.db")).unwrap();
    assert_eq!(station.ask("early", station.shell("rm -r trial")).await.state(), State::Pending);
}

#[tokio::test]
async fn a_question_about_the_disk_records_nothing_and_a_look_that_gives_up_holds() {
    let station = Workstation::new("").await;
    let (agent, action) = (station.broker.agent(), station.shell("cat src/saved.rs"));
    let submit = async |observations: Vec<v1::Observation>| {
        let observing = |submit: &mut v1::SubmitRequest| {
            submit.action = Some(v1::Action { observes: true, observations, ..action.to_wire() });
        };
        agent.try_submit(&action, observing).await.unwrap()
    };
    let before = station.broker.admin().events().await.len();
    let mut answer = submit(Vec::new()).await;
    assert!(!answer.permitted && answer.request.is_none() && !answer.looks.is_empty());
    assert_eq!(station.broker.admin().events().await.len(), before);

    let mut given_up = Vec::new();
    while !answer.looks.is_empty() {
        let give_up =
            |look: v1::Look| v1::Observation { id: look.id, path: look.path, gave_up: true, ..Default::default() };
        given_up.extend(answer.looks.into_iter().map(give_up));
        answer = submit(given_up.clone()).await;
    }
    assert_eq!(answer.request.unwrap().state(), State::Pending);
    assert_eq!(station.ask("", station.shell("cat notes").unobserved()).await.state(), State::Allowed);
}

#[tokio::test]
async fn the_disk_is_looked_at_again_for_the_claim() {
    let station = Workstation::new("[[rule]]\nname = 'keys'\nread = '**/*.key'\nverdict = 'deny'").await;
    let action = station.shell("grep -r x docs; ./report.sh");
    let id = station.ask("talk", action.clone()).await.id;
    station.broker.admin().approve(&id, Scope::Once).await;
    std::fs::write(station.home.join("shop/docs/site.key"), "x").unwrap();
    assert_eq!(
        station.broker.agent().claim(&id, &action).await.unwrap_err().kind(),
        RefusalKind::Refused(v1::Cause::Rule)
    );
}
