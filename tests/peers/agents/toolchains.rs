//! Real builds and tests, confined.

use countersign_tests::{Laptop, Run};
use tokio::process::Command;

async fn project(files: &[(&str, &str)]) -> Laptop {
    let laptop = Laptop::with(&[]);
    files.iter().for_each(|(name, text)| laptop.write(&format!("shop/{name}"), text));
    laptop.cli(&["init", "--yes"]).await.exits(0);
    laptop
}

/// With the developer's own toolchains, wherever they are.
fn run(laptop: &Laptop, command: &str) -> Command {
    let (mut run, home) = (laptop.command(laptop.path("bin/countersign")), std::env::home_dir().unwrap());
    for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
        run.env(name, std::env::var_os(name).unwrap_or(home.join(usual).into()));
    }
    run.env("PATH", std::env::var("PATH").unwrap()).args(["run", "--", "bash", "-c", command]);
    run
}

#[tokio::test]
async fn rust_builds_from_the_registrys_cache() {
    let manifest = "[package]\nname = 'shop'\nedition = '2024'\n[dependencies]\nhex = '0.4'\n[workspace]";
    let laptop = project(&[
        ("Cargo.toml", manifest),
        ("src/lib.rs", "#[test] fn it() { assert_eq!(hex::encode([1]), \"01\"); }"),
    ])
    .await;
    run(&laptop, "cargo test && git status --short && git diff")
        .finish()
        .await
        .exits(0)
        .says("1 passed")
        .says("?? Cargo.toml");
}

#[tokio::test]
async fn a_python_test_reaches_the_server_that_it_starts() {
    let test = "import http.server, threading, unittest, urllib.request
class Shop(unittest.TestCase):
    def test(self):
        server = http.server.HTTPServer(('localhost', 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.assertEqual(urllib.request.urlopen(f'http://localhost:{server.server_port}/').status, 200)";
    let laptop = project(&[("test_shop.py", test)]).await;
    run(&laptop, "python3 -m unittest").finish().await.exits(0).says("Ran 1 test");
}

#[tokio::test]
async fn node_runs_its_tests_through_npm() {
    let files = [
        ("package.json", r#"{"scripts": {"test": "node --test"}}"#),
        ("a.test.js", "require('node:test')('it', () => {})"),
    ];
    let laptop = project(&files).await;
    run(&laptop, "npm test").finish().await.exits(0).says("pass 1");
}

#[tokio::test]
async fn go_keeps_its_cache_between_commands() {
    let files = [
        ("go.mod", "module shop\ngo 1.19"),
        ("a_test.go", "package shop\nimport \"testing\"\nfunc TestIt(*testing.T) {}"),
    ];
    let laptop = project(&files).await;
    run(&laptop, "go test ./...").finish().await.exits(0);
    run(&laptop, "go test ./...").finish().await.exits(0).says("(cached)");
}
