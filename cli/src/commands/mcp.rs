use std::path::Path;
use std::time::Duration;

use countersign_adapters::mcp;
use countersign_client::{Context, is_name};

use super::codex::{conclude, stopped};
use super::hook::AdapterOptions;
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Mcp {
    /// What policy calls the server: its tools are mcp.NAME.TOOL [default: the program's file name]
    #[arg(long, value_name = "NAME", value_parser = name)]
    name: Option<String>,
    /// Refuse a call after this long, and leave its request open. Keep it under the client's time-out
    #[arg(long, value_name = "D", default_value = "50s", value_parser = humantime::parse_duration)]
    wait: Duration,
    #[command(flatten)]
    options: AdapterOptions,
    /// The server's program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "SERVER", value_hint = clap::ValueHint::CommandWithArguments)]
    server: Vec<String>,
}

impl Mcp {
    pub async fn execute(self, global: &Global) -> Outcome {
        let mut words = self.server.into_iter();
        let program = words.next().unwrap_or_default();
        let file_name = Path::new(&program).file_stem().unwrap_or_default().to_string_lossy();
        let proxy = mcp::Mcp {
            name: self.name.unwrap_or_else(|| file_name.to_lowercase().replace('.', "_")),
            options: self.options.into_request_options(Context::Chat)?,
            wait: self.wait,
        };
        let mut server = tokio::process::Command::new(program);
        // A server has no business with the broker.
        server.args(words).env_remove("COUNTERSIGN_TOKEN").env_remove("COUNTERSIGN_TOKEN_FILE");
        conclude(proxy.relay(global.asker()?, server, stopped()?).await)
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    if is_name(text) { Ok(text.into()) } else { Err("a name must match [a-z0-9_-]+") }
}
