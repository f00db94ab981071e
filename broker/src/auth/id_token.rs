//! Checks a signed token, for people and agents alike.

use openidconnect::core::{
    CoreGenderClaim, CoreIdTokenVerifier, CoreJsonWebKeySet, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm as Algorithm,
};
use openidconnect::{
    AdditionalClaims, ClaimsVerificationError as Failure, ClientId, IssuerUrl, Nonce, SignatureVerificationError,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ledger::{Millis, WallTime};

/// How far the issuer's clock may be ahead of ours.
const CLOCK_LEAD: Millis = Millis(60_000);
/// Only those with a public key.
const ALGORITHMS: [Algorithm; 7] = [
    Algorithm::RsaSsaPkcs1V15Sha256,
    Algorithm::RsaSsaPkcs1V15Sha384,
    Algorithm::RsaSsaPkcs1V15Sha512,
    Algorithm::RsaSsaPssSha256,
    Algorithm::EcdsaP256Sha256,
    Algorithm::EcdsaP384Sha384,
    Algorithm::EdDsa,
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OtherClaims {
    #[serde(flatten)]
    all: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

pub type IdToken = openidconnect::IdToken<OtherClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, Algorithm>;

/// What is wrong with a token. Each reads on from "this token".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("is from another issuer")]
    Issuer,
    #[error("is for another audience")]
    Audience,
    #[error("is signed with an unknown key")]
    UnknownKey,
    #[error("{0}")]
    Other(&'static str),
}

pub struct Expected<'a> {
    pub issuer: &'a IssuerUrl,
    pub audience: &'a str,
    pub keys: &'a CoreJsonWebKeySet,
    /// Set in a person's sign-on.
    pub nonce: Option<&'a str>,
    pub now: WallTime,
}

impl Expected<'_> {
    /// Answers the token's claims, and when it expires.
    pub fn verify(&self, token: &IdToken) -> Result<(Value, WallTime), Flaw> {
        let audience = ClientId::new(self.audience.into());
        let verifier = CoreIdTokenVerifier::new_public_client(audience, self.issuer.clone(), self.keys.clone())
            .set_allowed_algs(ALGORITHMS)
            .set_other_audience_verifier_fn(|_| true)
            .set_time_fn(|| std::time::SystemTime::from(self.now).into());
        let nonce = |found: Option<&Nonce>| match self.nonce {
            Some(nonce) if found.is_none_or(|found| found.secret() != nonce) => Err(String::new()),
            _ => Ok(()),
        };
        let verified = token.claims(&verifier, nonce).map_err(flaw)?;
        // Another client's token may list us among its audiences.
        if self.nonce.is_some() && verified.authorized_party().is_some_and(|party| party.as_str() != self.audience) {
            return Err(Flaw::Audience);
        }
        let claims = serde_json::to_value(verified).map_err(|_| Flaw::Other("is malformed"))?;
        let start = claims.get("nbf").and_then(Value::as_u64).unwrap_or_default();
        if WallTime(start.saturating_mul(1000)) > self.now + CLOCK_LEAD {
            return Err(Flaw::Other("is not valid yet"));
        }
        Ok((claims, WallTime(verified.expiration().timestamp_millis().try_into().unwrap_or_default())))
    }
}

/// The library's own messages quote the token.
fn flaw(failure: Failure) -> Flaw {
    use SignatureVerificationError::{DisallowedAlg, NoMatchingKey, NoSignature};
    match failure {
        Failure::InvalidIssuer(_) => Flaw::Issuer,
        Failure::InvalidAudience(_) => Flaw::Audience,
        Failure::Expired(_) => Flaw::Other("has expired"),
        Failure::InvalidNonce(_) => Flaw::Other("has the wrong nonce"),
        Failure::SignatureVerification(NoMatchingKey) => Flaw::UnknownKey,
        Failure::SignatureVerification(DisallowedAlg(_) | NoSignature) => {
            Flaw::Other("must be signed with a public key, as RS256 or ES256 are")
        }
        Failure::SignatureVerification(_) => Flaw::Other("has a wrong signature"),
        _ => Flaw::Other("is of a kind that is not supported"),
    }
}
