use std::path::PathBuf;
use std::time::Duration;

use countersign_client::{Client, NatsSettings};

pub struct Settings {
    pub jobs_file: PathBuf,
    /// With a token of the role `cron`.
    pub broker: Client,
    /// Handed on to jobs, so that they can reach the broker too.
    pub ca_file: Option<PathBuf>,
    pub nats: Option<NatsSettings>,
    /// Instead of the host's name. A token that is bound to a site overrides it.
    pub site: Option<String>,
    /// How long a run may go without reaching the broker before it is recorded as unknown.
    pub lease: Duration,
    pub sandbox: countersign_client::Sandbox,
}
