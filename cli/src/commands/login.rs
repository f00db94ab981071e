use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use console::Term;
use countersign_client::v1::{self, Reason, Role};
use countersign_client::{Client, Config, Purpose, Word, rpc};
use countersign_inbox::TerminalLink;
use countersign_policy::Shown;

use crate::output::note;
use crate::{Exit, Failure, Global, Outcome};

const SIGN_ON_WITHIN: Duration = Duration::from_mins(15);
const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Login {
    /// The broker [default: this home's own]
    #[arg(env = "COUNTERSIGN_URL")]
    url: Option<String>,
    /// The certificate authority to trust instead of the system's
    #[arg(long, value_name = "FILE", env = "COUNTERSIGN_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Print a one-time link that signs a browser in to the inbox, as you
    #[arg(long)]
    web: bool,
    /// Paste a token, although the broker has single sign-on
    #[arg(long, conflicts_with = "web")]
    token: bool,
}

impl Login {
    pub async fn execute(self, global: &Global) -> Outcome {
        let home = global.home()?;
        if self.web {
            let mine = Config::discover(&home, Purpose::Answering)?;
            if self.url.is_some_and(|url| url.trim().trim_end_matches('/') != mine.url.trim_end_matches('/')) {
                let message = "--web uses the broker that you are logged in to; run `countersign login URL` first";
                return Err(Failure::new(Exit::BAD_CONFIGURATION, message));
            }
            let client = Client::new(&Config { ca_file: self.ca_file.or(mine.ca_file), ..mine })?;
            let link = countersign_inbox::sign_in_link(&client).await?;
            if !global.json {
                note("Open this within 15 minutes. It works once, and signs the browser in as you.");
            }
            return global.finish(&link, &link.url);
        }
        let url = self.url.map_or_else(|| Config::own_url(&home), Ok)?;
        let mut config =
            Config { url, token: "unknown".into(), ca_file: self.ca_file.map(std::path::absolute).transpose()? };
        // An agent that shells out has no terminal, and must not be able to hand its user a link to follow.
        let public_url = if self.token || !io::stdin().is_terminal() { None } else { sign_on_address(&config).await };
        config.token = match public_url {
            Some(public_url) => sign_on(&config, &public_url).await?,
            None => read_token()?,
        }
        .into();
        let client = Client::new(&config)?;
        let me = rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await?;
        config.save(
            &home,
            if matches!(me.role(), Role::Agent | Role::Cron) { Purpose::Asking } else { Purpose::Answering },
        )?;
        global.finish(&me, format_args!("Logged in to {} as {} ({}).", config.url, me.name, me.role().word()))
    }
}

/// `None` if the broker has no single sign-on. One that cannot be reached says so at the first call.
async fn sign_on_address(config: &Config) -> Option<String> {
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _installed_already = rustls::crypto::ring::default_provider().install_default();
    let mut http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(5));
    if let Some(file) = &config.ca_file {
        http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&std::fs::read(file).ok()?).ok()?);
    }
    let http = http.build().ok()?;
    for broker in config.url.split(',') {
        if let Ok(reply) = http.get(format!("{}/signon/address", broker.trim().trim_end_matches('/'))).send().await {
            return reply.error_for_status().ok()?.text().await.ok();
        }
    }
    None
}

/// Answers the new token, once a browser has had it made.
async fn sign_on(config: &Config, public_url: &str) -> Result<String, Failure> {
    let TerminalLink { token, url, code } = TerminalLink::new(public_url);
    let client = Client::new(&Config { token: token.as_str().into(), ..config.clone() })?;
    note(format_args!(
        "Open this in a browser, on any device:\n\n  {}\n\nThe page will show the code {code}.",
        Shown::line(&url)
    ));
    let deadline = Instant::now() + SIGN_ON_WITHIN;
    while Instant::now() < deadline {
        match rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await {
            Err(error) if matches!(error.reason(), None | Some(Reason::Unauthenticated)) => {
                tokio::time::sleep(POLL_EVERY).await
            }
            answer => return Ok(answer.map(|_| token)?),
        }
    }
    Err(Failure::new(Exit::UNDECIDED, "nobody signed on within 15 minutes; run `countersign login` again"))
}

/// Not an argument, which other users could read in the list of processes.
fn read_token() -> Result<String, Failure> {
    let line = if io::stdin().is_terminal() {
        Term::stderr().write_str("Token: ")?;
        Term::stderr().read_secure_line()?
    } else {
        io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    match line.trim_start_matches('\u{feff}').trim() {
        "" => Err(Failure::new(Exit::BAD_INPUT, "no token came on standard input")),
        token => Ok(token.to_owned()),
    }
}
