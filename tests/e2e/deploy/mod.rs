//! What a deployment needs of the broker. The files under `deploy/` are tested in `tests/peers/kubernetes`.

mod issuers;
mod service_accounts;
mod settings;

use std::fs;

use countersign_tests::{Port, Process, Run, countersign};
use tempfile::TempDir;
use tokio::process::Command;

const ADMIN: &str = "cst_the-admin-of-these-tests-has-this-token";

fn declared(name: &str, role: &str, secret: &str) -> String {
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, secret.as_bytes()));
    format!("[[token]]\nname = \"{name}\"\nrole = \"{role}\"\nsha256 = \"{hash}\"\n")
}

/// A broker whose settings are in `etc/`, apart from its home.
struct Installed {
    folder: TempDir,
    port: Port,
}

impl Installed {
    fn new(settings: &str) -> Self {
        let installed = Self { folder: tempfile::tempdir().unwrap(), port: Port::reserve() };
        fs::create_dir(installed.folder.path().join("etc")).unwrap();
        installed.write("countersign.toml", settings);
        installed
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join("etc").join(name), text).unwrap();
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = countersign(&self.folder.path().join("home"));
        command.args(args).current_dir(self.folder.path());
        command
    }

    fn serve(&self) -> Command {
        self.command(&["serve", "--config", "etc/countersign.toml", "--listen", &self.port.to_string()])
    }

    async fn start(&self) -> Process {
        let mut broker = self.serve().start();
        broker.says("is listening on").await;
        broker
    }

    fn cli_as(&self, token: &str, args: &[&str]) -> Command {
        let mut command = self.command(args);
        command.env("COUNTERSIGN_TOKEN", token);
        command
    }
}
