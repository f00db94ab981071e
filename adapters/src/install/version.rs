//! Whether the host that is installed runs a command as a hook rewrites it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use crate::hook::Host;

const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Why its commands cannot be confined, if they cannot. `program` is the host, if it is not the one on `PATH`.
pub async fn can_confine(host: Host, program: Option<&Path>) -> Result<(), String> {
    let name = host.name();
    let earliest = host
        .table()
        .confines_from
        .as_deref()
        .ok_or(format!("no test has shown that {name} runs a rewritten command"))?;
    if host == Host::Codex && rustix::process::geteuid().is_root() {
        return Err("root cannot set up a sandbox inside Codex's own".into());
    }
    let mut command = tokio::process::Command::new(program.unwrap_or(Path::new(name)));
    let asking = command.arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(VERSION_TIMEOUT, asking).await.ok().and_then(Result::ok);
    let found = output.and_then(|output| String::from_utf8_lossy(&output.stdout).split_whitespace().find_map(numbers));
    match found.ok_or(format!("`{name} --version` gives no version"))? {
        found if Some(&found) >= numbers(earliest).as_ref() => Ok(()),
        _ => Err(format!("{name} is older than {earliest}")),
    }
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version
        .split('-')
        .next()?
        .split('.')
        .map(|number| number.parse().ok())
        .collect::<Option<Vec<_>>>()
        .filter(|all| all.len() == 3)
}
