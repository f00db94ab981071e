//! The shape of the source.

use std::path::Path;
use std::process::Command;

use countersign_tests::repository;

/// The broker's modules. Each imports only from those after it.
const LAYERS: &str = "serve maintenance transport api bus telemetry auth limits rpc policy_file log home settings \
                      migration ledger keys store wire";

fn source(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

/// The modules that `source` names after `prefix`, alone or in a `{group}`.
fn imports<'a>(source: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let paths = source.split(prefix).skip(1).filter(|rest| !rest.starts_with('*')).flat_map(|rest| {
        rest.strip_prefix('{')
            .map_or(vec![rest], |group| group.split('}').next().unwrap().split_terminator(',').collect())
    });
    let paths = paths.map(str::trim_start).filter(|path| !path.is_empty());
    paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
}

/// Each module in `folder` names its siblings after `prefix`, and may name only those after it in `layers`.
fn assert_imports_run_one_way(folder: &str, prefix: &str, layers: &str) {
    let layers: Vec<_> = layers.split_whitespace().collect();
    for entry in repository().join(folder).read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if name == "lib" || name == "mod" {
            continue;
        }
        let below = &layers[layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("add {name}"))..];
        for imported in imports(&source(&path), prefix) {
            assert!(below.contains(&imported), "in {folder}, {name} imports from {imported}");
        }
    }
}

#[test]
fn the_brokers_imports_run_one_way() {
    assert_imports_run_one_way("broker/src", "crate::", LAYERS);
}

#[test]
fn the_gateways_imports_run_one_way() {
    let layers = "start setup events answer listener supervisor card_task job_notice notice routing deliveries leases \
                  card settings platform dispatch command retry secrets queue tasks message excerpt time error";
    assert_imports_run_one_way("gateway/src", "crate::", layers);
    for platform in ["discord", "feishu", "slack", "telegram"] {
        let layers = "connection callback inbound api layout frame";
        assert_imports_run_one_way(&format!("gateway/src/platform/{platform}"), "super::", layers);
    }
}

#[test]
fn the_cron_runners_imports_run_one_way() {
    let layers = "runner scheduler timetable ask_ahead run context crontab process output reload jobs values schedule \
                  clock retry settings";
    assert_imports_run_one_way("cron-runner/src", "crate::", layers);
}

#[test]
fn the_rust_sdk_builds_nats_only_with_its_feature() {
    let has_nats = |features| {
        let mut tree = Command::new(env!("CARGO"));
        tree.args([
            "tree",
            "--offline",
            "--edges",
            "normal",
            "--package",
            "countersign-client",
            "--features",
            features,
        ]);
        let output = tree.current_dir(repository()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).contains("async-nats")
    };
    assert_eq!(["", "nats"].map(has_nats), [false, true]);
}
