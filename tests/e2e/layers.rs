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

#[test]
fn the_brokers_imports_run_one_way() {
    let layers: Vec<_> = LAYERS.split_whitespace().collect();
    for entry in repository().join("broker/src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if name == "lib" {
            continue;
        }
        let below = &layers[layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("add {name}"))..];
        for rest in source(&path).split("crate::").skip(1) {
            let imported = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            assert!(below.contains(&imported), "{name} imports from {imported}");
        }
    }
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
