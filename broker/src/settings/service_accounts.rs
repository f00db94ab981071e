use std::path::PathBuf;

use countersign_proto::is_label;
use serde::Deserialize;

/// `[service_accounts]`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceAccountSettings {
    pub issuer: String,
    pub audience: String,
    pub site: Option<String>,
    pub jwks_file: Option<PathBuf>,
    pub jwks_url: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub bearer_file: Option<PathBuf>,
}

impl ServiceAccountSettings {
    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.jwks_file, &mut self.ca_file, &mut self.bearer_file].into_iter().flatten()
    }

    pub(super) fn mistake(&self) -> Option<&'static str> {
        let is_https = |url: &String| reqwest::Url::parse(url).is_ok_and(|url| url.scheme() == "https");
        [
            (!self.issuer.is_empty() && !self.audience.is_empty(), "`service_accounts` needs an issuer and an audience"),
            (
                self.audience != self.issuer,
                "`service_accounts.audience` must not be the issuer, which every pod's own token is for; use \"countersign\"",
            ),
            (self.jwks_file.is_some() != self.jwks_url.is_some(), "`service_accounts` needs one of jwks_file and jwks_url"),
            (self.jwks_url.as_ref().is_none_or(is_https), "`service_accounts.jwks_url` must be an https URL"),
            (self.site.as_deref().is_none_or(is_label), "`service_accounts.site` is one line of 1 to 256 bytes"),
        ]
        .into_iter()
        .find_map(|(holds, mistake)| (!holds).then_some(mistake))
    }
}
