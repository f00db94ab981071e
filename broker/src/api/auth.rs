//! Who is calling, and whether their role may.

use axum::http::{HeaderMap, header};
use countersign_proto::Word;
use countersign_proto::v1::{Reason, Role, TokenState};

use super::{Api, ApiError, Reply, sign_in};
use crate::keys::Sha256;
use crate::ledger::{Caller, Forbidden, Identity, Origin, SlotName, Token, tables};
use crate::log::View;
use crate::service_accounts::is_jwt;

pub fn new_secret() -> String {
    format!("cst_{}", hex::encode(rand::random::<[u8; 32]>()))
}

/// A secret is random, so a slow hash would add nothing.
pub fn token_hash(secret: &str) -> Sha256 {
    Sha256::of(&[secret.as_bytes()])
}

/// An authenticated call.
#[derive(Clone)]
pub struct Call {
    pub caller: Caller,
    /// The site that the token is bound to.
    pub site: Option<String>,
    /// The slot whose run this credential belongs to.
    pub run: Option<SlotName>,
    pub traceparent: String,
    /// The browser's code or sign-in that stands for the token.
    pub sign_in: Option<Sha256>,
}

impl Call {
    /// An agent sees what is its own, and a job's run only what is that job's.
    pub fn sees(&self, agent: &str, session: &str) -> bool {
        self.caller.sees(agent) && self.run.as_ref().is_none_or(|run| run.job == session)
    }

    pub fn origin(&self) -> Origin {
        Origin { caller: Some(self.caller.clone()), judged_under: None, traceparent: self.traceparent.clone() }
    }
}

impl Api {
    pub(super) fn authenticate(&self, headers: &HeaderMap, rpc: &str) -> Reply<Call> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let secret = text(header::AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| ApiError::new(Reason::Unauthenticated, "this call needs `authorization: Bearer TOKEN`"))?;
        let traceparent = text("traceparent").filter(|value| is_traceparent(value)).unwrap_or_default().to_owned();
        if is_jwt(secret.1.trim()) {
            let (caller, site) = self.service_account(&*self.log.view()?, secret.1.trim())?;
            return Ok(Call { caller, site, run: None, traceparent, sign_in: None });
        }
        let (view, hash) = (self.log.view()?, token_hash(secret.1.trim()));
        let (Token { hash, name, role, site, run, .. }, sign_in) = match working_token(&view, hash) {
            Ok(token) => (token, None),
            Err(error) => {
                (working_token(&view, sign_in::presented(&view, hash, rpc)?.ok_or(error)?.token)?, Some(hash))
            }
        };
        Ok(Call { caller: Caller { token: hash, name, role, vouched: None }, site, run, traceparent, sign_in })
    }

    pub(super) async fn authorize(&self, call: &Call, rpc: &str, roles: &[Role]) -> Reply<()> {
        if roles.contains(&call.caller.role) {
            return Ok(());
        }
        let message = format!("a token with the role `{}` may not call {rpc}", call.caller.role.word());
        Err(self.forbid(call, rpc, None, ApiError::new(Reason::WrongRole, message)).await)
    }

    /// Puts a refused call on record, and hands back its error.
    pub(super) async fn forbid(&self, call: &Call, rpc: &str, identity: Option<Identity>, error: ApiError) -> ApiError {
        self.commit(call, Forbidden { call: rpc.into(), identity }).await.err().unwrap_or(error)
    }
}

pub(super) fn working_token(view: &View, hash: Sha256) -> Reply<Token> {
    let token = tables::TOKENS.get(&view.tables, hash.0)?;
    match token.map(|token| (token.state_at(view.now()), token)) {
        Some((TokenState::Active, token)) => Ok(token),
        Some((TokenState::Suspended, _)) => Err(ApiError::new(Reason::Suspended, "this token is suspended")),
        Some((state, _)) => Err(ApiError::new(Reason::Unauthenticated, format!("this token is {}", state.word()))),
        None => Err(ApiError::new(Reason::Unauthenticated, "this broker does not know this token")),
    }
}

/// It is copied into events and headers, so it must not be a way to carry text.
fn is_traceparent(value: &str) -> bool {
    value.split('-').map(str::len).eq([2, 32, 16, 2])
        && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
