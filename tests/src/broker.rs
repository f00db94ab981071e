use std::path::{Path, PathBuf};

use countersign_client::v1::{self, Role};
use countersign_client::{Client, Config, rpc};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Nats, Port, Process, Run, countersign, other_build};

/// What a broker starts with. Empty text leaves a file to the broker.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    pub policy: &'a str,
    /// `countersign.toml`.
    pub settings: &'a str,
    pub nats: Option<&'a Nats>,
    /// Further files for the home.
    pub files: &'a [(&'a str, &'a str)],
    pub env: &'a [(&'a str, &'a str)],
    /// Another release to serve with.
    pub program: Option<&'a Path>,
}

/// A real `countersign serve`, in a home of its own.
pub struct Broker {
    pub process: Process,
    launch: Launch,
    earlier_logs: String,
    /// The rest of its cluster, when the suite is run against one.
    _company: Option<Box<(Nats, Broker)>>,
}

struct Launch {
    folder: TempDir,
    port: Port,
    env: Vec<(String, String)>,
    program: Option<PathBuf>,
}

impl Broker {
    pub async fn start(policy: &str) -> Self {
        Self::with(Setup { policy, ..Setup::default() }).await
    }

    /// With `TESTS_IN_CLUSTER` set, it founds a cluster on a NATS of its own, and a second broker joins.
    pub async fn with(setup: Setup<'_>) -> Self {
        if std::env::var_os("TESTS_IN_CLUSTER").is_none() {
            return Self::launch(setup).listening().await;
        }
        let (nats, settings) = (Nats::start().await, format!("{}\n[cluster]\nenabled = true", setup.settings));
        let files = [setup.files, &[("key", crate::cluster::KEY)]].concat();
        let own_nats = Some(&nats).filter(|_| !setup.settings.contains("[nats]"));
        let setup = Setup { settings: &settings, nats: setup.nats.or(own_nats), files: &files, ..setup };
        let (first, second) = (Self::launch(setup).listening().await, Self::launch(setup).listening().await);
        Self { _company: Some(Box::new((nats, second))), ..first }
    }

    pub async fn listening(mut self) -> Self {
        self.process.says("is listening on").await;
        self
    }

    /// Starts it without waiting.
    pub fn launch(setup: Setup<'_>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("workspace")).unwrap();
        let home = folder.path().join("home");
        for (name, text) in
            [("policy.toml", setup.policy), ("countersign.toml", setup.settings)].iter().chain(setup.files)
        {
            if !text.is_empty() {
                std::fs::create_dir_all(&home).unwrap();
                std::fs::write(home.join(name), text).unwrap();
            }
        }
        let nats = setup.nats.map(|nats| ("COUNTERSIGN_NATS_URL".into(), nats.url()));
        let env = setup.env.iter().map(|(name, value)| (name.to_string(), value.to_string())).chain(nats).collect();
        let launch = Launch { folder, port: Port::reserve(), env, program: setup.program.map(Path::to_owned) };
        Self { process: launch.serve().start(), launch, earlier_logs: String::new(), _company: None }
    }

    /// The command that started it.
    pub fn serve(&self) -> Command {
        self.launch.serve()
    }

    /// Gives `command` the arguments and the environment of [`serve`](Self::serve).
    pub fn serve_with(&self, mut command: Command) -> Command {
        let serve = self.serve().into_std();
        for (name, value) in serve.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.args(serve.get_args());
        command
    }

    /// As `kill -9`.
    pub async fn kill(&mut self) {
        self.process.kill().await;
    }

    /// As an operator would, and cleanly.
    pub async fn stop(&mut self) {
        self.process.signal(rustix::process::Signal::TERM);
        self.process.finish().await.exits(0);
    }

    /// On the same port and home.
    pub async fn revive(&mut self) {
        self.earlier_logs = self.logs();
        self.process = self.serve().start();
        self.process.says("is listening on").await;
    }

    /// From its next start. `None` is this build.
    pub fn install(&mut self, program: Option<&Path>) {
        self.launch.program = program.map(Path::to_owned);
    }

    pub async fn crash_and_restart(&mut self) {
        self.kill().await;
        self.revive().await;
    }

    /// Of every run so far.
    pub fn logs(&self) -> String {
        format!("{}{}{}", self.earlier_logs, self.process.stdout(), self.process.stderr())
    }

    pub fn home(&self) -> PathBuf {
        self.launch.home()
    }

    /// Where commands run: an empty folder outside the home.
    pub fn workspace(&self) -> PathBuf {
        self.launch.folder.path().join("workspace")
    }

    pub fn url(&self) -> String {
        self.home_file("broker.url")
    }

    pub fn admin_token(&self) -> String {
        self.home_file("admin.token")
    }

    pub fn agent_token(&self) -> String {
        self.home_file("agent.token")
    }

    pub async fn new_token(&self, name: &str, role: Role) -> String {
        let create = v1::CreateTokenRequest { name: name.into(), role: role.into(), ..Default::default() };
        rpc!(self.admin(), admin.create_token, create).await.unwrap().secret
    }

    pub fn client(&self, token: &str) -> Client {
        Client::new(&Config { url: self.url(), token: token.into(), ca_file: None }).unwrap()
    }

    pub fn admin(&self) -> Client {
        self.client(&self.admin_token())
    }

    /// The agent `local`.
    pub fn agent(&self) -> Client {
        self.client(&self.agent_token())
    }

    pub async fn new_client(&self, name: &str, role: Role) -> Client {
        self.client(&self.new_token(name, role).await)
    }

    /// The command line in the workspace, as the agent `local`.
    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = countersign(&self.home());
        command.args(args).current_dir(self.workspace());
        command
    }

    pub fn cli_as(&self, token: &str, args: &[&str]) -> Command {
        let mut command = self.cli(args);
        command.env("COUNTERSIGN_TOKEN", token);
        command
    }

    pub fn admin_cli(&self, args: &[&str]) -> Command {
        self.cli_as(&self.admin_token(), args)
    }

    /// Returns once it is in force.
    pub async fn apply_policy(&self, text: &str) {
        rpc!(self.admin(), admin.apply_policy, v1::ApplyPolicyRequest { text: text.into() }).await.unwrap();
    }

    /// Waits until a request is pending, and returns the oldest.
    pub async fn next_pending(&self) -> v1::Request {
        let admin = self.admin();
        crate::eventually("a pending request", async || admin.pending().await.unwrap().into_iter().next()).await
    }

    fn home_file(&self, name: &str) -> String {
        std::fs::read_to_string(self.home().join(name)).unwrap().trim().to_owned()
    }
}

impl Launch {
    fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    fn serve(&self) -> Command {
        let mut command =
            self.program.as_ref().map_or_else(|| countersign(&self.home()), |other| other_build(other, &self.home()));
        command.args(["serve", "--listen", &self.port.to_string()]).envs(self.env.clone());
        command
    }
}
