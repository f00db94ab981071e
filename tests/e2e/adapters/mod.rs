//! The adapters, with the test in the place of the agent. `tests/peers/agents` has the real programs.

mod codex;
mod hook;
mod install;
mod mcp;

use countersign_client::v1::{self, State};
use countersign_tests::{Broker, Run, Wire, eventually};
use tempfile::TempDir;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

/// A proxy, with the test on both sides of it.
struct Proxy {
    client: Wire,
    server: Wire,
    proxy: Child,
    _folder: TempDir,
}

impl Proxy {
    /// `command` gets the path of a server that hands everything to the test.
    async fn start(command: impl FnOnce(&str) -> Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Written by another process, since a file that this one has open for writing cannot be run.
        let setup = r#"mkfifo says hears && cat >server && chmod +x server"#;
        let script = "#!/bin/sh\ncd \"$(dirname \"$0\")\"\ncat says &\ncat >hears\nkill $! 2>/dev/null\n";
        Command::new("sh").args(["-c", setup]).current_dir(&folder).fed(script).finish().await.exits(0);
        let open = |name| std::fs::File::options().read(true).write(true).open(folder.path().join(name)).unwrap();
        let (hears, says) = (pipe::Receiver::from_file(open("hears")), pipe::Sender::from_file(open("says")));
        let (client, proxy) = Wire::to(&mut command(folder.path().join("server").to_str().unwrap()));
        Self { client, server: Wire::new(hears.unwrap(), says.unwrap()), proxy, _folder: folder }
    }

    /// Shows that each side has heard all that it was going to.
    async fn is_quiet(&mut self) {
        let marker = r#"{"jsonrpc":"2.0","method":"marker"}"#;
        self.client.say(marker).await;
        assert_eq!(self.server.line().await, marker);
        self.server.say(marker).await;
        assert_eq!(self.client.line().await, marker);
    }
}

/// The oldest pending request, with its card.
async fn next_card(broker: &Broker) -> (v1::Request, v1::Card) {
    let request = broker.admin().request(&broker.next_pending().await.id).await.unwrap();
    let card = request.card.clone().unwrap();
    (request, card)
}

async fn reaches(broker: &Broker, id: &str, state: State) {
    let has_reached = async || (broker.admin().request(id).await.unwrap().state() == state).then_some(());
    eventually(format!("{state:?}"), has_reached).await;
}

async fn outcome(broker: &Broker, id: &str) -> v1::Outcome {
    eventually("an outcome", async || broker.admin().request(id).await.unwrap().outcome).await
}

#[tokio::test]
async fn the_manuals_examples_load() {
    let broker = Broker::start("").await;
    let examples = |page: &str, language: &str| -> Vec<String> {
        let page = std::fs::read_to_string(countersign_tests::repository().join("docs/reference").join(page)).unwrap();
        page.split("```").filter_map(|block| block.strip_prefix(language)).map(str::to_owned).collect()
    };
    let policies = [examples("agents.md", "toml"), examples("agents-mcp.md", "toml")].concat();
    assert_eq!(policies.len(), 5);
    for policy in policies {
        broker.apply_policy(&policy).await;
    }

    let settings: serde_json::Value = serde_json::from_str(&examples("agents-mcp.md", "json")[0]).unwrap();
    let args: Vec<_> =
        settings["mcpServers"]["fs"]["args"].as_array().unwrap().iter().flat_map(|it| it.as_str()).collect();
    broker.cli(&args).env("PATH", "/nowhere").finish().await.exits(78).says("cannot start mcp-server-filesystem");
}
