//! Kubernetes' projected ServiceAccount tokens. The cluster's signature says which account is calling,
//! and policy says which agent that is.

mod jwt;
mod source;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub use self::jwt::is_jwt;
use self::jwt::{Jwt, KeySet};
use self::source::Source;
pub use self::source::SourceError;
use crate::ledger::WallTime;
use crate::settings::ServiceAccountSettings;

const REFRESH_EVERY: Duration = Duration::from_mins(5);
/// However many strangers call with unknown keys, the issuer is asked no more often.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// A key that was missing so lately is unknown. Otherwise it may just be new.
const RECENT: Duration = Duration::from_secs(2);
/// Keys outlast an outage of the issuer, but one that it withdrew meanwhile must not work for ever.
const KEYS_AGE_MAX: Duration = Duration::from_hours(24);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this ServiceAccount token {0}")]
    Invalid(&'static str),
    #[error("the broker is fetching the keys of this token's issuer; if that lasts, its log says why")]
    KeysAwaited,
}

/// What a valid token proves.
pub struct Account {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub expires: WallTime,
}

pub struct ServiceAccounts {
    pub settings: ServiceAccountSettings,
    source: Source,
    fetched: Mutex<Option<(Arc<KeySet>, Instant)>>,
    wanted: Notify,
}

impl ServiceAccounts {
    /// A file that cannot be used is an error. An issuer that is down is not: other tokens work without it.
    pub async fn new(settings: &ServiceAccountSettings) -> Result<Arc<Self>, SourceError> {
        let source = Source::new(settings)?;
        let accounts = Self { settings: settings.clone(), source, fetched: Mutex::default(), wanted: Notify::new() };
        if settings.jwks_file.is_some() {
            accounts.refresh().await?;
        }
        Ok(Arc::new(accounts))
    }

    pub async fn keep_fresh(self: Arc<Self>) {
        let mut complaint = String::new();
        loop {
            let failure = self.refresh().await.err().map(|error| error.to_string()).unwrap_or_default();
            if !failure.is_empty() && failure != complaint {
                tracing::warn!("{failure}");
            }
            complaint = failure;
            tokio::time::sleep(REFRESH_PAUSE).await;
            let _wanted_or_due = tokio::time::timeout(REFRESH_EVERY, self.wanted.notified()).await;
        }
    }

    pub fn verify(&self, token: &str, now: WallTime) -> Result<Account, Refusal> {
        let jwt = Jwt::parse(token)?;
        // First, so that a token that could never pass sets off no fetch.
        let account = jwt.account(&self.settings.issuer, &self.settings.audience, now)?;
        let fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let fetched = fetched.filter(|(_, at)| at.elapsed() < KEYS_AGE_MAX);
        match fetched.as_ref().map(|(keys, at)| (keys.signed(&jwt), at)) {
            Some((Some(true), _)) => Ok(account),
            Some((Some(false), _)) => Err(Refusal::Invalid("has a wrong signature")),
            Some((None, at)) if at.elapsed() < RECENT => Err(Refusal::Invalid("is signed with an unknown key")),
            _ => {
                self.wanted.notify_one();
                Err(Refusal::KeysAwaited)
            }
        }
    }

    async fn refresh(&self) -> Result<(), SourceError> {
        let keys = Arc::new(self.source.fetch().await?);
        *self.fetched.lock().unwrap_or_else(PoisonError::into_inner) = Some((keys, Instant::now()));
        Ok(())
    }
}
