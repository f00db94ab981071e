//! Those whose word the broker takes for who is calling: the sign-on provider, and issuers of agents' tokens.

use std::path::PathBuf;
use std::time::Duration;

use countersign_proto::is_label;
use serde::Deserialize;

/// `[[issuer]]`, and `[service_accounts]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssuerSettings {
    pub issuer: String,
    pub audience: String,
    pub site: Option<String>,
    pub jwks_file: Option<PathBuf>,
    /// With neither this nor the file, the issuer's discovery document says where its keys are.
    pub jwks_url: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub bearer_file: Option<PathBuf>,
}

/// `[oidc]`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    pub client_secret_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub scopes: Vec<String>,
    /// Empty if the provider sends no groups.
    pub groups_claim: String,
    pub email_verified_claim: String,
    #[serde(with = "humantime_serde")]
    pub lifetime: Duration,
    pub admin_groups: Vec<String>,
    pub auditor_groups: Vec<String>,
}

impl Default for OidcSettings {
    fn default() -> Self {
        Self {
            issuer: String::new(),
            client_id: String::new(),
            client_secret_file: None,
            ca_file: None,
            scopes: Vec::new(),
            groups_claim: "groups".into(),
            email_verified_claim: "email_verified".into(),
            lifetime: Duration::from_hours(12),
            admin_groups: Vec::new(),
            auditor_groups: Vec::new(),
        }
    }
}

impl IssuerSettings {
    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.jwks_file, &mut self.ca_file, &mut self.bearer_file].into_iter().flatten()
    }

    pub(super) fn checks(&self) -> [(bool, &'static str); 5] {
        let keys_at = self.jwks_url.as_ref().unwrap_or(&self.issuer);
        [
            (!self.issuer.is_empty() && !self.audience.is_empty(), "a trusted issuer needs an issuer and an audience"),
            (
                self.audience != self.issuer,
                "`audience` must not be the issuer, which every pod's own token is for; use \"countersign\"",
            ),
            (self.jwks_file.is_none() || self.jwks_url.is_none(), "an issuer takes only one of jwks_file and jwks_url"),
            (self.jwks_file.is_some() || is_protected(keys_at), "an issuer's keys must come from an https URL"),
            (self.site.as_deref().is_none_or(is_label), "an issuer's `site` is one line of 1 to 256 bytes"),
        ]
    }
}

impl OidcSettings {
    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.client_secret_file, &mut self.ca_file].into_iter().flatten()
    }

    pub(super) fn checks(&self, public_url: &str) -> [(bool, &'static str); 4] {
        let lifetimes = Duration::from_secs(1)..=Duration::from_hours(30 * 24);
        [
            (is_protected(&self.issuer), "`oidc.issuer` must be an https URL"),
            (!self.client_id.is_empty(), "`oidc` needs a `client_id`"),
            (lifetimes.contains(&self.lifetime), "`oidc.lifetime` must be from a second to 30 days"),
            (!public_url.is_empty(), "`oidc` needs `public_url`, where the provider sends people back to"),
        ]
    }
}

/// Whether nobody on the network can change what comes from `url`.
pub fn is_protected(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| url.scheme() == "https" || is_plain_loopback(&url))
}

pub fn is_plain_loopback(url: &reqwest::Url) -> bool {
    url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"))
}
