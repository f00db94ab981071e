//! One module for each command, or family of commands.

mod ask;
mod audit;
mod backup;
mod check;
mod codex;
mod confine;
mod cron;
mod cron_import;
mod demo;
mod doctor;
mod freeze;
mod gateway;
mod grants;
pub mod hook;
mod init;
mod install;
mod key;
mod login;
mod mcp;
mod policy;
mod receipt;
mod requests;
mod run;
mod serve;
mod service;
mod session;
mod setup;
mod token;
mod vote;
mod watch;

use std::time::SystemTime;

use clap::CommandFactory;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use countersign_client::Word;

use crate::{Cli, Exit, Global, Outcome};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set everything up on this machine: a policy, your agents' hooks, and the broker as a service
    Init(init::Init),
    /// Keep the broker running as a service of this user
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Run the broker
    Serve(serve::Serve),
    /// Post cards in chat, and turn clicks into votes
    Gateway(gateway::Gateway),
    /// Connect a chat platform
    Setup(setup::Setup),
    /// Try a real broker in a temporary home
    Demo,

    /// Run a program if it is permitted
    Run(run::Run),
    /// Run a program in the sandbox that a permit names
    #[command(hide = true)]
    Confine(confine::Confine),
    /// Ask for any action, wait, and claim the approval
    Ask(ask::Ask),
    /// Spend an approval
    Claim(ask::Claim),
    /// Verify a receipt, or print the keys that do
    #[command(subcommand)]
    Receipt(receipt::Receipt),
    /// Run scheduled jobs under policy
    #[command(subcommand)]
    Cron(cron::Cron),

    /// Set an agent up to pass its tool calls through the broker
    Install(install::Install),
    /// Answer an agent's pre-tool hook, which is read from standard input
    Hook(hook::Hook),
    /// Stand in for `codex app-server`, and answer its approval requests
    Codex(codex::Codex),
    /// Gate the tool calls to an MCP server
    Mcp(mcp::Mcp),

    /// List the pending requests
    List(requests::List),
    /// Show a request and its card
    Show(requests::Show),
    /// Answer requests as they come or, without a terminal, print events
    Watch(watch::Watch),
    /// Withdraw a request, or an approval that is not yet spent
    Cancel(requests::Cancel),
    /// Approve a request, as it is or with corrections
    Approve(vote::Approve),
    /// Deny a request, or ask for changes
    Deny(vote::Deny),
    /// Save a broker's URL and your token, which is read from standard input
    Login(login::Login),

    /// Explain how a policy judges a command, without running it
    Check(check::Check),
    /// Validate, print, apply or import a policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// List, revoke or export standing approvals
    #[command(subcommand)]
    Grants(grants::Grants),
    /// Bypass, reset or end an agent's session
    #[command(subcommand)]
    Session(session::Session),
    /// Refuse what is waiting, and every request until `unfreeze`
    Freeze(freeze::Freeze),
    /// End a freeze
    Unfreeze(freeze::Unfreeze),
    /// Create, list, revoke or confirm tokens
    #[command(subcommand)]
    Token(token::Token),

    /// List, export or verify the audit trail
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Copy the store to a file, while the broker serves
    Backup(backup::Backup),
    /// Replace a stopped broker's store with a backup
    Restore(backup::Restore),
    /// Rotate the key that seals cards
    #[command(subcommand)]
    Key(key::Key),
    /// Check the home, policy, broker, NATS, gateways and hooks, and say how to mend them
    Doctor,

    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub async fn execute(self, global: &Global) -> Outcome {
        match self {
            Self::Init(command) => command.execute(global).await,
            Self::Service(command) => command.execute(global).await,
            Self::Serve(command) => command.execute(global).await,
            Self::Gateway(command) => command.execute(global).await,
            Self::Setup(command) => command.execute(global).await,
            Self::Demo => demo::execute(global).await,

            Self::Run(command) => command.execute(global).await,
            Self::Confine(command) => command.execute(global).await,
            Self::Ask(command) => command.execute(global).await,
            Self::Claim(command) => command.execute(global).await,
            Self::Receipt(command) => command.execute(global).await,
            Self::Cron(command) => command.execute(global).await,

            Self::Install(command) => command.execute(global).await,
            Self::Hook(command) => command.execute(global).await,
            Self::Codex(command) => command.execute(global).await,
            Self::Mcp(command) => command.execute(global).await,

            Self::List(command) => command.execute(global).await,
            Self::Show(command) => command.execute(global).await,
            Self::Watch(command) => command.execute(global).await,
            Self::Cancel(command) => command.execute(global).await,
            Self::Approve(command) => command.execute(global).await,
            Self::Deny(command) => command.execute(global).await,
            Self::Login(command) => command.execute(global).await,

            Self::Check(command) => command.execute(global).await,
            Self::Policy(command) => command.execute(global).await,
            Self::Grants(command) => command.execute(global).await,
            Self::Session(command) => command.execute(global).await,
            Self::Freeze(command) => command.execute(global).await,
            Self::Unfreeze(command) => command.execute(global).await,
            Self::Token(command) => command.execute(global).await,

            Self::Audit(command) => command.execute(global).await,
            Self::Backup(command) => command.execute(global).await,
            Self::Restore(command) => command.execute(global),
            Self::Key(command) => command.execute(global),
            Self::Doctor => doctor::execute(global).await,

            Self::Completions { shell } => completions(shell),
        }
    }

    /// Set for the commands that ask, whose span is where a request's trace begins.
    pub fn span_name(&self) -> Option<&'static str> {
        match self {
            Self::Run(_) => Some("countersign run"),
            Self::Ask(_) => Some("countersign ask"),
            Self::Claim(_) => Some("countersign claim"),
            _ => None,
        }
    }

    /// Whether it runs until it is stopped, and logs what it does.
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Gateway(_) | Self::Serve(_) | Self::Cron(cron::Cron::Run(_)))
    }

    pub fn needs_threads(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Cron(cron::Cron::Run(_)) | Self::Demo)
    }
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
    crate::output::print(String::from_utf8_lossy(&script))?;
    Ok(Exit::OK)
}

const CONTEXTS: &[&str] = &["cli", "chat", "cron", "headless"];

/// Parses an option into one of the API's enums.
fn one_of<W: Word + Clone + Send + Sync + 'static>(words: &'static [&'static str]) -> impl TypedValueParser<Value = W> {
    PossibleValuesParser::new(words).try_map(|word| W::from_word(&word).ok_or("unknown value"))
}

/// In UTC. A date stands for its start.
fn date_or_time(text: &str) -> Result<SystemTime, &'static str> {
    humantime::parse_rfc3339_weak(&text.to_uppercase())
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00Z")))
        .map_err(|_| "expected a date such as 2026-01-31, or 2026-01-31T09:00:00Z")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
