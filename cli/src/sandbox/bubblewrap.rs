//! Finding, trying and starting bubblewrap.

use std::ffi::OsString;
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::Command;

use super::scratch::own_folder;
use crate::signals::Signals;

/// Without a session of its own, a command could type into the terminal.
const ISOLATION: [&str; 6] =
    ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];
const PROBE_HOLDS_FOR: Duration = Duration::from_mins(10);

pub fn path_folders() -> Vec<PathBuf> {
    Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()))
}

/// A confined command could have planted one in a workspace.
pub fn find(workspaces: &[PathBuf]) -> io::Result<PathBuf> {
    let is_safe = |folder: &PathBuf| folder.is_absolute() && !workspaces.iter().any(|root| folder.starts_with(root));
    let found =
        path_folders().into_iter().filter(is_safe).map(|folder| folder.join("bwrap")).find(|program| program.is_file());
    found.ok_or_else(|| io::Error::other("bubblewrap is not on the PATH; install the package `bubblewrap`"))
}

/// Why nothing can be confined here, and how to mend that.
pub fn probe() -> Result<PathBuf, String> {
    if !cfg!(target_os = "linux") {
        return Err("it needs Linux".into());
    }
    if path_folders().iter().take_while(|folder| *folder != Path::new("/usr/bin")).any(|folder| folder.is_relative()) {
        return Err(
            "the PATH has a relative folder before /usr/bin, where a command could plant a program; take it out".into(),
        );
    }
    let program = find(&[]).map_err(|error| error.to_string())?;
    let mut trial = std::process::Command::new(&program);
    trial.args(ISOLATION).args(["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]);
    let output =
        trial.env_clear().stdin(Stdio::null()).output().map_err(|error| format!("bubblewrap cannot start: {error}"))?;
    match output.status.success() {
        true => Ok(program),
        false => Err(format!(
            "bubblewrap fails here ({}). It needs unprivileged user namespaces: on Ubuntu, give it an AppArmor profile \
             that allows `userns`; in a container, allow them in its seccomp profile",
            String::from_utf8_lossy(&output.stderr).trim()
        )),
    }
}

/// A success is remembered for a while. If it no longer holds, the command fails, and does not run bare.
pub fn works() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mark =
        own_folder().map(|folder| folder.join(format!("works-{:08x}", crc32fast::hash(path.as_encoded_bytes())))).ok();
    let is_fresh = |mark: &PathBuf| {
        mark.metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < PROBE_HOLDS_FOR))
    };
    if mark.as_ref().is_some_and(is_fresh) && find(&[]).is_ok() {
        return true;
    }
    let works = probe().is_ok();
    let _probed_again_next_time = mark.filter(|_| works).map(|mark| fs::write(mark, "yes"));
    works
}

/// As in Codex's own sandbox, which has only a loopback and forbids sockets, so that bubblewrap cannot set up another.
fn has_no_network() -> bool {
    let is_loopback = |line: &str| line.trim_start().starts_with("lo:");
    UdpSocket::bind("127.0.0.1:0").is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        && fs::read_to_string("/proc/net/dev").is_ok_and(|devices| devices.lines().skip(2).all(is_loopback))
}

/// Bubblewrap passes on no signal, and would die of one. So it gets a group of its own, and they go round it.
pub async fn supervise(mut launch: Command, command: &[OsString], signals: &mut Signals) -> io::Result<ExitStatus> {
    let mut child = launch
        .args(ISOLATION)
        .args(has_no_network().then_some("--share-net"))
        .arg("--")
        .args(command)
        .process_group(0)
        .spawn()?;
    loop {
        let origin = tokio::select! {
            status = child.wait() => return status,
            origin = signals.next() => origin,
        };
        let (Some(id), Some(signal)) = (child.id(), Signal::from_named_raw(origin.signal)) else { continue };
        let inner = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
        let session = inner.trim().parse().ok().and_then(Pid::from_raw);
        if session.is_none_or(|session| kill_process_group(session, signal).is_err()) {
            let _already_gone = id.try_into().ok().and_then(Pid::from_raw).map(|outer| kill_process(outer, signal));
        }
    }
}
