//! Agents' tokens from trusted issuers, such as Kubernetes or GitHub Actions. The issuer's signature vouches for a
//! token's claims, and policy says which agent has such claims.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use countersign_connect::read_secret;
use countersign_policy::{Policy, Shown};
use countersign_proto::v1::Reason;
use openidconnect::IssuerUrl;
use openidconnect::core::CoreJsonWebKeySet;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::Notify;

use super::http::{Failure, Http, root_cause};
use super::id_token::{Expected, Flaw, IdToken};
use crate::ledger::WallTime;
use crate::rpc::{ApiError, Reply};
use crate::settings::{IssuerSettings, Settings};

const TOKEN_BYTES_MAX: usize = 8 << 10;
const REFRESH_EVERY: Duration = Duration::from_mins(5);
/// However many strangers call with unknown keys, the issuer is asked no more often.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// A key that was missing so lately is unknown. Otherwise it may just be new.
const RECENT: Duration = Duration::from_secs(2);
/// Keys outlast an outage of the issuer, but one that it withdrew meanwhile must not work for ever.
const KEYS_AGE_MAX: Duration = Duration::from_hours(24);

#[derive(Debug, thiserror::Error)]
#[error("cannot get the keys of the issuer {issuer}: {cause}")]
pub struct IssuerError {
    issuer: String,
    cause: String,
}

/// What a valid token proves.
pub struct Workload {
    claims: Value,
    /// `NAMESPACE/NAME`, if the issuer is that of `[service_accounts]`.
    service_account: Option<String>,
    pub site: Option<String>,
    pub expires: WallTime,
}

impl Workload {
    pub fn subject(&self) -> &str {
        self.service_account.as_deref().or(self.claims.get("sub").and_then(Value::as_str)).unwrap_or_default()
    }

    pub fn agent<'p>(&self, policy: &'p Policy) -> Reply<&'p str> {
        let mut agents = policy.agents_with_claims(&self.claims);
        agents.extend(self.service_account.as_ref().and_then(|account| policy.agent_of_service_account(account)));
        let subject = Shown::line(self.subject());
        Err(refuse(match Vec::from_iter(agents).as_slice() {
            [agent] => return Ok(agent),
            [] if self.service_account.is_some() => {
                format!("no agent in the policy has \"{subject}\" among its `service_accounts`")
            }
            [] => format!("no agent in the policy has `claims` that fit this token of \"{subject}\""),
            _ => format!("several agents in the policy have `claims` that fit this token of \"{subject}\""),
        }))
    }
}

pub struct Issuer {
    settings: IssuerSettings,
    url: IssuerUrl,
    is_kubernetes: bool,
    http: Http,
    fetched: Mutex<Option<(Arc<CoreJsonWebKeySet>, Instant)>>,
    wanted: Notify,
}

/// Every JWT starts with `{"` in base64.
pub fn is_jwt(token: &str) -> bool {
    token.starts_with("eyJ")
}

pub fn verify(issuers: &[Arc<Issuer>], token: &str, now: WallTime) -> Reply<Workload> {
    if issuers.is_empty() {
        return Err(refuse("this broker has no [service_accounts] or [[issuer]] in its settings"));
    }
    if token.len() > TOKEN_BYTES_MAX {
        return Err(refuse("this token is over the limit of 8 KiB"));
    }
    let token: IdToken = token.parse().map_err(|_| refuse("this token is malformed, or lacks iss, sub, iat or exp"))?;
    let mut flaw = Flaw::Issuer;
    for issuer in issuers {
        match issuer.verify(&token, now) {
            Ok(workload) => return Ok(workload),
            Err(Flaw::Issuer) => {}
            // One issuer may be listed with several audiences.
            Err(Flaw::Audience) => flaw = Flaw::Audience,
            Err(Flaw::UnknownKey) if issuer.fetched().is_none_or(|(_, at)| at.elapsed() >= RECENT) => {
                issuer.wanted.notify_one();
                let message = "the broker is fetching the keys of this token's issuer; if that lasts, its log says why";
                return Err(ApiError::new(Reason::Unavailable, message));
            }
            Err(flaw) => return Err(refuse(format!("this token {flaw}"))),
        }
    }
    Err(refuse(format!("this token {flaw}")))
}

fn refuse(message: impl ToString) -> ApiError {
    ApiError::new(Reason::Unauthenticated, message.to_string())
}

impl Issuer {
    /// A file that cannot be used is an error. An issuer that is down is not: other tokens work without it.
    pub async fn all(settings: &Settings) -> Result<Vec<Arc<Self>>, IssuerError> {
        let kubernetes = settings.service_accounts.iter().map(|settings| (settings, true));
        let mut all = Vec::new();
        for (settings, is_kubernetes) in kubernetes.chain(settings.issuers.iter().map(|settings| (settings, false))) {
            all.push(Arc::new(Self::new(settings, is_kubernetes).await.map_err(|failure| blame(settings, &failure))?));
        }
        Ok(all)
    }

    async fn new(settings: &IssuerSettings, is_kubernetes: bool) -> Result<Self, Failure> {
        let issuer = Self {
            url: IssuerUrl::new(settings.issuer.clone())?,
            http: Http::new(settings.ca_file.as_deref(), settings.bearer_file.as_deref())?,
            settings: settings.clone(),
            is_kubernetes,
            fetched: Mutex::default(),
            wanted: Notify::new(),
        };
        if settings.jwks_file.is_some() {
            issuer.refresh().await?;
        }
        Ok(issuer)
    }

    pub async fn keep_fresh(self: Arc<Self>) {
        let mut complaint = String::new();
        loop {
            let failure = self.refresh().await.err().map(|failure| blame(&self.settings, &failure).to_string());
            if let Some(failure) = failure.as_ref().filter(|failure| **failure != complaint) {
                tracing::warn!("{failure}");
            }
            complaint = failure.unwrap_or_default();
            tokio::time::sleep(REFRESH_PAUSE).await;
            let _wanted_or_due = tokio::time::timeout(REFRESH_EVERY, self.wanted.notified()).await;
        }
    }

    fn fetched(&self) -> Option<(Arc<CoreJsonWebKeySet>, Instant)> {
        let fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner).clone();
        fetched.filter(|(_, at)| at.elapsed() < KEYS_AGE_MAX)
    }

    fn verify(&self, token: &IdToken, now: WallTime) -> Result<Workload, Flaw> {
        let keys = self.fetched().map(|(keys, _)| keys).unwrap_or_default();
        let expected = Expected { issuer: &self.url, audience: &self.settings.audience, keys: &keys, nonce: None, now };
        let (claims, expires) = expected.verify(token)?;
        let subject = claims.get("sub").and_then(Value::as_str).filter(|_| self.is_kubernetes);
        let account = subject.and_then(|subject| subject.strip_prefix("system:serviceaccount:")?.split_once(':'));
        let service_account = account.map(|(namespace, name)| format!("{namespace}/{name}"));
        Ok(Workload { claims, service_account, site: self.settings.site.clone(), expires })
    }

    async fn refresh(&self) -> Result<(), Failure> {
        let keys = match (&self.settings.jwks_file, &self.settings.jwks_url) {
            (Some(file), _) => read_secret(file)?.expose_secret().into(),
            (_, Some(url)) => self.download(url).await?,
            // These issuers sign nobody in, so their documents lack much of what a provider's must have.
            _ => {
                let url = self.url.join(".well-known/openid-configuration")?;
                let document: Value = serde_json::from_slice(&self.download(url.as_str()).await?)?;
                self.download(document.get("jwks_uri").and_then(Value::as_str).ok_or("it names no `jwks_uri`")?).await?
            }
        };
        let keys: CoreJsonWebKeySet = serde_json::from_slice(&keys).map_err(|error| format!("not a JWKS: {error}"))?;
        if keys.keys().is_empty() {
            return Err("its JWKS has no usable key".into());
        }
        *self.fetched.lock().unwrap_or_else(PoisonError::into_inner) = Some((Arc::new(keys), Instant::now()));
        Ok(())
    }

    async fn download(&self, url: &str) -> Result<Vec<u8>, Failure> {
        let reply = self.http.send(axum::http::Request::get(url).body(Vec::new())?).await?;
        if reply.status().is_success() {
            Ok(reply.into_body())
        } else {
            Err(format!("{url} answered {}", reply.status()).into())
        }
    }
}

fn blame(settings: &IssuerSettings, failure: &Failure) -> IssuerError {
    let file = settings.jwks_file.as_ref().map(|file| format!(" from {}", file.display())).unwrap_or_default();
    let cause = if failure.is::<reqwest::Error>() { root_cause(&**failure) } else { failure.to_string() };
    IssuerError { issuer: format!("{}{file}", settings.issuer), cause }
}
