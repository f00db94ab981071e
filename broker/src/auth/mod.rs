//! Who is calling: the holder of a stored token, a browser that is signed in, or a ServiceAccount.

pub mod declared;
pub mod service_accounts;

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use countersign_proto::Word;
use countersign_proto::v1::{Reason, Role, TokenState};

use self::service_accounts::{Refusal, ServiceAccounts, is_jwt};
use crate::keys::{Sha256, token_hash};
use crate::ledger::{Caller, Origin, SignIn, SlotName, Token, Vouched, tables};
use crate::log::{Log, View};
use crate::rpc::{ApiError, Reply, Rpc};

/// An authenticated call.
#[derive(Clone)]
pub struct Call {
    pub rpc: &'static Rpc,
    pub caller: Caller,
    /// The site that the token is bound to.
    pub site: Option<String>,
    /// The slot whose run this credential belongs to.
    pub run: Option<SlotName>,
    pub traceparent: String,
    /// The browser's code or sign-in that stands for the token.
    pub sign_in: Option<Sha256>,
    pub need: Need,
}

/// Which room a call's command needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    StoreAndLog,
    /// It replaces a record, so the store does not grow.
    Log,
    /// It may use the room that is kept for people.
    Vital,
}

impl Need {
    fn of(rpc: &Rpc) -> Self {
        if rpc.is_vital { Self::Vital } else { Self::StoreAndLog }
    }
}

impl Call {
    /// An asker that repeats a call which ends nothing must not fill the room that is kept for people.
    pub fn vital_if(&self, ends_something: bool) -> Self {
        let need = if ends_something || !self.caller.is_asker() { self.need } else { Need::StoreAndLog };
        Self { need, ..self.clone() }
    }

    pub fn origin(&self) -> Origin {
        Origin { caller: Some(self.caller.clone()), traceparent: self.traceparent.clone(), ..Origin::default() }
    }

    /// Whether this kind of caller may make this call.
    pub fn authorize(&self) -> Reply<()> {
        let (role, name) = (self.caller.role, self.rpc.name);
        let who = if !self.rpc.roles.contains(&role) {
            format!("a token with the role `{}`", role.word())
        } else if self.run.is_some() && !self.rpc.for_runs {
            "a job's credential".into()
        } else {
            return Ok(());
        };
        Err(ApiError::new(Reason::WrongRole, format!("{who} may not call {name}")))
    }

    /// For a call that outlasts the view that it was authenticated in.
    pub fn still_stands(&self, view: &View) -> Reply<()> {
        let Some(Vouched { account, expires, .. }) = &self.caller.vouched else {
            return working_token(view, self.caller.token).map(drop);
        };
        if view.clock().wall() < *expires && view.policy()?.agent_of_service_account(account) == Some(&self.caller.name)
        {
            return Ok(());
        }
        // The caller may well hold a newer token by now.
        Err(ApiError::new(Reason::Unavailable, "this ServiceAccount token ended during the call; call again"))
    }
}

pub struct Authenticator {
    pub log: Log,
    pub service_accounts: Option<Arc<ServiceAccounts>>,
}

impl Authenticator {
    pub async fn authenticate(&self, headers: &HeaderMap, rpc: &'static Rpc) -> Reply<Call> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let (_, secret) = text(header::AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| ApiError::new(Reason::Unauthenticated, "this call needs `authorization: Bearer TOKEN`"))?;
        let mut call = self.identify(secret.trim(), rpc);
        // Another broker may have made the token a moment ago.
        if call.is_err() && self.log.view().is_ok() {
            Box::pin(self.log.catch_up()).await?;
            call = self.identify(secret.trim(), rpc);
        }
        let traceparent = text("traceparent").filter(|value| is_traceparent(value)).unwrap_or_default().to_owned();
        Ok(Call { traceparent, ..call? })
    }

    fn identify(&self, secret: &str, rpc: &'static Rpc) -> Reply<Call> {
        let (view, hash, traceparent) = (self.log.view()?, token_hash(secret), String::new());
        if is_jwt(secret) {
            let (caller, site) = self.service_account(&view, secret)?;
            return Ok(Call { rpc, caller, site, run: None, traceparent, sign_in: None, need: Need::of(rpc) });
        }
        let (Token { hash, name, role, site, run, .. }, sign_in) = match working_token(&view, hash) {
            Ok(token) => (token, None),
            Err(error) => (working_token(&view, sign_in(&view, hash, rpc)?.ok_or(error)?.token)?, Some(hash)),
        };
        Ok(Call {
            rpc,
            caller: Caller { token: hash, name, role, vouched: None },
            site,
            run,
            traceparent,
            sign_in,
            need: Need::of(rpc),
        })
    }

    /// The agent that a ServiceAccount token stands for, and the site that it is bound to.
    fn service_account(&self, view: &View, token: &str) -> Reply<(Caller, Option<String>)> {
        let refuse = |message: String| ApiError::new(Reason::Unauthenticated, message);
        let accounts = self.service_accounts.as_ref();
        let accounts =
            accounts.ok_or_else(|| refuse("this broker has no [service_accounts] in its settings".into()))?;
        let account = accounts.verify(token, view.clock().wall()).map_err(|refusal| match refusal {
            Refusal::Invalid(_) => refuse(refusal.to_string()),
            Refusal::KeysAwaited => ApiError::new(Reason::Unavailable, refusal),
        })?;
        let agent = view.policy()?.agent_of_service_account(&account.name).ok_or_else(|| {
            refuse(format!("no agent in the policy has {:?} among its `service_accounts`", account.name))
        })?;
        let vouched = Vouched { account: account.name, expires: account.expires, under: view.head.policy_generation };
        let caller = Caller { token: token_hash(token), name: agent.into(), role: Role::Agent, vouched: Some(vouched) };
        Ok((caller, accounts.settings.site.clone()))
    }
}

/// The code or sign-in that a bearer secret is, if it is one.
fn sign_in(view: &View, hash: Sha256, rpc: &Rpc) -> Reply<Option<SignIn>> {
    let Some(sign_in) = tables::SIGN_INS.get(&view.tables, hash.0)? else { return Ok(None) };
    if !sign_in.works_at(&view.head, view.now()) {
        return Err(ApiError::new(Reason::Unauthenticated, "this sign-in has ended"));
    }
    let is_open = if sign_in.is_code { rpc.name == "SignIn" } else { rpc.for_browsers };
    if !is_open {
        return Err(ApiError::new(Reason::WrongRole, "this call needs a token, and not a browser's sign-in"));
    }
    Ok(Some(sign_in))
}

fn working_token(view: &View, hash: Sha256) -> Reply<Token> {
    let token = tables::TOKENS.get(&view.tables, hash.0)?;
    match token.map(|token| (token.state(&view.clock()), token)) {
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
