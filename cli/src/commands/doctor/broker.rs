//! The running broker, and its bus.

use std::time::Duration;

use countersign_broker::maintenance;
use countersign_client::v1::{self, Reason, Role};
use countersign_client::{Client, Config, ConfigError, Error, NatsSettings, Word, rpc};
use tokio::time::{sleep, timeout};

use super::Report;
use super::files::Local;
use crate::Global;
use crate::output::text;

const BUS_TIMEOUT: Duration = Duration::from_secs(5);
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A caller that may see the whole broker, and what it saw.
pub struct Reader {
    pub client: Client,
    pub role: Role,
    pub status: v1::GetStatusResponse,
}

pub async fn check(global: &Global, local: Option<&Local>, report: &mut Report) -> Option<Reader> {
    let start = "start one with `countersign serve`, or name yours in COUNTERSIGN_URL and COUNTERSIGN_TOKEN";
    let client = global.person_or_asker().inspect_err(|error| report.fail("broker", error, start)).ok()?;
    let me = who_is(&client).await.inspect_err(|error| {
        let advice = match error.reason() {
            Some(Reason::Unauthenticated) => NEW_TOKEN,
            Some(Reason::Suspended) => "have an admin run `countersign token confirm NAME`",
            _ => start,
        };
        report.fail("broker", error, advice);
    });
    let me = me.ok()?;
    report.ok("broker", format_args!("{} answers, and you are {} ({})", client.url(), me.name, me.role().word()));
    if me.version != VERSION {
        let detail = format_args!("it is version {}, and this is {VERSION}", me.version);
        report.warn("broker", detail, "restart it after an upgrade, or upgrade the older one");
    }
    if me.frozen {
        let freezes: String = me.freezes.iter().map(|freeze| format!("\n{}", text::freeze(freeze))).collect();
        let newest = me.freezes.last().map(|freeze| format!(" {}", freeze.id)).unwrap_or_default();
        report.warn(
            "broker",
            format_args!("it is frozen, and refuses everything{freezes}"),
            format_args!("countersign unfreeze{newest}"),
        );
    }
    for freeze in &me.agent_freezes {
        let detail = format_args!("it refuses some agents: {}", text::freeze(freeze));
        report.warn("broker", detail, format_args!("countersign unfreeze {}", freeze.id));
    }
    if matches!(me.role(), Role::Agent | Role::Cron) {
        report.skip("broker", "the rest needs a person's token: run this at a terminal, or set COUNTERSIGN_TOKEN");
        return None;
    }
    match global.asker() {
        Ok(asker) => {
            if let Err(error) = who_is(&asker).await {
                report.fail("broker", format_args!("agents here cannot ask: {error}"), NEW_TOKEN);
            }
        }
        Err(ConfigError::NoToken(_)) => {}
        Err(error) => report.fail("broker", format_args!("agents here cannot ask: {error}"), NEW_TOKEN),
    }

    let status = rpc!(client, operations.get_status, v1::GetStatusRequest {}).await;
    let status = status.inspect_err(|error| report.fail("broker", error, "read the broker's log")).ok()?;
    let own_url = global.home().and_then(|home| Config::own_url(&home));
    if let Some(local) = local.filter(|_| own_url.is_ok_and(|url| url == client.url())) {
        if local.key_id.is_some() && !maintenance::holds_key(&local.key_file, &status.key_id) {
            let detail = format_args!("it seals with a key that is not in {}", local.key_file.display());
            report.fail(
                "broker",
                detail,
                "put back your copy of the key file; the broker cannot start again without it",
            );
        } else if local.key_id.as_ref().is_some_and(|id| *id != status.key_id) {
            report.warn("broker", "it does not yet seal with the newest key in the key file", "restart it");
        }
        if let (Role::Admin | Role::Auditor, Some(text)) = (me.role(), &local.policy)
            && let Ok(in_force) = rpc!(client, admin.get_policy, v1::GetPolicyRequest::default()).await
            && in_force.text != *text
        {
            report.warn("policy", "the file is not the policy in force", "apply it, or read the broker's log");
        }
    }
    if matches!(me.role(), Role::Admin | Role::Auditor)
        && let Ok(tokens) = client.tokens(v1::ListTokensRequest::default()).await
    {
        warn_of_expiry(&tokens, report);
    }
    Some(Reader { client, role: me.role(), status })
}

/// A token that has been given a successor is let go quietly.
fn warn_of_expiry(tokens: &[v1::Token], report: &mut Report) {
    let active = || tokens.iter().filter(|token| token.state() == v1::TokenState::Active);
    for token in active().filter(|token| text::expires_soon(token)) {
        if active().all(|other| (&other.name, other.role) != (&token.name, token.role) || text::expires_soon(other)) {
            let detail = format_args!("{} of {} expires at {}", token.id, token.name, text::time(token.expire_time));
            let advice = format_args!("countersign token create {} --role {}", token.name, token.role().word());
            report.warn("tokens", detail, advice);
        }
    }
}

pub const NEW_TOKEN: &str =
    "after a restore, `countersign token confirm NAME`; otherwise get a new token from `countersign token create`";

pub async fn who_is(client: &Client) -> Result<v1::WhoAmIResponse, Error> {
    rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await
}

pub async fn check_nats(local: Option<&Local>, reader: Option<&Reader>, report: &mut Report) {
    let mut nats = local.map(|local| local.settings.nats.clone()).unwrap_or_default();
    nats.url = std::env::var("COUNTERSIGN_NATS_URL").unwrap_or(nats.url);
    let publisher = reader.filter(|reader| reader.status.bus_lag.is_some());
    let fix = "start the server with `nats-server -js`, and check [nats] in countersign.toml and the broker's log";
    if !nats.url.is_empty() {
        match reach(&nats).await {
            Ok(version) => report.ok("nats", format_args!("version {version} answers, with JetStream")),
            Err(detail) => return report.fail("nats", detail, fix),
        }
    }
    match publisher {
        Some(reader) if timeout(BUS_TIMEOUT, caught_up(reader)).await.is_ok() => {
            report.ok("nats", "the broker's events are getting there");
        }
        Some(reader) => report.fail("nats", format_args!("{} events wait in the store", reader.status.bus_lag()), fix),
        None if nats.url.is_empty() => report.skip("nats", "none is set, and one machine needs none"),
        None if reader.is_some() => report.warn("nats", "the running broker does not use it", "restart the broker"),
        None => {}
    }
}

/// Answers the server's version. The URL may hold a password, so no message has it.
async fn reach(nats: &NatsSettings) -> Result<String, String> {
    let client = nats.connect("countersign doctor").await.map_err(|error| error.to_string())?;
    if !timeout(BUS_TIMEOUT, client.flush()).await.is_ok_and(|flushed| flushed.is_ok()) {
        return Err("the server cannot be reached, or does not take these credentials".into());
    }
    let server = client.server_info();
    if server.jetstream { Ok(server.version) } else { Err("the server has no JetStream".into()) }
}

/// Returns once the bus has every event that there was at the first look. A busy broker always owes it a few.
async fn caught_up(reader: &Reader) {
    let newest = |status: &v1::GetStatusResponse| status.cursor.unwrap_or_default().sequence;
    let has_passed =
        |status: v1::GetStatusResponse| newest(&status).saturating_sub(status.bus_lag()) >= newest(&reader.status);
    while !rpc!(reader.client, operations.get_status, v1::GetStatusRequest {}).await.is_ok_and(has_passed) {
        sleep(Duration::from_millis(50)).await;
    }
}
