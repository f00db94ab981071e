//! A job's processes: where and as whom they start, and how all of them end.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use countersign_client::v1::Environment;
use countersign_client::{Action, Sandbox};
use rustix::process::{Pid, Signal, geteuid, kill_process_group, test_kill_process_group};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use uzers::os::unix::UserExt;

use crate::jobs::{self, Job};
use crate::output;

pub(crate) const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
/// A process that left the group can hold the output open for ever.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A script that kills the job's process group if the runner dies, which it notices by its input closing.
const WATCHDOG: &str = r#"read -r _; kill -s TERM -- "-$1" || exit; left=$2
while [ "$left" -gt 0 ]; do sleep 1; kill -s 0 -- "-$1" || exit; left=$((left - 1)); done; kill -s KILL -- "-$1""#;

/// A job's user and folders on this host.
pub struct ProcessSetup {
    /// `None` for a runner whose own id has no account, as in some containers.
    user: Option<uzers::User>,
    home: PathBuf,
    directory: PathBuf,
}

impl ProcessSetup {
    pub fn new(job: &Job) -> io::Result<Self> {
        let (user, home) = match &job.user {
            None => (uzers::get_user_by_uid(geteuid().as_raw()), std::env::home_dir().unwrap_or("/".into())),
            Some(name) => {
                let user = uzers::get_user_by_name(name);
                let user = user.ok_or_else(|| io::Error::other(format!("this host has no user {name:?}")))?;
                if user.uid() != geteuid().as_raw() && !geteuid().is_root() {
                    return Err(io::Error::other(format!("only a runner that is root can run a job as {name:?}")));
                }
                (Some(user.clone()), user.home_dir().to_owned())
            }
        };
        let home = job.env.get("HOME").map_or(home, PathBuf::from);
        let directory = job.directory.strip_prefix("~").map_or(job.directory.clone(), |below| home.join(below));
        if !directory.is_dir() {
            return Err(io::Error::other(format!("there is no directory {directory:?}")));
        }
        Ok(Self { user, home, directory })
    }

    /// What policy judges, and people approve.
    pub fn action(&self, job: &Job, site: &str, sandbox: &Sandbox) -> Action {
        let shell = if job.shell == jobs::SHELL { String::new() } else { job.shell.clone() };
        let environment = Environment { shell, user: job.user.clone().unwrap_or_default(), variables: job.env.clone() };
        let action = Action::shell(&job.command);
        if job.unconfined { action.unconfined() } else { action.confinable(sandbox) }
            .started_with(environment)
            .in_project(&self.directory)
            .in_directory(&self.directory)
            .with_home(&self.home)
            .at_site(site)
    }

    /// Inherits nothing of the runner's environment, which holds the runner's token.
    /// `sandbox` is the command that wraps the shell, or empty.
    pub fn command(&self, job: &Job, sandbox: &[String]) -> Command {
        let mut words = sandbox.iter().chain([&job.shell]);
        let mut command = Command::new(words.next().unwrap_or(&job.shell));
        command.args(words).args(["-c", "--", &job.command]).current_dir(&self.directory).env_clear();
        // So that a job finds `countersign`, wherever it is installed.
        let own_folder = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
        let path = std::env::join_paths(std::env::split_paths(PATH).chain(own_folder)).unwrap_or(PATH.into());
        command.env("PATH", path).env("HOME", &self.home).env("SHELL", &job.shell);
        if let Some(user) = &self.user {
            command.env("USER", user.name()).env("LOGNAME", user.name());
            if user.uid() != geteuid().as_raw() {
                command.uid(user.uid()).gid(user.primary_group_id());
            }
        }
        command.envs(&job.env);
        command
    }
}

pub enum Ending {
    Exited,
    TimedOut,
    Stopped,
}

/// Runs `command` in a process group of its own, and leaves nothing of that group behind.
/// The exit code is as a shell reports it: 128 + N for signal N.
pub async fn supervise(
    mut command: Command,
    job: &Job,
    credential: &str,
    stopping: &CancellationToken,
) -> io::Result<(Ending, i32)> {
    let (writer, reader) = pipe::pipe()?;
    let writer = writer.into_blocking_fd()?;
    let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn()?;
    // It holds the pipe's other end, which would keep the output from ever ending.
    drop(command);
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or(io::ErrorKind::NotFound)?;
    let watchdog = watchdog(group, job.kill_after).inspect_err(|error| {
        tracing::warn!("the job would outlive a crash of this runner: {error}");
    });
    let output = AbortOnDropHandle::new(tokio::spawn(output::log(reader, credential.to_owned()).in_current_span()));

    let ending = tokio::select! {
        biased;
        _ = child.wait() => Ending::Exited,
        () = sleep(job.timeout.unwrap_or(Duration::MAX)) => Ending::TimedOut,
        () = stopping.cancelled() => Ending::Stopped,
    };
    end_group(group, &mut child, job.kill_after).await;
    drop(watchdog);
    let status = child.wait().await?;
    let _cut_short = timeout(OUTPUT_TIMEOUT, output).await;
    Ok((ending, status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())))
}

async fn end_group(group: Pid, leader: &mut Child, kill_after: Duration) {
    let _none_left = kill_process_group(group, Signal::TERM);
    // A stopped process handles no signal until it is continued.
    let _none_left = kill_process_group(group, Signal::CONT);
    let emptied = async {
        let _reaped = leader.wait().await;
        while test_kill_process_group(group).is_ok() {
            sleep(GROUP_POLL_INTERVAL).await;
        }
    };
    if timeout(kill_after, emptied).await.is_err() {
        let _none_left = kill_process_group(group, Signal::KILL);
        let _has_ended = leader.start_kill();
    }
}

fn watchdog(group: Pid, kill_after: Duration) -> io::Result<Child> {
    let (group, seconds) = (group.as_raw_nonzero().to_string(), kill_after.as_secs().max(1).to_string());
    let mut command = Command::new("/bin/sh");
    command.args(["-c", WATCHDOG, "countersign-watchdog", &group, &seconds]).env_clear().env("PATH", PATH);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command.process_group(0).kill_on_drop(true).spawn()
}
