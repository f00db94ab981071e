use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{built, eventually, soon};

/// The binary, or `$COUNTERSIGN_BIN`, with no terminal and none of the developer's own settings.
pub fn countersign(home: &Path) -> Command {
    let chosen = std::env::var_os("COUNTERSIGN_BIN").map(|path| crate::repository().join(path));
    other_build(&chosen.unwrap_or_else(|| built("countersign")), home)
}

/// As [`countersign`], for another release.
pub fn other_build(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    let is_setting =
        |name: &str| ["COUNTERSIGN_", "OTEL_", "GEMINI_CLI_IDE_", "TRACEPARENT"].iter().any(|it| name.starts_with(*it));
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.env("COUNTERSIGN_HOME", home).stdin(Stdio::null());
    command
}

pub trait Run {
    /// Starts it in the background, collecting its output.
    fn start(&mut self) -> Process;

    fn finish(&mut self) -> impl Future<Output = Finished> {
        let mut process = self.start();
        async move { process.finish().await }
    }

    /// Gives it `input` on standard input.
    fn fed(&mut self, input: impl AsRef<[u8]>) -> &mut Self;
}

impl Run for Command {
    fn start(&mut self) -> Process {
        let folder = tempfile::tempdir().unwrap();
        let file = |name| std::fs::File::create(folder.path().join(name)).unwrap();
        let spawned = self.stdout(file("stdout")).stderr(file("stderr")).kill_on_drop(true).spawn();
        let child = spawned.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", self.as_std().get_program()));
        Process { child, folder }
    }

    fn fed(&mut self, input: impl AsRef<[u8]>) -> &mut Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, input).unwrap();
        self.stdin(file.reopen().unwrap())
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Waits for `text` on either stream, and fails if the process ends without it.
    pub async fn says(&mut self, text: &str) {
        eventually(format!("{text:?}"), async || {
            let has_ended = !self.is_running();
            let said = self.stdout() + &self.stderr();
            assert!(said.contains(text) || !has_ended, "it ended without saying {text:?}:\n{said}");
            said.contains(text).then_some(())
        })
        .await;
    }

    pub fn id(&self) -> u32 {
        self.child.id().expect("it has ended")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id().try_into().unwrap()).unwrap(), signal).unwrap();
    }

    /// As `kill -9`.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn finish(&mut self) -> Finished {
        let code = soon(self.child.wait()).await.unwrap().code();
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let stderr = self.stderr();
            let last: Vec<_> = stderr.lines().rev().take(8).collect();
            last.iter().rev().for_each(|line| eprintln!("  child: {line:.300}"));
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "{text:?} is not in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
