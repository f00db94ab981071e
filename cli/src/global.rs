use std::sync::OnceLock;
use std::time::Duration;

use countersign_client::{Client, ConfigError, Error, Home, Purpose, rpc, v1};
use tokio::time::Instant;

/// Enough for a cluster to pass over a hung broker or elect a leader, and for a change to hold on every broker.
pub fn time_to_settle() -> Instant {
    Instant::now() + Duration::from_secs(20)
}

/// Finds a broker that is up, or says soon that there is none. For a call that is slow, or is not repeated.
pub async fn reached(client: Client) -> Result<Client, Error> {
    rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await?;
    Ok(client)
}

/// The options that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Use a wholly separate home
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// Of the command's own span, if it has one.
    #[arg(skip)]
    pub traceparent: OnceLock<String>,
}

impl Global {
    pub fn home(&self) -> Result<Home, ConfigError> {
        Home::locate(self.profile.as_deref())
    }

    pub fn asker(&self) -> Result<Client, ConfigError> {
        let client = Client::discover(&self.home()?, Purpose::Asking)?;
        Ok(match self.traceparent.get() {
            Some(traceparent) => client.in_trace(traceparent),
            None => client,
        })
    }

    pub fn person(&self) -> Result<Client, ConfigError> {
        Client::discover(&self.home()?, Purpose::Answering)
    }

    /// For what an agent may do too, with its own requests.
    pub fn person_or_asker(&self) -> Result<Client, ConfigError> {
        match self.person() {
            Err(ConfigError::NotAtTerminal | ConfigError::NoToken(_)) => self.asker(),
            client => client,
        }
    }
}

/// An empty variable is an unset one.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
