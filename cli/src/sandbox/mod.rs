//! Runs a command under the system's bubblewrap, in the sandbox that policy has described.

mod bubblewrap;
mod mounts;
mod scratch;
mod survey;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use countersign_client::v1::Confinement;
use countersign_client::{Home, Sandbox};
use countersign_policy::{Guards, Shown};

pub use self::bubblewrap::probe;
use self::mounts::Mounts;
use self::scratch::Scratch;
use self::survey::Survey;
use crate::global::variable;
use crate::output::note;
use crate::signals::Signals;

pub const HOW_TO_LEAVE: &str = "To ask to run it outside, put `countersign run --unconfined --` before it.";
/// They lead to sockets and folders that are not there.
const DROPPED_VARIABLES: [&str; 9] = [
    "SSH_AUTH_SOCK",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XDG_RUNTIME_DIR",
    "XDG_CACHE_HOME",
    "GOCACHE",
    "npm_config_cache",
];
const KEPT_OF_OURS: [&str; 3] = ["COUNTERSIGN_JOB", "COUNTERSIGN_SLOT", "COUNTERSIGN_SITE"];

/// This program, as the one that confines.
pub fn own() -> io::Result<Sandbox> {
    Ok(Sandbox { program: std::env::current_exe()?, works: bubblewrap::works })
}

/// An error means that the command has not run.
pub async fn run(
    spec: &Confinement,
    command: &[OsString],
    own_home: Option<Home>,
    signals: &mut Signals,
) -> io::Result<ExitStatus> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).filter(|home| home.parent().is_some());
    let home = home.unwrap_or("/nonexistent".into());
    let workspaces = Vec::from_iter(spec.workspaces.iter().map(PathBuf::from).filter(|folder| folder.is_dir()));
    let first = workspaces.first().ok_or_else(|| io::Error::other("it has no workspace"))?;
    let program = bubblewrap::find(&workspaces)?;

    let scratch = Scratch::open(first, &home)?;
    let placeholders = scratch.as_ref().map(|scratch| scratch.hold_places(&workspaces)).unwrap_or_default();
    let mut mounts = Mounts::base(&home, scratch.as_ref(), &workspaces)?;
    let roots = workspaces
        .iter()
        .map(|root| (root.as_path(), true))
        .chain(spec.readable.iter().map(|root| (Path::new(root), false)));
    let mut surveys = Vec::new();
    for (root, is_writable) in roots {
        let guards =
            Guards::new(&spec.rules, &root.to_string_lossy(), &home.to_string_lossy()).map_err(io::Error::other)?;
        let survey = Survey::of(root, guards, &workspaces)?;
        mounts.add_root(&survey, is_writable)?;
        surveys.extend(is_writable.then_some(survey));
    }
    let token_file = variable("COUNTERSIGN_TOKEN_FILE").map(PathBuf::from);
    let secret =
        spec.hidden.iter().map(PathBuf::from).chain(own_home.map(|home| home.path().to_owned())).chain(token_file);
    let rooted = surveys.first().map(|survey| survey.guards.rooted()).unwrap_or_default();
    mounts.hide_also(secret, &rooted)?;

    scratch.iter().for_each(|scratch| scratch.borrow(&spec.temporary));
    let mut launch = tokio::process::Command::new(program);
    launch.args(mounts.arguments()?).arg("--chdir").arg(std::env::current_dir()?).env_clear().envs(environment());
    let status = bubblewrap::supervise(launch, command, signals).await;
    for held in surveys.iter().flat_map(Survey::hold_back_new) {
        note(format_args!(
            "countersign: this appeared while a confined command ran, which may not create it. So it is renamed: {}",
            Shown::line(&held.to_string_lossy())
        ));
    }
    scratch.into_iter().for_each(|scratch| scratch.close(&spec.temporary, &placeholders));
    let status = status?;
    if status.code().is_some_and(|code| (1..128).contains(&code)) {
        note(format_args!(
            "countersign: this ran confined, with no network, no credentials, and no writing outside the workspace. \
             It may have failed for another reason. {HOW_TO_LEAVE}"
        ));
    }
    Ok(status)
}

fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    let is_kept = |(name, value): &(OsString, OsString)| {
        let name = name.to_string_lossy();
        let is_ours = name.starts_with("COUNTERSIGN_") && !KEPT_OF_OURS.contains(&&*name);
        let is_proxy = name.to_ascii_lowercase().ends_with("_proxy");
        !(is_ours
            || is_proxy
            || DROPPED_VARIABLES.contains(&&*name)
            || Guards::is_secret(&name, &value.to_string_lossy()))
    };
    let set =
        [("TMPDIR", "/tmp"), ("CARGO_NET_OFFLINE", "true"), ("GIT_OPTIONAL_LOCKS", "0"), ("COUNTERSIGN_CONFINED", "1")];
    std::env::vars_os().filter(is_kept).chain(set.map(|(name, value)| (name.into(), value.into())))
}
