use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::Path;

use countersign_broker::{Broker, Settings};
use countersign_client::{Client, read_secret};
use secrecy::ExposeSecret;
use serde_json::json;

use crate::signals::Signals;
use crate::telemetry::Telemetry;
use crate::{Exit, Global, Outcome};

#[derive(clap::Args)]
pub struct Serve {
    /// The settings, which may be read-only [default: $COUNTERSIGN_CONFIG, else countersign.toml in the home]
    #[arg(long, value_name = "FILE")]
    config: Option<std::path::PathBuf>,
    /// The address for gRPC, JSON, the inbox and health checks [default: 127.0.0.1:7744]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Publish events on this NATS server, or these with commas between
    #[arg(long, value_name = "URL", env = "COUNTERSIGN_NATS_URL", hide_env_values = true)]
    nats: Option<String>,
    /// Share one ledger, through NATS, with the other brokers of this namespace
    #[arg(long)]
    cluster: bool,
}

impl Serve {
    pub async fn execute(self, global: &Global) -> Outcome {
        let home = global.home()?;
        let mut settings = self.config.as_deref().map_or_else(|| Settings::find(home.path()), Settings::from_file)?;
        settings.listen = self.listen.unwrap_or(settings.listen);
        settings.nats.url = self.nats.unwrap_or(settings.nats.url);

        settings.cluster.enabled |= self.cluster;

        let mut signals = Signals::to_stop()?;
        let telemetry = Telemetry::for_broker()?;
        let gateway = super::gateway::Inside::prepare(&home, &settings)?;
        let broker = tokio::select! {
            broker = Broker::start(home.path(), settings) => broker?,
            _ = signals.next() => return Ok(Exit::OK),
        };
        let link = admin_link(&broker, home.path()).await;
        let inbox = link.as_deref().unwrap_or("countersign login --web");
        let (url, folder) = (broker.url(), home.path().display());
        // A log on a full disk must not keep the broker from starting.
        let _printed = global.finish(
            &json!({ "url": url, "home": folder.to_string(), "inbox": link }),
            format_args!(
                "Countersign is listening on {url}\n\n  \
                 Home    {folder}\n  \
                 Inbox   {inbox}\n  \
                 Ask     countersign run -- touch done.txt\n  \
                 Answer  countersign watch\n"
            ),
        );
        let pages = crate::inbox::pages(&broker).merge(telemetry.routes());
        let (gateway, _desktop) = (gateway.start(&broker), crate::desktop::start(&broker, home.path()));
        let stopped = async {
            // Not inside the macro, which skips its arguments when the log is quieter than this.
            let signal = signals.next().await.signal;
            tracing::info!(signal, "stopping");
            gateway.stop().await;
        };
        let ended = broker.run(pages, stopped).await;
        telemetry.finish().await;
        ended?;
        Ok(Exit::OK)
    }
}

/// `None` if the home's admin token no longer works, or away from a terminal: a log is no place for an admin's sign-in.
pub async fn admin_link(broker: &Broker, home: &Path) -> Option<String> {
    if !io::stdout().is_terminal() {
        return None;
    }
    let token = read_secret(&home.join("admin.token")).ok()?;
    let admin = Client::over(broker.channel(), broker.url(), token.expose_secret()).ok()?;
    Some(countersign_inbox::sign_in_link(&admin).await.ok()?.url)
}
