//! The `desktop` target: a notification on the broker's own machine, which opens the request.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use countersign_broker::Broker;
use countersign_client::time::time_until;
use countersign_client::v1::{self, EventKind, State};
use countersign_client::{Client, Error, Update, read_secret, rpc};
use rustix::process::{Pid, Signal, kill_process};
use secrecy::ExposeSecret;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

const TARGET: &str = "desktop";
const NOTIFIERS: [&str; 3] = ["notify-send", "terminal-notifier", "osascript"];

/// `None` on a machine that has no program for notifications.
pub fn start(broker: &Broker, home: &Path) -> Option<AbortOnDropHandle<()>> {
    let notifier = NOTIFIERS.into_iter().find_map(|name| which::which(name).ok())?;
    let token = read_secret(&home.join("admin.token")).ok()?;
    let admin = Client::over(broker.channel(), broker.url(), token.expose_secret()).ok()?;
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        if let Err(error) = follow(&admin, &notifier).await {
            tracing::warn!("desktop notifications have stopped: {error}");
        }
    })))
}

async fn follow(admin: &Client, notifier: &Path) -> Result<(), Error> {
    let (mut events, mut shown) = (admin.follow(None, None).await?, tokio::task::JoinSet::new());
    loop {
        if let Update::Event(event) = events.next().await?
            && event.kind() == EventKind::Pending
        {
            while shown.try_join_next().is_some() {}
            shown.spawn(tell(admin.clone(), notifier.to_owned(), event.request_id));
        }
    }
}

async fn tell(admin: Client, notifier: PathBuf, id: String) -> Option<()> {
    let request = admin.request(&id).await.ok()?;
    let is_named = |targets: &[String]| targets.iter().any(|target| target == TARGET);
    let later = request.escalations().find(|later| is_named(&later.targets)).and_then(|later| later.time);
    let delay = if is_named(&request.targets) { Duration::ZERO } else { time_until(later?) };
    tokio::time::sleep(delay).await;
    (admin.request(&id).await.ok()?.state() == State::Pending).then_some(())?;

    let (title, url) = (format!("{} asks for approval", request.agent), format!("{}/requests/{id}", admin.url()));
    let mut command = Command::new(&notifier);
    match notifier.file_name()?.to_str()? {
        "notify-send" => {
            // The body is read as markup, and with a backslash as an escape.
            let body = request.summary.replace('&', "&amp;").replace('<', "&lt;").replace('\\', "\\\\");
            command.args(["--app-name=Countersign", "--action=default=Open", "--", &title, &body])
        }
        "terminal-notifier" => {
            command.args(["-title", &title, "-message", &format!(" {}", request.summary), "-open", &url])
        }
        _ => command.args([
            "-e",
            "on run words",
            "-e",
            "display notification (item 2 of words) with title (item 1 of words)",
            "-e",
            "end run",
            &title,
            &request.summary,
        ]),
    };
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let pid = Pid::from_raw(child.id()?.try_into().ok()?)?;
    let mut showing = std::pin::pin!(child.wait_with_output());
    let output = tokio::select! {
        output = &mut showing => output.ok()?,
        // An interrupt takes the notification down.
        () = ended(&admin, &id) => return kill_process(pid, Signal::INT).ok(),
    };
    if !output.status.success() {
        tracing::warn!(id, "{} could not show a notification", notifier.display());
    } else if output.stdout.trim_ascii() == b"default" {
        Command::new("xdg-open").arg(url).stdin(Stdio::null()).stdout(Stdio::null()).status().await.ok()?;
    }
    Some(())
}

async fn ended(admin: &Client, id: &str) {
    let wait = v1::WaitRequest { id: id.into(), timeout: Some(Duration::from_secs(3).into()), min_cursor: None };
    while rpc!(admin, approvals.wait, wait.clone())
        .await
        .is_ok_and(|it| it.request.is_some_and(|it| it.state() == State::Pending))
    {}
}
