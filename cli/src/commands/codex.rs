use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::ExitStatus;

use countersign_adapters::{RelayError, codex};
use countersign_client::Context;

use super::hook::AdapterOptions;
use crate::signals::Signals;
use crate::{Exit, Failure, Global, Outcome};

const APP_SERVER: &str = "app-server";

#[derive(clap::Args)]
pub struct Codex {
    /// The real Codex [default: the first codex on PATH that is not a shim]
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Stand in for `codex` itself: hand any command but `app-server` to the real one
    #[arg(long)]
    as_shim: bool,
    #[command(flatten)]
    options: AdapterOptions,
    /// For `codex app-server`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARG")]
    arguments: Vec<OsString>,
}

impl Codex {
    pub async fn execute(mut self, global: &Global) -> Outcome {
        let misconfigured = |why: String| Failure::new(Exit::BAD_CONFIGURATION, why);
        let program = codex::find_program(self.program.as_deref()).map_err(|error| misconfigured(error.to_string()))?;
        if !self.arguments.iter().any(|argument| argument == APP_SERVER) {
            if self.as_shim {
                return Err(std::process::Command::new(program).args(self.arguments).exec().into());
            }
            self.arguments.insert(0, APP_SERVER.into());
        }
        if codex::listens_elsewhere(&self.arguments) {
            return Err(misconfigured(
                "clients of --listen would pass by the broker; use Codex's hook for them".into(),
            ));
        }
        let mut server = tokio::process::Command::new(program);
        server.args(self.arguments);
        let options = self.options.into_request_options(Context::Chat)?;
        conclude(codex::relay(global.asker()?, options, server, stopped()?).await)
    }
}

pub fn stopped() -> std::io::Result<impl Future<Output = ()>> {
    let mut signals = Signals::to_stop()?;
    Ok(async move {
        signals.next().await;
    })
}

/// A proxy exits as its server did.
pub fn conclude(relayed: Result<ExitStatus, RelayError>) -> Outcome {
    match relayed {
        Ok(status) => {
            let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
            Ok(Exit(code.try_into().unwrap_or(u8::MAX)))
        }
        Err(RelayError::Io(error)) => Err(error.into()),
        Err(error @ RelayError::TooLong) => Err(Failure::new(Exit::BAD_INPUT, error)),
        Err(error @ RelayError::Start(..)) => Err(Failure::new(Exit::BAD_CONFIGURATION, error)),
    }
}
