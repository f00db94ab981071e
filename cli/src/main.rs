//! The one binary.

mod bus;
mod commands;
mod desktop;
mod failure;
mod global;
mod inbox;
mod logging;
mod output;
mod prompt;
mod sandbox;
mod signals;
mod telemetry;

use std::process::ExitCode;

use clap::Parser;

use self::commands::Command;
use self::failure::{Exit, Failure, Outcome};
use self::global::Global;
use self::telemetry::Telemetry;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXIT_CODES: &str = "Exit codes: 0 done or permitted, 1 a vote that lost or a check that failed, 2 bad usage, \
    65 bad or oversized input, 69 broker unreachable, 74 a file cannot be written, \
    75 pending, expired or cancelled, 77 refused, denied or spent, 78 bad configuration. \
    `run` exits with its program's status.";

/// An approval broker for AI agents and scheduled jobs.
#[derive(Parser)]
#[command(name = "countersign", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

fn main() -> ExitCode {
    commands::hook::guarded(run).into()
}

fn run() -> Exit {
    let Cli { command, global } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            let _nowhere_left_to_say_so = usage.print();
            return if usage.use_stderr() { Exit(2) } else { Exit::OK };
        }
    };
    logging::start(command.is_service(), global.json);
    execute(command, &global).unwrap_or_else(|failure| failure.report(&global))
}

fn execute(command: Command, global: &Global) -> Outcome {
    // A one-off call starts faster without worker threads.
    let mut runtime = if command.needs_threads() {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let runtime = runtime.enable_all().build().map_err(|error| Failure::new(Exit::IO, error))?;
    let outcome = runtime.block_on(traced(command, global));
    // A read of the terminal, or a look-up of a name, cannot be interrupted.
    runtime.shutdown_background();
    outcome
}

async fn traced(command: Command, global: &Global) -> Outcome {
    let Some((telemetry, span)) = command.span_name().and_then(Telemetry::for_asker) else {
        return command.execute(global).await;
    };
    global.traceparent.get_or_init(|| span.traceparent());
    let outcome = command.execute(global).await;
    drop(span);
    telemetry.finish().await;
    outcome
}
