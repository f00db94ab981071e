//! `[[token]]` in the settings: tokens that are known by their hash alone, so that the file can be shared.

use countersign_proto::v1::{Role, TokenState};
use countersign_proto::{Word, is_name};
use serde::Deserialize;

use crate::api::{is_label, token_hash};
use crate::keys::Sha256;
use crate::ledger::{CreateToken, DeclareToken, Origin, Token, TokenSource};
use crate::log::{Log, LogError};

#[derive(Clone, Deserialize)]
#[serde(try_from = "Written")]
pub struct DeclaredToken(DeclareToken);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    role: String,
    sha256: String,
    site: Option<String>,
    #[serde(default)]
    revoked: bool,
}

impl TryFrom<Written> for DeclaredToken {
    type Error = &'static str;

    fn try_from(Written { name, role, sha256, site, revoked }: Written) -> Result<Self, Self::Error> {
        let role =
            Role::from_word(&role).ok_or("a token's `role` is agent, cron, person, gateway, auditor or admin")?;
        let hash = hex::FromHex::from_hex(sha256).map(Sha256);
        let hash = hash.map_err(|_| "a token's `sha256` is 64 hexadecimal digits: printf %s \"$TOKEN\" | sha256sum")?;
        if !is_name(&name) {
            return Err("a token's `name` must match [a-z0-9_-]+");
        }
        if hash == token_hash("") || hash == token_hash("\n") {
            return Err("this `sha256` is that of empty text; was the token's variable set?");
        }
        if site.as_deref().is_some_and(|site| !is_label(site)) {
            return Err("a token's `site` is one line of 1 to 256 bytes");
        }
        let source = if revoked { TokenSource::Revocation } else { TokenSource::Settings };
        Ok(Self(DeclareToken { token: CreateToken { hash, name, role, site, lifetime: None }, source }))
    }
}

pub fn are_distinct(tokens: &[DeclaredToken]) -> bool {
    let mut seen = std::collections::BTreeSet::new();
    tokens.iter().all(|declared| seen.insert(declared.0.token.hash.0))
}

/// A token that is not listed is left alone: during a rollout, brokers start with different lists.
/// Answers the name of one that is on record as something else, once all revocations are logged.
pub async fn register(tokens: &[DeclaredToken], log: &Log) -> Result<Option<String>, LogError> {
    let mut mismatch = None;
    for DeclaredToken(declared) in tokens {
        let (known, wanted) = (declare(declared, log).await?, &declared.token);
        // It would otherwise keep a power that the file seems to have taken away.
        if matches!(known.state_at(log.view()?.now()), TokenState::Active | TokenState::Suspended)
            && (&known.name, known.role, &known.site) != (&wanted.name, wanted.role, &wanted.site)
        {
            mismatch = Some(wanted.name.clone());
        }
    }
    Ok(mismatch)
}

/// Warns if the token should work and does not.
pub async fn declare(declared: &DeclareToken, log: &Log) -> Result<Token, LogError> {
    let known = log.append(Origin::default(), declared.clone()).await?.answer;
    let state = known.state_at(log.view()?.now());
    if state != TokenState::Active && declared.source != TokenSource::Revocation {
        tracing::warn!(name = known.name, id = known.id(), "a token in the home or the settings is {}", state.word());
    }
    Ok(known)
}
