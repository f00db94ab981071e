//! The signals that a command must not simply die of.

use std::io;

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub struct Signals(mpsc::UnboundedReceiver<Origin>);

impl Signals {
    /// Those that ask a process to end.
    pub fn to_stop() -> io::Result<Self> {
        Self::catch(&[SIGINT, SIGTERM])
    }

    /// Those, and the others that a program run on someone's behalf should get.
    pub fn to_relay() -> io::Result<Self> {
        Self::catch(&[SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM])
    }

    fn catch(signals: &[i32]) -> io::Result<Self> {
        let hangup = (!ignores_hangup()).then_some(&SIGHUP);
        let mut caught = SignalsInfo::<WithOrigin>::new(signals.iter().chain(hangup))?;
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::spawn(move || caught.forever().try_for_each(|origin| sender.send(origin)));
        Ok(Self(receiver))
    }

    /// A token that the first signal cancels.
    pub fn into_token(mut self) -> CancellationToken {
        let token = CancellationToken::new();
        let cancelling = token.clone();
        tokio::spawn(async move {
            let signal = self.next().await.signal;
            tracing::info!(signal, "stopping");
            cancelling.cancel();
        });
        token
    }

    pub async fn next(&mut self) -> Origin {
        match self.0.recv().await {
            Some(origin) => origin,
            None => std::future::pending().await,
        }
    }
}

/// Catching a signal that `nohup` set to be ignored would undo `nohup`, for a child too.
fn ignores_hangup() -> bool {
    let Ok(status) = std::fs::read_to_string("/proc/self/status") else {
        // As on macOS. A child inherits the setting, and survives only if it is ignored.
        let mut child = std::process::Command::new("/bin/sh");
        return child.args(["-c", "kill -s HUP $$"]).status().is_ok_and(|status| status.success());
    };
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
