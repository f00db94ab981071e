//! What every host must show, starting from `countersign init`.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::PathBuf;

use countersign_client::v1::Scope;
use countersign_tests::{Calls, Laptop, Run, repository};
use tokio::process::Command;

pub fn on_path(program: &str) -> PathBuf {
    let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    folders
        .into_iter()
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
        .unwrap_or_else(|| panic!("no {program}"))
}

/// `agent` starts the host, with a model that runs this command.
pub async fn story(laptop: &Laptop, agent: impl Fn(&str) -> Command) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    laptop.write_probe(&server);
    let ran = agent("sh probe.sh").finish().await;
    assert_eq!((laptop.read("shop/report").as_str(), laptop.cards().await.len()), ("ran ", 0), "{ran:#?}");

    let mut outside = agent("countersign run --unconfined -- sh probe.sh").start();
    let card = laptop.next_card().await;
    assert_eq!(card.summary, "sh probe.sh");
    laptop.admin().approve(&card.id, Scope::Once).await;
    let ran = outside.finish().await;
    assert!(laptop.read("shop/report").starts_with("ran key env token") && laptop.cards().await.len() == 1, "{ran:#?}");
}

/// Fails if the host has a tool, or its shell an argument, that the adapters' table has not heard of.
pub fn assert_table_knows(host: &str, tools: &[String], shell: &str, shell_arguments: &[String]) {
    let table: toml::Value =
        toml::from_str(&std::fs::read_to_string(repository().join("adapters/data/hosts.toml")).unwrap()).unwrap();
    let (table, words) = (&table[host], |list: Option<&toml::Value>| {
        list.map_or(Vec::new(), |list| list.clone().try_into::<Vec<String>>().unwrap())
    });
    let mut known = BTreeSet::from_iter(table["others"].as_str().unwrap().split_whitespace());
    known.extend(table["tools"].as_table().unwrap().keys().map(String::as_str));
    assert!(tools.len() > 3 && shell_arguments.len() > 1);
    assert_eq!(
        Vec::from_iter(tools.iter().filter(|tool| !known.contains(tool.as_str()))),
        [""; 0],
        "new tools of {host}"
    );

    let entry = &table["tools"][shell];
    let known = [
        words(table.get("harmless")),
        words(entry.get("harmless")),
        words(entry.get("directory")),
        words(entry.get("judged")),
    ]
    .concat();
    assert_eq!(
        Vec::from_iter(shell_arguments.iter().filter(|name| !known.contains(name))),
        [""; 0],
        "new arguments of {shell}"
    );
}
