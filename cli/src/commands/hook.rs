//! `hook`, and the options that it shares with the other adapters.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use countersign_adapters::RequestOptions;
use countersign_adapters::hook::{self, Answer, Event, Host};
use countersign_client::{CancellationToken, Context};

use super::ask::{Project, context_in_environment};
use super::{CONTEXTS, one_of};
use crate::output::{note, print};
use crate::signals::Signals;
use crate::{Exit, Failure, Global, Outcome};

/// Every host takes this status, with text on standard error, as a denial. Most others let the tool run.
const DENIED: Exit = Exit(2);

#[derive(clap::Args)]
pub struct AdapterOptions {
    /// Whether anyone is there to wait for. `cron` or `headless` in $COUNTERSIGN_CONTEXT overrides it
    /// [default: cli for a hook, else chat]
    #[arg(long, value_name = "C", ignore_case = true, value_parser = one_of::<Context>(CONTEXTS))]
    context: Option<Context>,
    /// In place of the agent's own conversation. A later run of a job rejoins a request in it
    #[arg(long, value_name = "S", env = "COUNTERSIGN_SESSION")]
    session: Option<String>,
    /// The chat that the asking came from, such as slack:C0OPS
    #[arg(long, value_name = "TARGET", env = "COUNTERSIGN_REPLY_TO")]
    reply_to: Option<String>,
    #[command(flatten)]
    project: Project,
}

impl AdapterOptions {
    pub fn into_request_options(self, usual: Context) -> Result<RequestOptions, Failure> {
        let of_this_run = context_in_environment()?;
        // The option is fixed in the host's settings, and only the run knows that nobody is watching it.
        let unattended = of_this_run.filter(|context| matches!(context, Context::Cron | Context::Headless));
        Ok(RequestOptions {
            context: unattended.or(self.context).or(of_this_run).unwrap_or(usual),
            session: self.session.filter(|session| !session.is_empty()),
            reply_to: self.reply_to,
            project: self.project.stated(),
        })
    }
}

#[derive(clap::Args)]
pub struct Hook {
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(Host::ALL.map(Host::name))
        .try_map(|name| Host::named(&name).ok_or("unknown host")))]
    host: Host,
    /// Deny after this long, and leave the request open. Keep it 10s under the host's time-out
    /// [default: 9m, for gemini 50s, for cursor 20s]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// The host runs a command as the hook rewrites it, so it can be confined. `install` checks that
    #[arg(long)]
    confine: bool,
    #[command(flatten)]
    options: AdapterOptions,
}

impl Hook {
    pub async fn execute(self, global: &Global) -> Outcome {
        // Standard output is the host's, so even with `--json` a failure goes to standard error alone.
        let global = Global { json: false, profile: global.profile.clone(), traceparent: Default::default() };
        Ok(self.answer(&global).await.unwrap_or_else(|failure| failure.report(&global)))
    }

    async fn answer(self, global: &Global) -> Outcome {
        let (mut signals, interrupted) = (Signals::to_stop()?, CancellationToken::new());
        let hook = hook::Hook {
            host: self.host,
            options: self.options.into_request_options(Context::Cli)?,
            wait: self.wait.unwrap_or(self.host.usual_wait()),
            sandbox: self.confine.then(crate::sandbox::own).transpose()?,
            interrupted: interrupted.clone(),
        };
        tokio::spawn(async move {
            signals.next().await;
            interrupted.cancel();
        });
        let (host, event, answer) = hook.answer(global.asker()).await;
        host.reply(event, &answer).map_or(Ok(()), print)?;
        Ok(Exit::OK)
    }
}

/// Runs the whole program. If it was started as a hook, then however it fails, the host gets a denial.
pub fn guarded(program: impl FnOnce() -> Exit) -> Exit {
    let Some(host) = named_host() else { return program() };
    let deny = move || {
        note(hook::FAILURE_MESSAGE);
        let denial = host.and_then(|host| host.reply(Event::BeforeTool, &Answer::Deny(hook::FAILURE_MESSAGE.into())));
        let _the_status_denies_too = denial.map(print);
        DENIED
    };
    std::panic::set_hook(Box::new(move |panic| {
        note(panic);
        std::process::exit(deny().0.into());
    }));
    if program() == Exit::OK { Exit::OK } else { deny() }
}

/// `None` unless the subcommand is `hook`. It cannot use clap, whose own errors it is there to catch.
fn named_host() -> Option<Option<Host>> {
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    loop {
        match words.next()?.as_str() {
            "hook" => return Some(words.find_map(|word| Host::named(&word))),
            "--profile" => drop(words.next()),
            option if option.starts_with('-') => {}
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No input makes the hook panic, so this test starts itself again with a hook's arguments.
    #[test]
    fn a_panic_is_a_denial() {
        const IS_HOOK: &str = "PANIC_AS_A_HOOK";
        if std::env::var_os(IS_HOOK).is_some() {
            guarded(|| panic!("a fault"));
            return;
        }
        let mut hook = std::process::Command::new(std::env::current_exe().unwrap());
        hook.args(["hook", "gemini", "--exact", "commands::hook::tests::a_panic_is_a_denial", "--nocapture"]);
        let output = hook.env(IS_HOOK, "1").output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stdout).contains(r#"{"decision":"deny","reason":"The approval hook"#));
    }
}
