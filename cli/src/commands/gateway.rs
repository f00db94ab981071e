use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use countersign_client::v1::{self, Role};
use countersign_client::{CancellationToken, Channel, Client, Config, Home, NatsSettings, read_secret, rpc};
use countersign_gateway::{FILE_NAME, Settings, SettingsError, write_private};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::global::variable;
use crate::signals::Signals;
use crate::{Exit, Failure, Global, Outcome};

const TOKEN_FILE: &str = "gateway.token";
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Gateway {
    /// The settings [default: gateway.toml in the home]
    #[arg(long, value_name = "FILE", env = "COUNTERSIGN_GATEWAY_CONFIG")]
    config: Option<PathBuf>,
    /// Follow events on this NATS server
    #[arg(long, value_name = "URL", env = "COUNTERSIGN_NATS_URL", hide_env_values = true)]
    nats: Option<String>,
}

impl Gateway {
    pub async fn execute(self, global: &Global) -> Outcome {
        let home = global.home()?;
        let mut settings = Settings::load(&self.config.unwrap_or_else(|| home.path().join(FILE_NAME)))?;
        settings.nats.url = self.nats.unwrap_or(settings.nats.url);
        let client = connect(&home, &settings)?;
        let mut gateway = countersign_gateway::Gateway::new(settings)?;
        gateway.bind(None)?;
        let platforms = gateway.platforms();

        let stop = Signals::to_stop()?.into_token();
        global.finish(
            &json!({ "url": client.url(), "platforms": platforms }),
            format_args!("A gateway between {} and {}", client.url(), platforms.join(", ")),
        )?;
        gateway.run(client, &stop).await?;
        Ok(Exit::OK)
    }
}

/// The environment, else the settings, else the home's own broker and gateway token.
fn connect(home: &Home, settings: &Settings) -> Result<Client, Failure> {
    let token_file = variable("COUNTERSIGN_TOKEN_FILE").map(PathBuf::from).or(settings.broker.token_file.clone());
    let (stated, token_file) =
        (variable("COUNTERSIGN_TOKEN"), token_file.unwrap_or_else(|| home.path().join(TOKEN_FILE)));
    let token = match &stated {
        Some(token) => token.as_str().into(),
        None => read_secret(&token_file).map_err(|error| {
            let help = "set COUNTERSIGN_TOKEN to a token from `countersign token create NAME --role gateway`";
            Failure::new(Exit::BAD_CONFIGURATION, format!("{error}; {help}"))
        })?,
    };
    let client = Client::new(&Config {
        url: variable("COUNTERSIGN_URL").or(settings.broker.url.clone()).map_or_else(|| Config::own_url(home), Ok)?,
        token,
        ca_file: variable("COUNTERSIGN_CA_FILE").map(PathBuf::from).or(settings.broker.ca_file.clone()),
    })?;
    Ok(if stated.is_some() { client } else { client.renewed_from(&token_file) })
}

/// The gateway inside `serve`. It runs while the home has a `gateway.toml`, and starts afresh when that is saved.
pub struct Inside {
    home: Home,
    nats: NatsSettings,
    /// That of the last good settings.
    port: Option<TcpListener>,
    file: Option<(Vec<u8>, Option<SystemTime>)>,
    first: Option<countersign_gateway::Gateway>,
}

/// A task, and the way to ask it to end.
pub struct Running(CancellationToken, JoinHandle<()>);

impl Running {
    fn start<F: Future<Output = ()> + Send + 'static>(work: impl FnOnce(CancellationToken) -> F) -> Self {
        let stop = CancellationToken::new();
        Self(stop.clone(), tokio::spawn(work(stop)))
    }

    pub async fn stop(self) {
        self.0.cancel();
        let _ended = self.1.await;
    }
}

impl Inside {
    /// Bad settings, or a port that is busy, are an error at the start. Later, they leave the last good ones in force.
    pub fn prepare(home: &Home, broker: &countersign_broker::Settings) -> Result<Self, Failure> {
        let mut inside = Self { home: home.clone(), nats: broker.nats.clone(), port: None, file: None, first: None };
        inside.file = inside.read();
        inside.first = inside.load()?;
        Ok(inside)
    }

    pub fn start(mut self, broker: &countersign_broker::Broker) -> Running {
        let (channel, url) = (broker.channel(), broker.url().to_owned());
        Running::start(|stop| async move {
            let mut running = self.first.take().map(|gateway| self.launch(gateway, &channel, &url));
            while stop.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_some() {
                let file = self.read();
                if std::mem::replace(&mut self.file, file) == self.file {
                    continue;
                }
                match self.load() {
                    Err(error) => tracing::error!("the gateway keeps its last good settings: {error}"),
                    Ok(next) => {
                        stop_any(running).await;
                        running = next.map(|gateway| self.launch(gateway, &channel, &url));
                    }
                }
            }
            stop_any(running).await;
        })
    }

    /// With its time, since `setup` saves the same text when only a secret is new.
    fn read(&self) -> Option<(Vec<u8>, Option<SystemTime>)> {
        let path = self.home.path().join(FILE_NAME);
        Some((std::fs::read(&path).ok()?, path.metadata().and_then(|file| file.modified()).ok()))
    }

    fn load(&mut self) -> Result<Option<countersign_gateway::Gateway>, SettingsError> {
        let mut settings = match Settings::load(&self.home.path().join(FILE_NAME)) {
            Err(SettingsError::Missing(_)) => {
                self.port = None;
                return Ok(None);
            }
            settings => settings?,
        };
        if settings.nats.url.is_empty() {
            settings.nats = self.nats.clone();
        }
        let mut gateway = countersign_gateway::Gateway::new(settings)?;
        self.port = gateway.bind(self.port.as_ref())?;
        Ok(Some(gateway))
    }

    fn launch(&self, gateway: countersign_gateway::Gateway, channel: &Channel, url: &str) -> Running {
        let (home, channel, url) = (self.home.path().to_owned(), channel.clone(), url.to_owned());
        Running::start(|stop| async move {
            if let Err(error) = run_inside(gateway, &home, &channel, &url, &stop).await {
                tracing::error!("the gateway has stopped, and no card is posted: {error}");
            }
        })
    }
}

async fn stop_any(running: Option<Running>) {
    if let Some(running) = running {
        running.stop().await;
    }
}

async fn run_inside(
    gateway: countersign_gateway::Gateway,
    home: &Path,
    channel: &Channel,
    url: &str,
    stop: &CancellationToken,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let broker = gateway.settings().broker.clone();
    let client = |token_file: &Path| Client::over(channel.clone(), url, read_secret(token_file)?.expose_secret());
    let token_file = broker.token_file.clone().unwrap_or_else(|| home.join(TOKEN_FILE));
    // Only a home that uses chat has a token that can vote for others.
    if broker.token_file.is_none() && !token_file.exists() {
        let create =
            v1::CreateTokenRequest { name: "gateway".into(), role: Role::Gateway.into(), ..Default::default() };
        let admin = client(&home.join("admin.token"))?;
        let deadline = tokio::time::Instant::now() + Duration::from_mins(1);
        let Some(created) = stop.run_until_cancelled(rpc!(admin, admin.create_token, create, deadline)).await else {
            return Ok(());
        };
        write_private(&token_file, &format!("{}\n", created?.secret))?;
    }
    let ended = gateway.run(client(&token_file)?.renewed_from(&token_file), stop).await;
    Ok(ended
        .map_err(|error| format!("{error} (its token is in {}; remove that for a new one)", token_file.display()))?)
}

impl From<SettingsError> for Failure {
    fn from(error: SettingsError) -> Self {
        Self::new(Exit::BAD_CONFIGURATION, error)
    }
}
