//! The broker as a service of this user: under systemd or launchd or, for `init`, in the background.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use countersign_adapters::install::Change;
use countersign_client::{Client, Config, Home, read_secret, v1};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use secrecy::ExposeSecret;
use serde_json::json;

use super::install::failure;
use crate::global::variable;
use crate::{Exit, Failure, Global, Outcome};

pub const NO_MANAGER: &str = "Neither systemd's user manager nor launchd runs here. Have `countersign serve` started at boot, \
    as by a line in your crontab or in your container's entry point.";

#[derive(clap::Subcommand)]
pub enum ServiceCommand {
    /// Start the broker now, and at each login
    Install,
    /// Say whether it is installed and answers
    Status,
    /// Stop it, and take the service out. The home stays
    Remove,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manager {
    Systemd,
    Launchd,
}

pub struct Service {
    pub manager: Option<Manager>,
    home: PathBuf,
    name: String,
}

impl ServiceCommand {
    pub async fn execute(self, global: &Global) -> Outcome {
        let service = Service::of(&global.home()?)?;
        let mut lines = Vec::new();
        match self {
            Self::Install => {
                let change =
                    service.definition(true)?.ok_or_else(|| Failure::new(Exit::BAD_CONFIGURATION, NO_MANAGER))?;
                change.apply().map_err(failure)?;
                service.start(change.changes_anything()).await?;
            }
            Self::Remove => {
                service.stop().await?;
                service
                    .definition(false)?
                    .filter(Change::changes_anything)
                    .map_or(Ok(()), |change| change.apply())
                    .map_err(failure)?;
            }
            Self::Status => lines.extend(service.manager.is_none().then(|| NO_MANAGER.to_owned())),
        }
        let file = service.definition(false)?.filter(Change::changes_anything).map(|change| change.path);
        let url = service.admin_if_up().await.map(|admin| admin.url().to_owned());
        lines.insert(
            0,
            file.as_ref()
                .map_or("No service is installed.".into(), |file| format!("The service is {}.", file.display())),
        );
        lines.insert(
            1,
            url.as_ref().map_or("The broker is not running.".into(), |url| format!("The broker answers on {url}.")),
        );
        let exit = global.finish(&json!({ "file": file, "running": url.is_some(), "url": url }), lines.join("\n"))?;
        Ok(if url.is_none() && matches!(self, Self::Status) { Exit::UNREACHABLE } else { exit })
    }
}

fn run(words: &[&str]) -> Result<(), Failure> {
    let failed = |why: &dyn std::fmt::Display| {
        Failure::new(Exit::BAD_CONFIGURATION, format_args!("`{}` failed: {why}", words.join(" ")))
    };
    let (program, arguments) = words.split_first().ok_or_else(|| failed(&"it is empty"))?;
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().map_err(|error| failed(&error))?;
    output.status.success().then_some(()).ok_or_else(|| failed(&String::from_utf8_lossy(&output.stderr).trim()))
}

impl Service {
    pub fn of(home: &Home) -> Result<Self, Failure> {
        let home = std::path::absolute(home.path())?;
        let manager = match cfg!(target_os = "macos") {
            true => Some(Manager::Launchd),
            false => run(&["systemctl", "--user", "show-environment"]).is_ok().then_some(Manager::Systemd),
        };
        // Each further home has a service of its own.
        let name = match home.ends_with(".local/share/countersign") || home.ends_with("Application Support/countersign")
        {
            true => "countersign".into(),
            false => format!("countersign-{:08x}", crc32fast::hash(home.as_os_str().as_encoded_bytes())),
        };
        Ok(Self { manager, home, name })
    }

    /// The change that makes the service's file as it should be. `None` without a manager.
    pub fn definition(&self, is_wanted: bool) -> Result<Option<Change>, Failure> {
        let (Some(manager), Self { home, name, .. }) = (self.manager, self) else { return Ok(None) };
        let user_home = std::env::home_dir()
            .ok_or_else(|| Failure::new(Exit::BAD_CONFIGURATION, "there is no home folder; set HOME"))?;
        let (program, home) = (std::env::current_exe()?.to_string_lossy().into_owned(), home.to_string_lossy());
        let (file, text) = match manager {
            Manager::Systemd => {
                let quoted = |text: &str| json!(text.replace('%', "%%")).to_string();
                let (start, setting) =
                    (quoted(&program.replace('$', "$$")), quoted(&format!("COUNTERSIGN_HOME={home}")));
                let folder =
                    variable("XDG_CONFIG_HOME").map_or(user_home.join(".config"), PathBuf::from).join("systemd/user");
                let unit = format!(
                    "[Unit]\nDescription=Countersign's broker\nStartLimitIntervalSec=0\n\n[Service]\nExecStart={start} serve\n\
                     Environment={setting}\nRestart=on-failure\nRestartSec=2\n\n[Install]\nWantedBy=default.target\n"
                );
                (folder.join(format!("{name}.service")), unit)
            }
            Manager::Launchd => {
                let [program, home] = [&*program, &*home].map(|text| text.replace('&', "&amp;").replace('<', "&lt;"));
                let list = format!(
                    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>\n\
                     <key>Label</key><string>{name}</string>\n\
                     <key>ProgramArguments</key><array><string>{program}</string><string>serve</string></array>\n\
                     <key>EnvironmentVariables</key><dict><key>COUNTERSIGN_HOME</key><string>{home}</string></dict>\n\
                     <key>StandardErrorPath</key><string>{home}/serve.log</string>\n\
                     <key>RunAtLoad</key><true/>\n<key>KeepAlive</key><true/>\n</dict></plist>\n"
                );
                (user_home.join(format!("Library/LaunchAgents/{name}.plist")), list)
            }
        };
        Ok(Some(Change::of(file).map_err(failure)?.to(is_wanted.then_some(text))))
    }

    /// Returns once the broker answers. `is_new` if its definition has changed.
    pub async fn start(&self, is_new: bool) -> Result<Client, Failure> {
        fs::create_dir_all(&self.home)?;
        let (unit, domain) = (format!("{}.service", self.name), format!("gui/{}", geteuid().as_raw()));
        let mut child = None;
        match self.manager {
            Some(Manager::Systemd) => {
                run(&["systemctl", "--user", "daemon-reload"])?;
                run(&["systemctl", "--user", "enable", &unit])?;
                run(&["systemctl", "--user", if is_new { "restart" } else { "start" }, &unit])?;
            }
            _ if !is_new && self.admin_if_up().await.is_some() => {}
            Some(Manager::Launchd) => {
                let _was_not_loaded = run(&["launchctl", "bootout", &format!("{domain}/{}", self.name)]);
                let file = self.definition(true)?.map(|change| change.path).unwrap_or_default();
                run(&["launchctl", "bootstrap", &domain, &file.to_string_lossy()])?;
            }
            None => child = Some(self.start_in_background()?),
        }
        for _ in 0..600 {
            if let Some(admin) = self.admin_if_up().await {
                return Ok(admin);
            } else if child.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None))) {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        let log = match self.manager {
            Some(Manager::Systemd) => format!("`journalctl --user --unit {unit}`"),
            _ => self.home.join("serve.log").display().to_string(),
        };
        Err(Failure::new(Exit::UNREACHABLE, format_args!("the broker did not start; {log} says why")))
    }

    /// In a group of its own and deaf to a hang-up, so that it outlives the terminal.
    fn start_in_background(&self) -> io::Result<std::process::Child> {
        use std::os::unix::process::CommandExt;
        let log = File::create(self.home.join("serve.log"))?;
        let mut serve = Command::new("nohup");
        serve
            .arg(std::env::current_exe()?)
            .arg("serve")
            .env("COUNTERSIGN_HOME", &self.home)
            .env_remove("COUNTERSIGN_PROFILE");
        let child = serve
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()?;
        fs::write(self.home.join("serve.pid"), child.id().to_string())?;
        Ok(child)
    }

    pub async fn stop(&self) -> Result<(), Failure> {
        let is_installed = self.definition(false)?.is_some_and(|change| change.changes_anything());
        match self.manager.filter(|_| is_installed) {
            Some(Manager::Systemd) => {
                run(&["systemctl", "--user", "disable", "--now", &format!("{}.service", self.name)])?
            }
            Some(Manager::Launchd) => {
                drop(run(&["launchctl", "bootout", &format!("gui/{}/{}", geteuid().as_raw(), self.name)]))
            }
            None => {}
        }
        // After a restart of the machine, the id may be another program's.
        let file = self.home.join("serve.pid");
        let id: Option<i32> = fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok());
        let own = format!("COUNTERSIGN_HOME={}", self.home.display());
        let is_ours = |id: &i32| {
            let parts = |name| fs::read(format!("/proc/{id}/{name}")).unwrap_or_default();
            parts("cmdline").ends_with(b"\0serve\0")
                && parts("environ").split(|byte| *byte == 0).any(|one| one == own.as_bytes())
        };
        if let Some((id, pid)) = id.filter(is_ours).and_then(|id| Some((id, Pid::from_raw(id)?))) {
            kill_process(pid, Signal::TERM).map_err(io::Error::from)?;
            for _ in (0..600).take_while(|_| is_ours(&id)) {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        }
        let _there_was_none = fs::remove_file(file);
        Ok(())
    }

    /// A client of this home's own broker, with one of the tokens there.
    pub fn client(&self, token_file: &str) -> Option<Client> {
        let token = read_secret(&self.home.join(token_file)).ok()?;
        let url = Config::own_url(&Home::at(&self.home)).ok()?;
        Client::new(&Config { url, token: token.expose_secret().into(), ca_file: None }).ok()
    }

    pub async fn admin_if_up(&self) -> Option<Client> {
        let admin = self.client("admin.token")?;
        let _: v1::WhoAmIResponse = admin.call_once(admin.approvals().who_am_i(v1::WhoAmIRequest {})).await.ok()?;
        Some(admin)
    }
}
