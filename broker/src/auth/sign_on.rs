//! Single sign-on: from what the provider says of a person to a browser's sign-in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use countersign_connect::SecretFileError;
use countersign_policy::Policy;
use countersign_proto::v1::Role;
use countersign_proto::{is_label, is_person};
use serde_json::Value;

pub use super::provider::SignOnError;
use super::provider::{Attempt, Provider};
use crate::keys::{Sha256, new_secret, token_hash};
use crate::ledger::{ForgetMember, Origin, SignOn, tables};
use crate::log::{Log, LogError, View};
use crate::settings::{OidcSettings, Settings};

const GROUPS_MAX: usize = 1000;

#[derive(Clone)]
pub struct SingleSignOn {
    provider: Arc<Provider>,
    log: Log,
    public_url: String,
}

impl From<LogError> for SignOnError {
    fn from(error: LogError) -> Self {
        Self::Broker(error.to_string())
    }
}

impl SingleSignOn {
    pub(crate) fn provider(settings: &Settings) -> Result<Option<Provider>, SecretFileError> {
        settings.oidc.as_ref().map(|oidc| Provider::new(oidc, &settings.public_url)).transpose()
    }

    pub(crate) fn new(provider: Provider, log: Log, settings: &Settings) -> Self {
        Self { provider: provider.into(), log, public_url: settings.public_url.trim_end_matches('/').into() }
    }

    /// Where the provider sends browsers back to, so also where they must begin.
    pub fn public_url(&self) -> &str {
        &self.public_url
    }

    /// Answers the provider's page for a browser that keeps the random `secret` until it comes back with `state`.
    pub async fn begin(&self, secret: &str, state: &str) -> Result<String, SignOnError> {
        self.provider.authorization_url(&Attempt(secret), state).await.inspect_err(report)
    }

    /// Answers the secret of the new sign-in, and how long it lasts.
    pub async fn finish(&self, secret: &str, code: &str) -> Result<(String, Duration), SignOnError> {
        let signing_on = async {
            let claims = self.provider.claims(&Attempt(secret), code, self.log.view()?.clock().wall()).await?;
            self.admit(&claims).await
        };
        signing_on.await.inspect_err(report)
    }

    async fn admit(&self, claims: &Value) -> Result<(String, Duration), SignOnError> {
        let settings = &self.provider.settings;
        let subject = claims.get("sub").and_then(Value::as_str).unwrap_or_default().to_owned();
        self.log.catch_up().await?;
        let view = self.log.view()?;
        let policy = view.policy()?;
        let (email, groups, role) = match entitlement(claims, settings, policy, &token_holders(&view)?) {
            Ok(entitled) => entitled,
            Err(refusal) => {
                // Many providers leave the claim out for someone who has left their last group.
                let members =
                    tables::MEMBERS.all(&view.tables, ()).map_err(|error| SignOnError::Broker(error.to_string()))?;
                for member in members.into_iter().filter(|member| member.subject == subject) {
                    self.log.append(Origin::default(), ForgetMember { email: member.email }).await?;
                }
                return Err(refusal);
            }
        };
        let secret = new_secret();
        let sign_on = SignOn {
            name: policy.name_of(&email).into(),
            email,
            subject,
            groups,
            role,
            lifetime: settings.lifetime.into(),
            token: Sha256(rand::random()),
            sign_in: token_hash(&secret),
        };
        self.log.append(Origin::default(), sign_on).await?;
        Ok((secret, settings.lifetime))
    }
}

fn token_holders(view: &View) -> Result<BTreeSet<String>, SignOnError> {
    let tokens = tables::TOKENS.all(&view.tables, ()).map_err(|error| SignOnError::Broker(error.to_string()))?;
    Ok(tokens.into_iter().filter(|token| token.role.is_human()).map(|token| token.name).collect())
}

/// A person's address, the groups that count in policy, and their role.
fn entitlement(
    claims: &Value,
    settings: &OidcSettings,
    policy: &Policy,
    token_holders: &BTreeSet<String>,
) -> Result<(String, Vec<String>, Role), SignOnError> {
    let (email, mut groups) = (verified_email(claims, settings)?, groups(claims, settings)?);
    let is_in = |names: &[String]| names.iter().any(|name| groups.contains(&name.to_ascii_lowercase()));
    let (is_admin, is_auditor) = (is_in(&settings.admin_groups), is_in(&settings.auditor_groups));
    // Where policy has such a name, it means that person.
    groups.retain(|group| !token_holders.contains(group));
    match (is_admin, is_auditor) {
        (true, _) => Ok((email, groups, Role::Admin)),
        // With groups, an auditor could vote in chat.
        (_, true) => Ok((email, Vec::new(), Role::Auditor)),
        _ if policy.mentions(&email, &groups) => Ok((email, groups, Role::Person)),
        // Everyone may have an account with the provider.
        _ => Err(SignOnError::Refused(format!("policy names neither {email} nor any of their groups"))),
    }
}

fn report(error: &SignOnError) {
    tracing::warn!("a sign-on failed: {error}");
}

fn verified_email(claims: &Value, settings: &OidcSettings) -> Result<String, SignOnError> {
    let refuse = |message: &str| Err(SignOnError::Refused(message.into()));
    let is_verified = claims.get(&settings.email_verified_claim).is_some_and(|mark| mark == true || mark == "true");
    match claims.get("email").and_then(Value::as_str).map(str::to_ascii_lowercase) {
        None => refuse("the provider gave no e-mail address"),
        Some(_) if !is_verified => refuse("the provider has not verified your e-mail address"),
        Some(email) if email.contains('@') && is_person(&email) => Ok(email),
        Some(_) => refuse("your e-mail address may hold only ASCII letters, digits and _ - . + '"),
    }
}

fn groups(claims: &Value, OidcSettings { groups_claim, .. }: &OidcSettings) -> Result<Vec<String>, SignOnError> {
    let listed = match claims.get(groups_claim) {
        _ if groups_claim.is_empty() => &[][..],
        Some(Value::Array(groups)) if groups.len() <= GROUPS_MAX => groups,
        Some(Value::Array(_)) => return Err(SignOnError::Refused(format!("you are in over {GROUPS_MAX} groups"))),
        Some(group @ Value::String(_)) => std::slice::from_ref(group),
        _ => {
            let message = format!("the provider sent no `{groups_claim}` claim, so your groups are not known");
            return Err(SignOnError::Refused(message));
        }
    };
    let names = listed.iter().filter_map(Value::as_str).filter(|name| is_label(name)).map(str::to_ascii_lowercase);
    Ok(Vec::from_iter(BTreeSet::from_iter(names)))
}
