use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use countersign_client::{Action, v1};
use rustix::process::{Pid, Signal, getpid, getsid, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT};
use signal_hook::low_level::siginfo::{Cause, Origin};

use super::ask::{Circumstances, Project, gate, refuse};
use crate::output::note;
use crate::signals::Signals;
use crate::{Exit, Global, Outcome};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    circumstances: Circumstances,
    #[command(flatten)]
    project: Project,
    /// Under the `confined` preset, ask to run it outside the sandbox
    #[arg(long)]
    unconfined: bool,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<String>,
}

impl Run {
    pub async fn execute(self, global: &Global) -> Outcome {
        let mut signals = Signals::to_relay()?;
        let action = self.project.place(Action::program(self.command.iter().map(String::as_str)), None);
        let sandbox = crate::sandbox::own()?;
        let action = if self.unconfined { action.unconfined() } else { action.confinable(&sandbox) };
        let ask = self.circumstances.ask(action, global)?;
        let permit = match gate(&global.asker()?, ask, &mut signals).await {
            Ok(permit) => permit,
            Err(refusal) => return refuse(&refusal, global),
        };

        let is_confined = permit.request().confinement.is_some();
        // The statuses are a shell's.
        let ended = match &permit.request().confinement {
            None => supervise(&self.command, &mut signals).await,
            Some(spec) => {
                // The shell gives the usual statuses for a program that cannot be started.
                let words = ["/bin/sh", "-c", "exec \"$@\"", "countersign"]
                    .into_iter()
                    .chain(self.command.iter().map(String::as_str));
                crate::sandbox::run(spec, &Vec::from_iter(words.map(Into::into)), global.home().ok(), &mut signals)
                    .await
            }
        };
        let code = match &ended {
            Ok(status) => status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()),
            Err(error) => {
                note(format_args!("countersign: cannot run the program: {error}"));
                if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
            }
        };
        if let Err(error) =
            permit.report(v1::Outcome { succeeded: code == 0, exit_code: Some(code), detail: String::new() }).await
        {
            note(format_args!("countersign: the program's outcome is not on record: {error}"));
        }
        // A shell stops its script at Ctrl-C only if the command itself died of it.
        if ended.is_ok_and(|status| status.signal() == Some(SIGINT) || (is_confined && code == 128 + SIGINT)) {
            signal_hook::low_level::emulate_default_handler(SIGINT)?;
        }
        Ok(Exit(code.try_into().unwrap_or(u8::MAX)))
    }
}

async fn supervise(command: &[String], signals: &mut Signals) -> io::Result<ExitStatus> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut child = tokio::process::Command::new(program).args(arguments).spawn()?;
    loop {
        let origin = tokio::select! {
            status = child.wait() => return status,
            origin = signals.next() => origin,
        };
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let (Some(pid), Some(signal)) =
            (pid, Signal::from_named_raw(origin.signal).filter(|_| reached_only_us(&origin)))
        {
            let _already_gone = kill_process(pid, signal);
        }
    }
}

/// The terminal signals the whole group, so relaying its Ctrl-C would deliver it twice. Its hang-up
/// goes to the session's leader alone.
fn reached_only_us(origin: &Origin) -> bool {
    origin.cause != Cause::Kernel || (origin.signal == SIGHUP && getsid(None) == Ok(getpid()))
}
