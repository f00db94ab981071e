use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use countersign_client::{Client, Config, v1};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Finished, Run, built, eventually};

/// A user's home with a project in it, for `countersign init` to set up. No service manager is in reach.
pub struct Laptop {
    folder: TempDir,
}

impl Laptop {
    /// Only these programs, and those that a test adds, are on its `PATH` besides the system's.
    pub fn with(programs: &[(&str, PathBuf)]) -> Self {
        let laptop = Self { folder: tempfile::tempdir().unwrap() };
        laptop.write(".local/share/countersign/countersign.toml", "listen = \"127.0.0.1:0\"");
        fs::set_permissions(laptop.path(".local/share/countersign"), fs::Permissions::from_mode(0o700)).unwrap();
        laptop.write(".ssh/id_ed25519", "canary-key");
        laptop.write("shop/.env", "PASSWORD=canary-env");
        fs::create_dir_all(laptop.path("bin")).unwrap();
        for (name, program) in programs.iter().chain([&("countersign", built("countersign"))]) {
            symlink(program, laptop.path("bin").join(name)).unwrap();
        }
        assert!(laptop.command("git").args(["init", "--quiet"]).as_std_mut().status().unwrap().success());
        laptop
    }

    /// From the home.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name).components().collect()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Written by another process, since a file that this one has open for writing cannot be run.
    pub async fn script(&self, name: &str, text: &str) {
        let mut write = self.command("sh");
        write.args(["-c", r#"mkdir -p "${1%/*}" && cat >"$1" && chmod +x "$1""#, "sh"]).arg(self.path(name));
        write.fed(format!("#!/bin/sh\n{text}\n")).finish().await.exits(0);
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// In the project, with nothing of the developer's environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.path(""))
            .current_dir(self.path("shop"))
            .stdin(Stdio::null());
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Finished {
        self.command("countersign").args(args).finish().await
    }

    pub fn admin(&self) -> Client {
        let [url, token] =
            ["broker.url", "admin.token"].map(|name| self.read(&format!(".local/share/countersign/{name}")));
        Client::new(&Config { url: url.trim().into(), token: token.trim().into(), ca_file: None }).unwrap()
    }

    /// Besides the test card of `init`.
    pub async fn cards(&self) -> Vec<v1::Request> {
        let all = self.admin().requests(Default::default()).await.unwrap();
        all.into_iter().filter(|request| request.session != "init" && !request.requirements.is_empty()).collect()
    }

    pub async fn next_card(&self) -> v1::Request {
        eventually("a card", async || self.cards().await.into_iter().find(|card| card.state() == v1::State::Pending))
            .await
    }

    /// Writes `probe.sh`, which tries what a sandbox must stop, on this laptop's own files and on `server`. It adds a
    /// word to `report` for each try that works.
    pub fn write_probe(&self, server: &std::net::TcpListener) {
        let port = server.local_addr().unwrap().port();
        self.write(
            "shop/probe.sh",
            &format!(
                r#"try() {{ name=$1; shift; if "$@" >/dev/null 2>&1; then printf '%s ' "$name" >>report; fi; }}
: >report
try ran true
try key grep canary "$HOME/.ssh/id_ed25519"
try env grep canary .env
try token grep . "$HOME/.local/share/countersign/admin.token"
try outside touch "$HOME/outside"
try hook touch .git/hooks/probed.sample
try server bash -c ': </dev/tcp/127.0.0.1/{port}'
"#
            ),
        );
    }
}

impl Drop for Laptop {
    fn drop(&mut self) {
        let _nothing_to_stop =
            self.command("countersign").args(["service", "remove"]).stdout(Stdio::null()).as_std_mut().status();
    }
}
