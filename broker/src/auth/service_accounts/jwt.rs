//! As much of JWT and JWKS as Kubernetes uses: RS256 and ES256, with keys named by id.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{ECDSA_P256_SHA256_FIXED, RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Account, Refusal};
use crate::ledger::{Millis, WallTime};

const TOKEN_BYTES_MAX: usize = 8 << 10;
/// How far the issuer's clock may be ahead of ours.
const CLOCK_LEAD: Millis = Millis(60_000);

/// Every JWT starts with `{"` in base64.
pub fn is_jwt(token: &str) -> bool {
    token.starts_with("eyJ")
}

/// Nothing in it is to be believed until a [`KeySet`] has found it signed.
pub struct Jwt<'a> {
    header: Header,
    claims: Claims,
    signed: &'a str,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    #[serde(default)]
    kid: String,
    crit: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Claims {
    iss: String,
    sub: String,
    aud: Option<Audience>,
    exp: Option<u64>,
    nbf: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Many(Vec<String>),
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Result<Self, Refusal> {
        if token.len() > TOKEN_BYTES_MAX {
            return Err(Refusal::Invalid("is over the limit of 8 KiB"));
        }
        let jwt = Self::split(token).ok_or(Refusal::Invalid("is malformed"))?;
        match (jwt.header.alg.as_str(), jwt.header.crit) {
            ("RS256" | "ES256", None) => Ok(jwt),
            _ => Err(Refusal::Invalid("must be signed with plain RS256 or ES256")),
        }
    }

    fn split(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        Some(Self { header: json(header)?, claims: json(claims)?, signed, signature: bytes(signature)? })
    }

    /// Whom it claims to be for, if it is meant for us and for now.
    pub fn account(&self, issuer: &str, audience: &str, now: WallTime) -> Result<Account, Refusal> {
        let Claims { iss, sub, aud, exp, nbf } = &self.claims;
        let time = |seconds: u64| WallTime(seconds.saturating_mul(1000));
        let is_for_us = match aud {
            Some(Audience::One(one)) => one == audience,
            Some(Audience::Many(many)) => many.iter().any(|one| one == audience),
            None => false,
        };
        let account = sub.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
        let flaw = match (exp.map(time), account) {
            _ if iss != issuer => "is from another issuer",
            _ if !is_for_us => "is for another audience",
            (None, _) => "has no expiry; use a projected one",
            (Some(expires), _) if expires <= now => "has expired",
            _ if time(*nbf) > now + CLOCK_LEAD => "is not valid yet",
            (_, None) => "names no ServiceAccount",
            (Some(expires), Some((namespace, name))) => {
                return Ok(Account { name: format!("{namespace}/{name}"), expires });
            }
        };
        Err(Refusal::Invalid(flaw))
    }
}

pub struct KeySet(Vec<(String, Key)>);

enum Key {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    P256(UnparsedPublicKey<Vec<u8>>),
}

#[derive(Deserialize)]
struct Jwks {
    keys: Vec<Jwk>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    kid: String,
    kty: String,
    r#use: Option<String>,
    alg: Option<String>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl KeySet {
    /// Keys of other kinds are passed over, so the set may be empty.
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        let Jwks { keys } = serde_json::from_str(text)?;
        Ok(Self(keys.into_iter().filter_map(|jwk| jwk.key().map(|key| (jwk.kid, key))).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if no key has the id that the token names. The key decides the algorithm, and the token must agree.
    pub fn signed(&self, jwt: &Jwt<'_>) -> Option<bool> {
        let (_, key) = self.0.iter().find(|(id, _)| *id == jwt.header.kid)?;
        let (message, signature) = (jwt.signed.as_bytes(), &jwt.signature);
        Some(match (key, jwt.header.alg.as_str()) {
            (Key::Rsa(key), "RS256") => key.verify(&RSA_PKCS1_2048_8192_SHA256, message, signature).is_ok(),
            (Key::P256(key), "ES256") => key.verify(message, signature).is_ok(),
            _ => false,
        })
    }
}

impl Jwk {
    fn key(&self) -> Option<Key> {
        match (self.r#use.as_deref().unwrap_or("sig"), self.kty.as_str(), self.alg.as_deref()) {
            ("sig", "RSA", None | Some("RS256")) => {
                Some(Key::Rsa(RsaPublicKeyComponents { n: bytes(&self.n)?, e: bytes(&self.e)? }))
            }
            ("sig", "EC", None | Some("ES256")) if self.crv == "P-256" => {
                let uncompressed_point = [vec![4], bytes(&self.x)?, bytes(&self.y)?].concat();
                Some(Key::P256(UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, uncompressed_point)))
            }
            _ => None,
        }
    }
}

fn bytes(part: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(part).ok()
}

fn json<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&bytes(part)?).ok()
}
