//! The policy crate through its public API. Commands here are text to classify: no test runs one.
#![expect(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "test helpers fail by panicking")]

mod actions;
mod cards;
mod coding;
mod commands;
mod cost;
mod docs;
mod file;
mod forms;
mod grants;
mod import;
mod limits;
mod properties;
mod rules;
mod similar;
mod time;
mod tools;

use countersign_policy::{Action, Asker, Context, Description, Judgement, Limits, Place, Policy, Verdict};
use serde_json::{Value, json};

const ASKER: Asker = Asker::new("local", Context::Cli);

fn policy(text: &str) -> Policy {
    Policy::parse("policy.toml", text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn place() -> Place {
    Place { site: "laptop".into(), cwd: "/home/ana/shop".into(), home: "/home/ana".into(), ..Place::default() }
}

fn call_at(place: Place, tool: &str, args: Value) -> Action {
    Action::new(tool, &args.to_string(), place, &Limits::default()).unwrap()
}

fn call(tool: &str, args: Value) -> Action {
    call_at(place(), tool, args)
}

fn shell(command: &str) -> Action {
    call("shell", json!({ "command": command }))
}

fn shell_in(cwd: &str, command: &str) -> Action {
    call_at(Place { cwd: cwd.into(), ..place() }, "shell", json!({ "command": command }))
}

fn shell_for(project: &str, cwd: &str, command: &str) -> Action {
    call_at(Place { project: project.into(), cwd: cwd.into(), ..place() }, "shell", json!({ "command": command }))
}

fn write(path: &str) -> Action {
    call("write_file", json!({ "path": path, "content": "x" }))
}

fn patch(text: &str) -> Action {
    call("patch", json!({ "patch": text }))
}

fn judge(policy: &Policy, action: &Action) -> Judgement {
    policy.judge(action, &ASKER)
}

fn verdict(policy: &Policy, action: &Action) -> Verdict {
    judge(policy, action).verdict
}

fn card(action: &Action) -> Description {
    judge(&policy(""), action).describe(action)
}

/// Checks every command, and reports all that differ.
#[track_caller]
fn expect(policy: &Policy, expected: Verdict, commands: &[&str]) {
    let wrong: Vec<_> = commands.iter().filter(|command| verdict(policy, &shell(command)) != expected).collect();
    assert!(wrong.is_empty(), "not {expected:?}: {wrong:#?}");
}
