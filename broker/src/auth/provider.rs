//! The broker as a client of an OpenID Connect provider: the authorization code flow, with PKCE.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use countersign_connect::{SecretFileError, read_secret};
use countersign_policy::Shown;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreProviderMetadata,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope,
    SubjectIdentifier, TokenResponse, UserInfoClaims,
};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::Mutex;

use super::http::{Http, root_cause};
use super::id_token::{Expected, IdToken, OtherClaims};
use crate::keys::Sha256;
use crate::ledger::WallTime;
use crate::settings::OidcSettings;

/// Anyone can start a sign-on, so the provider is asked for its metadata and keys no more often.
const DISCOVERY_PAUSE: Duration = Duration::from_secs(1);

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// Why there is no session. It is for the person who tried.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SignOnError {
    #[error("the sign-on provider cannot be used just now: {0}")]
    Provider(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Broker(String),
}

pub struct Provider {
    pub settings: OidcSettings,
    redirect_url: String,
    http: Http,
    discovered: Mutex<Option<(Result<CoreProviderMetadata, SignOnError>, Instant)>>,
}

/// The secret behind one sign-on, which only its browser keeps. So any broker of a cluster can finish it.
pub struct Attempt<'a>(pub &'a str);

impl Attempt<'_> {
    fn derive(&self, purpose: &str) -> String {
        hex::encode(Sha256::of(&[purpose.as_bytes(), self.0.as_bytes()]).0)
    }

    fn nonce(&self) -> String {
        self.derive("nonce")
    }

    fn verifier(&self) -> PkceCodeVerifier {
        PkceCodeVerifier::new(self.derive("verifier"))
    }
}

impl Provider {
    pub fn new(settings: &OidcSettings, public_url: &str) -> Result<Self, SecretFileError> {
        client_secret(settings.client_secret_file.as_ref())?;
        Ok(Self {
            settings: settings.clone(),
            redirect_url: format!("{}/signon/callback", public_url.trim_end_matches('/')),
            http: Http::new(settings.ca_file.as_deref(), None)?,
            discovered: Mutex::default(),
        })
    }

    /// Where to send the browser. The provider hands `state` back.
    pub async fn authorization_url(&self, attempt: &Attempt<'_>, state: &str) -> Result<String, SignOnError> {
        let metadata = self.discover().await?;
        // Some providers send groups only for a scope of that name, and others refuse a scope that they do not know.
        let for_groups =
            metadata.scopes_supported().into_iter().flatten().filter(|it| ***it == self.settings.groups_claim);
        let scopes = ["email"].into_iter().chain(self.settings.scopes.iter().map(String::as_str));
        let scopes = Vec::from_iter(scopes.map(|scope| Scope::new(scope.into())).chain(for_groups.cloned()));
        let (state, nonce, client) =
            (CsrfToken::new(state.into()), Nonce::new(attempt.nonce()), self.client(&metadata)?);
        let (url, ..) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(scopes)
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&attempt.verifier()))
            .url();
        Ok(url.into())
    }

    /// Spends the code that the browser brought back, and answers the person's claims.
    pub async fn claims(&self, attempt: &Attempt<'_>, code: &str, now: WallTime) -> Result<Value, SignOnError> {
        let metadata = self.discover().await?;
        let client = self.client(&metadata)?;
        let exchange = client.exchange_code(AuthorizationCode::new(code.into())).map_err(unusable)?;
        let reply = exchange.set_pkce_verifier(attempt.verifier()).request_async(&self.http).await;
        let reply = reply.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) if refusal.error().as_ref() == "invalid_grant" => {
                SignOnError::Refused("the provider's code has expired, or has been used".into())
            }
            RequestTokenError::ServerResponse(refusal) => {
                SignOnError::Provider(Shown::line(&refusal.to_string()).into())
            }
            error => unusable(error),
        })?;
        let token = reply.id_token().and_then(|token| token.to_string().parse::<IdToken>().ok());
        let token = token.ok_or_else(|| SignOnError::Provider("it sent no ID token".into()))?;
        let (issuer, keys, nonce) = (metadata.issuer(), metadata.jwks(), attempt.nonce());
        let expected = Expected { issuer, audience: &self.settings.client_id, keys, nonce: Some(&nonce), now };
        let (mut claims, _) =
            expected.verify(&token).map_err(|flaw| SignOnError::Refused(format!("the provider's ID token {flaw}")))?;

        // Many providers keep the token small, and give the rest on request.
        let OidcSettings { groups_claim, email_verified_claim, .. } = &self.settings;
        let wanted = ["email", email_verified_claim, groups_claim];
        let subject = SubjectIdentifier::new(claims.get("sub").and_then(Value::as_str).unwrap_or_default().into());
        if wanted.iter().any(|name| !name.is_empty() && claims.get(name).is_none())
            && let Ok(request) = client.user_info(reply.access_token().clone(), Some(subject))
        {
            let more: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                request.request_async(&self.http).await.map_err(unusable)?;
            add_missing(&mut claims, serde_json::to_value(more).map_err(unusable)?, email_verified_claim);
        }
        Ok(claims)
    }

    async fn discover(&self) -> Result<CoreProviderMetadata, SignOnError> {
        let mut discovered = self.discovered.lock().await;
        if let Some((last, _)) = discovered.as_ref().filter(|(_, at)| at.elapsed() < DISCOVERY_PAUSE) {
            return last.clone();
        }
        let issuer = IssuerUrl::new(self.settings.issuer.clone()).map_err(unusable)?;
        let metadata = CoreProviderMetadata::discover_async(issuer, &self.http).await.map_err(unusable);
        discovered.insert((metadata, Instant::now())).0.clone()
    }

    fn client(&self, metadata: &CoreProviderMetadata) -> Result<Client, SignOnError> {
        let secret = client_secret(self.settings.client_secret_file.as_ref()).map_err(unusable)?;
        let takes_basic = metadata
            .token_endpoint_auth_methods_supported()
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(
            metadata.clone(),
            ClientId::new(self.settings.client_id.clone()),
            secret,
        );
        Ok(client
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(RedirectUrl::new(self.redirect_url.clone()).map_err(unusable)?))
    }
}

fn client_secret(file: Option<&PathBuf>) -> Result<Option<ClientSecret>, SecretFileError> {
    file.map(|file| Ok(ClientSecret::new(read_secret(file)?.expose_secret().into()))).transpose()
}

/// A mark of verification counts only for the address that it came with.
fn add_missing(claims: &mut Value, more: Value, verified_claim: &str) {
    let (Value::Object(claims), Value::Object(mut more)) = (claims, more) else { return };
    match claims.get("email") {
        None => drop(claims.remove(verified_claim)),
        own if own != more.get("email") => drop(more.remove(verified_claim)),
        _ => {}
    }
    for (name, value) in more {
        claims.entry(name).or_insert(value);
    }
}

fn unusable(error: impl std::error::Error) -> SignOnError {
    SignOnError::Provider(Shown::line(&root_cause(&error)).into())
}
