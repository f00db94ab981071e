//! `ask` and `claim`, and what they share with `run`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use countersign_client::{Action, CancellationToken, Client, Context, Permit, Refusal, Word, v1};
use serde_json::value::RawValue;

use super::{CONTEXTS, assignment, one_of};
use crate::global::variable;
use crate::output::{json, note, print, text};
use crate::signals::Signals;
use crate::{Exit, Failure, Global, Outcome};

/// The most that a broker can be set to accept.
const ARGS_BYTES_MAX: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Project {
    /// Where the agent was set to work: the default workspace, and the start of rules' relative paths
    /// [default: the working directory, or for an adapter the one its agent was started in]
    #[arg(long, value_name = "DIR", env = "COUNTERSIGN_PROJECT")]
    project: Option<OsString>,
}

impl Project {
    pub fn stated(&self) -> Option<PathBuf> {
        self.project.as_ref().filter(|project| !project.is_empty()).map(PathBuf::from)
    }

    /// Like `git -C`, a `cwd` from the command line is as good as having been started there.
    pub fn place(&self, action: Action, cwd: Option<PathBuf>) -> Action {
        let cwd = cwd.unwrap_or(".".into());
        action.in_project(self.stated().unwrap_or(cwd.clone())).in_directory(cwd)
    }
}

#[derive(clap::Args)]
pub struct Circumstances {
    /// The conversation or job. Asking again in it rejoins an open request
    #[arg(long, value_name = "S", env = "COUNTERSIGN_SESSION")]
    session: Option<String>,
    /// Whether anyone is there to wait for [default: $COUNTERSIGN_CONTEXT, else cli at a terminal, else headless]
    #[arg(long, value_name = "C", ignore_case = true, value_parser = one_of::<Context>(CONTEXTS))]
    context: Option<Context>,
    /// Let the request expire sooner than policy would, such as 90s or 5m
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Why, for the person who decides
    #[arg(long, value_name = "R", allow_hyphen_values = true)]
    reason: Option<String>,
    /// The chat that the asking came from, such as slack:C0OPS
    #[arg(long, value_name = "TARGET", env = "COUNTERSIGN_REPLY_TO")]
    reply_to: Option<String>,
}

pub fn context_in_environment() -> Result<Option<Context>, Failure> {
    let unknown = || Failure::new(Exit::BAD_CONFIGURATION, "COUNTERSIGN_CONTEXT must be cli, chat, cron or headless");
    variable("COUNTERSIGN_CONTEXT").map(|word| Context::from_word(&word).ok_or_else(unknown)).transpose()
}

impl Circumstances {
    pub fn ask(self, action: Action, global: &Global) -> Result<countersign_client::Ask, Failure> {
        let stated = self.context.or(context_in_environment()?);
        let at_terminal = io::stdin().is_terminal() || io::stderr().is_terminal();
        let json = global.json;
        let ask = countersign_client::Ask::new(action)
            .with_receipt(false)
            .session(self.session.unwrap_or_default())
            .context(stated.unwrap_or(if at_terminal { Context::Cli } else { Context::Headless }))
            .reason(self.reason.unwrap_or_default())
            .reply_to(self.reply_to.unwrap_or_default())
            .wishes_bypass(countersign_adapters::switch::is_set_in_environment())
            .on_pending(
                move |request| if json { note(json::plain(&json::Whole(request))) } else { note(waiting(request)) },
            );
        Ok(match self.timeout {
            Some(timeout) => ask.timeout(timeout),
            None => ask,
        })
    }
}

fn waiting(request: &v1::Request) -> String {
    let (id, left) = (&request.id, text::time_left(request.deadline));
    format!(
        "countersign: waiting for approval of {id} ({left} left): {}\n  \
         Answer with `countersign approve {id}` or `countersign deny {id}`. Ctrl-C cancels.",
        request.summary
    )
}

/// Asks, and withdraws the request at the first signal.
pub async fn gate(client: &Client, ask: countersign_client::Ask, signals: &mut Signals) -> Result<Permit, Refusal> {
    let cancellation = CancellationToken::new();
    let mut gate = pin!(client.gate(ask.cancelled_by(cancellation.clone())));
    tokio::select! {
        biased;
        _ = signals.next() => cancellation.cancel(),
        answer = &mut gate => return answer,
    }
    gate.await
}

pub fn refuse(refusal: &Refusal, global: &Global) -> Outcome {
    if let Some(error) = refusal.error() {
        return Err(Failure::from(error).about(refusal));
    }
    note(format_args!("countersign: {refusal}"));
    if global.json {
        let cancelled = v1::Request { state: v1::State::Cancelled.into(), ..Default::default() };
        print(json::with(refusal.request().unwrap_or(&cancelled), "permitted", false))?;
    }
    Ok(Exit::of_refusal(refusal))
}

#[derive(clap::Args)]
struct ActionOptions {
    /// The tool's name, such as shell, write_file or mcp.SERVER.TOOL
    #[arg(long, value_name = "T")]
    tool: String,
    /// The tool's arguments: a JSON object, @FILE, or @- for standard input
    #[arg(long, value_name = "JSON")]
    args: String,
    /// Where the action would run [default: here]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    #[command(flatten)]
    project: Project,
}

/// `--args` as it was given: the text itself, @FILE or @-.
pub fn read_args(given: String) -> Result<String, Failure> {
    let Some(file) = given.strip_prefix('@') else { return Ok(given.trim_start_matches('\u{feff}').into()) };
    let read = |input: &mut dyn Read| io::read_to_string(input.take(ARGS_BYTES_MAX + 1));
    let text = if file == "-" {
        read(&mut io::stdin())
    } else {
        std::fs::File::open(file).and_then(|mut file| read(&mut file))
    };
    let text = text.map_err(|error| Failure::new(Exit::BAD_INPUT, format_args!("cannot read {file}: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl ActionOptions {
    fn action(self) -> Result<Action, Failure> {
        Ok(self.project.place(Action::tool(self.tool, read_args(self.args)?), self.cwd))
    }
}

#[derive(clap::Args)]
struct PermitOptions {
    /// Let people edit the arguments, and print those to act on
    #[arg(long)]
    accept_edits: bool,
    /// Print a receipt, for another service to verify
    #[arg(long)]
    receipt: bool,
}

#[derive(clap::Args)]
pub struct Ask {
    #[command(flatten)]
    action: ActionOptions,
    /// An idempotency key: the same key names the same request
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Exit with 75 and leave the request open, if it is pending
    #[arg(long)]
    no_wait: bool,
    /// Your own data, which comes back with the request and in webhooks
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    metadata: Vec<(String, String)>,
    #[command(flatten)]
    permit: PermitOptions,
    #[command(flatten)]
    circumstances: Circumstances,
}

impl Ask {
    pub async fn execute(self, global: &Global) -> Outcome {
        let action = self.action.action()?;
        let ask = self.circumstances.ask(action.clone(), global)?.key(self.key.unwrap_or_default());
        let ask = self.metadata.into_iter().fold(ask, |ask, (key, value)| ask.metadata(key, value));
        let mut ask = ask.accept_edits(self.permit.accept_edits).with_receipt(self.permit.receipt);
        if self.no_wait {
            ask = ask.patience(Duration::ZERO);
        }
        self.permit.conclude(gate(&global.asker()?, ask, &mut Signals::to_stop()?).await, &action, global)
    }
}

#[derive(clap::Args)]
pub struct Claim {
    id: String,
    #[command(flatten)]
    action: ActionOptions,
    #[command(flatten)]
    permit: PermitOptions,
}

impl Claim {
    pub async fn execute(self, global: &Global) -> Outcome {
        let (client, action) = (global.asker()?, self.action.action()?);
        let answer = match self.permit.accept_edits {
            true => client.claim_accepting_edits(&self.id, &action).await,
            false => client.claim(&self.id, &action).await,
        };
        self.permit.conclude(answer, &action, global)
    }
}

/// `args` is copied as text, so that no number is rounded.
#[derive(serde::Serialize)]
struct Permitted<'a> {
    #[serde(flatten)]
    request: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<&'a str>,
}

impl PermitOptions {
    fn conclude(&self, answer: Result<Permit, Refusal>, action: &Action, global: &Global) -> Outcome {
        let line = |request: &v1::Request| format!("{} {}", request.id, text::status(request)).trim().to_owned();
        let is_piped_on = self.accept_edits || self.receipt;
        let permit = match answer {
            Ok(permit) => permit,
            Err(refusal) => {
                match refusal.request().filter(|_| !global.json && refusal.error().is_none()) {
                    Some(request) if is_piped_on => note(line(request)),
                    Some(request) => print(line(request))?,
                    None => {}
                }
                return refuse(&refusal, global);
            }
        };
        // JSON has line breaks only between its values.
        let args = || permit.edited_args().map_or_else(|| action.to_wire().args, Into::into).replace(['\r', '\n'], "");
        let (args, receipt) = (self.accept_edits.then(args), self.receipt.then(|| permit.receipt()));
        if global.json {
            let args = args.map(RawValue::from_string).transpose().map_err(io::Error::from)?;
            let permitted = Permitted { request: json::with(permit.request(), "permitted", true), args, receipt };
            print(serde_json::to_string(&permitted).map_err(io::Error::from)?)?;
        } else if is_piped_on {
            note(line(permit.request()));
            args.as_deref().into_iter().chain(receipt).try_for_each(print)?;
        } else {
            print(line(permit.request()))?;
        }
        Ok(Exit::OK)
    }
}
