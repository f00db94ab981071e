//! `[[token]]` in the settings: tokens that are known by their hash alone, so that the file can be shared.

use countersign_proto::v1::Role;
use countersign_proto::{Word, is_label};
use serde::Deserialize;

use crate::keys::{Sha256, token_hash};
use crate::ledger::{CreateToken, DeclareToken, TokenSource};

#[derive(Clone, Deserialize)]
#[serde(try_from = "Written")]
pub struct DeclaredToken(pub DeclareToken);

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
        if !role.may_be_named(&name) {
            return Err("a token's `name` must match [a-z0-9_-]+, or be a person's e-mail address in lower case");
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
