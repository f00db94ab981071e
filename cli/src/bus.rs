//! The options of a command that can follow events over NATS.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use countersign_client::{NatsSettings, read_secret};
use secrecy::ExposeSecret;

use crate::{Exit, Failure};

#[derive(clap::Args)]
pub struct BusOptions {
    /// Follow events on this NATS server, or these with commas between
    #[arg(long, value_name = "URL", env = "COUNTERSIGN_NATS_URL", hide_env_values = true)]
    nats: Option<String>,
    /// A TOML file whose [nats] table names the servers, credentials and certificates
    #[arg(long, value_name = "FILE", env = "COUNTERSIGN_NATS_CONFIG")]
    nats_config: Option<PathBuf>,
}

/// Other tables are passed over, so that a gateway's settings will do.
#[derive(serde::Deserialize)]
struct File {
    nats: NatsSettings,
}

impl BusOptions {
    /// `None` to follow through the broker.
    pub fn settings(self) -> Result<Option<NatsSettings>, Failure> {
        let mut settings = self.nats_config.as_deref().map(read).transpose()?.unwrap_or_default();
        settings.url = self.nats.filter(|url| !url.is_empty()).unwrap_or(settings.url);
        match (settings.url.is_empty(), self.nats_config) {
            (true, Some(file)) => Err(invalid(&file, "[nats] has no `url`, and there is no --nats")),
            (is_unset, _) => Ok((!is_unset).then_some(settings)),
        }
    }
}

fn read(file: &Path) -> Result<NatsSettings, Failure> {
    let text = read_secret(file).map_err(|error| Failure::new(Exit::BAD_CONFIGURATION, error))?;
    // The parser's own report would quote the line, and a URL may hold a password.
    let File { mut nats } = toml::from_str(text.expose_secret()).map_err(|error| invalid(file, error.message()))?;
    nats.resolve_against(&file.with_file_name(""));
    Ok(nats)
}

fn invalid(file: &Path, why: impl Display) -> Failure {
    Failure::new(Exit::BAD_CONFIGURATION, format_args!("{}: {why}", file.display()))
}
