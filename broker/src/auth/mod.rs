//! Who is calling: the holder of a stored token, a browser that is signed in, or an agent that an issuer vouches for.

pub mod declared;
mod http;
mod id_token;
pub mod issuers;
mod provider;
pub mod sign_on;
mod usage;

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use countersign_proto::Word;
use countersign_proto::v1::{Reason, Role, TokenState};

use self::issuers::{Issuer, Workload, is_jwt};
use self::usage::LastUses;
use crate::keys::{Sha256, token_hash};
use crate::ledger::{Caller, IssuerClaims, Origin, SignIn, SlotName, Token, tables};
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
    /// Set if an issuer vouches for the caller.
    pub workload: Option<Arc<Workload>>,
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
    fn new(rpc: &'static Rpc, caller: Caller) -> Self {
        let (traceparent, need) = (String::new(), Need::of(rpc));
        Self { rpc, caller, site: None, run: None, traceparent, sign_in: None, workload: None, need }
    }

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
        let Some(workload) = &self.workload else { return working_token(view, self.caller.token).map(drop) };
        if view.clock().wall() < workload.expires
            && workload.agent(view.policy()?).is_ok_and(|it| it == self.caller.name)
        {
            return Ok(());
        }
        // The caller may well hold a newer token by now.
        Err(ApiError::new(Reason::Unavailable, "this token ended during the call; call again"))
    }
}

pub struct Authenticator {
    log: Log,
    issuers: Vec<Arc<Issuer>>,
    usage: LastUses,
}

impl Authenticator {
    pub fn new(log: Log, issuers: Vec<Arc<Issuer>>) -> Self {
        Self { log, issuers, usage: LastUses::default() }
    }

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
        let (view, hash) = (self.log.view()?, token_hash(secret));
        if is_jwt(secret) {
            let workload = issuers::verify(&self.issuers, secret, view.clock().wall())?;
            let (name, under) = (workload.agent(view.policy()?)?.into(), view.head.policy_generation);
            let vouched = Some(IssuerClaims { account: workload.subject().into(), expires: workload.expires, under });
            let call = Call::new(rpc, Caller { token: hash, name, role: Role::Agent, vouched });
            return Ok(Call { site: workload.site.clone(), workload: Some(workload.into()), ..call });
        }
        let (token, sign_in) = match working_token(&view, hash) {
            Ok(token) => (token, None),
            Err(error) => (working_token(&view, sign_in(&view, hash, rpc)?.ok_or(error)?.token)?, Some(hash)),
        };
        if token.from_sign_on && !self.log.has_sign_on {
            return Err(ApiError::new(Reason::Unauthenticated, "this broker no longer has single sign-on"));
        }
        // One person is one voter, whichever of their names a token has.
        let name = view.policy.as_ref().map_or(&*token.name, |policy| policy.name_of(&token.name)).into();
        let call = Call::new(rpc, Caller { token: token.hash, name, role: token.role, vouched: None });
        self.usage.note(&self.log, &view, &call, &token);
        Ok(Call { site: token.site, run: token.run, sign_in, ..call })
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
