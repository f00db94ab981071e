//! Puts on record the tokens that a broker finds at its start, in its home and in its settings.

use countersign_proto::Word;
use countersign_proto::v1::TokenState;

use crate::ledger::{DeclareToken, Origin, Token, TokenSource};
use crate::log::{Log, LogError};
use crate::settings::DeclaredToken;

/// A token that is not listed is left alone: during a rollout, brokers start with different lists.
/// Answers the name of one that is on record as something else, once all revocations are logged.
pub async fn register(tokens: &[DeclaredToken], log: &Log) -> Result<Option<String>, LogError> {
    let mut mismatch = None;
    for DeclaredToken(declared) in tokens {
        let (known, wanted) = (declare(declared, log).await?, &declared.token);
        // It would otherwise keep a power that the file seems to have taken away.
        if matches!(known.state(&log.view()?.clock()), TokenState::Active | TokenState::Suspended)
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
    let state = known.state(&log.view()?.clock());
    if state != TokenState::Active && declared.source != TokenSource::Revocation {
        tracing::warn!(name = known.name, id = known.id(), "a token in the home or the settings is {}", state.word());
    }
    Ok(known)
}
