//! A host's pre-tool hook: one call on standard input, one answer on standard output.

mod gemini;
mod host;
mod payload;
mod rewrite;
mod table;
mod tools;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use countersign_client::time::system_time;
use countersign_client::v1::{Basis, State};
use countersign_client::{Action, CancellationToken, Client, ConfigError, Permit, Refusal, RefusalKind, Sandbox};

pub use self::host::{Answer, Event, FAILURE_MESSAGE, Host};
use self::payload::Payload;
use crate::RequestOptions;
use crate::object::BadInput;

const INPUT_BYTES_MAX: usize = 64 << 20;
/// How long past its wait a hook may live, whatever hangs.
const GRACE: Duration = Duration::from_secs(5);

pub struct Hook {
    pub host: Host,
    pub options: RequestOptions,
    /// After this long the call is denied, and its request stays open.
    pub wait: Duration,
    /// Set if the host runs a command as the hook rewrites it.
    pub sandbox: Option<Sandbox>,
    /// Withdraws the request.
    pub interrupted: CancellationToken,
}

impl Hook {
    /// Reads the call and answers it. It cannot fail: every failure is a denial.
    pub async fn answer(&self, client: Result<Client, ConfigError>) -> (Host, Event, Answer) {
        let (mut host, mut event) = (self.host, Event::BeforeTool);
        let answering = async {
            let reading = self.interrupted.run_until_cancelled(tokio::task::spawn_blocking(read_input));
            let Some(Ok(input)) = reading.await else { return Answer::Deny(FAILURE_MESSAGE.into()) };
            let payload = input.and_then(|input| Payload::read(&mut host, &input, &mut event));
            match (payload, client) {
                // Another host is running this host's hook. Its own hook is installed, and judges the call.
                _ if host != self.host && crate::install::is_working(host) => Answer::LeaveToHost,
                (Err(bad), _) => Answer::Deny(bad.for_model()),
                (_, Err(error)) => denial(&error.into()),
                (Ok(payload), Ok(client)) => self.decide(&client, payload, host, event).await,
            }
        };
        let answer = tokio::time::timeout(self.wait.saturating_add(GRACE), answering).await;
        (host, event, answer.unwrap_or_else(|_| Answer::Deny(FAILURE_MESSAGE.into())))
    }

    async fn decide(&self, client: &Client, mut payload: Payload, host: Host, event: Event) -> Answer {
        let command = payload.call.args.text("command").filter(|_| payload.call.tool == "shell" && host == self.host);
        let confinable = self.sandbox.as_ref().zip(command.as_deref());
        if event == Event::PermissionRequest
            && confinable.is_some_and(|(sandbox, command)| rewrite::is_confined(sandbox, command))
        {
            return Answer::LeaveToHost;
        }
        let confinable = confinable.filter(|_| event == Event::BeforeTool);
        let unconfined = confinable.and_then(|(_, command)| rewrite::strip_unconfined(command));
        if let Some(command) = &unconfined {
            payload.call.args = payload.call.args.replacing("command", command);
        }
        let with_confinement = |action: Action| match confinable {
            Some(_) if unconfined.is_some() => action.unconfined(),
            Some((sandbox, _)) => action.confinable(sandbox),
            None => action,
        };
        let permit = match self.gate(client, &payload, event, with_confinement).await {
            Ok(Some(permit)) => permit,
            Ok(None) => return Answer::Allow,
            Err(refusal) => return denial(&refusal),
        };

        let request = permit.request();
        let rewritten = |command: &str| match serde_json::to_value(payload.input.clone().replacing("command", command))
        {
            Ok(input) => Answer::Rewrite(input),
            Err(_) => Answer::Deny(FAILURE_MESSAGE.into()),
        };
        // A preset skips the host's own checks only for ordinary work in the project, since no person wrote its rules.
        let by_preset =
            |start: &str| request.basis() == Basis::Rule && request.rules.iter().any(|rule| rule.starts_with(start));
        let is_for_host = by_preset(if event == Event::PermissionRequest { "preset:" } else { "preset:elsewhere" });
        match (request.confinement.as_ref().zip(confinable), &unconfined) {
            (Some((spec, (sandbox, command))), _) => rewritten(&rewrite::confined(host, sandbox, spec, command)),
            _ if payload.is_for_the_user || request.observed || is_for_host => Answer::LeaveToHost,
            (None, Some(command)) => rewritten(command),
            (None, None) => Answer::Allow,
        }
    }

    /// `None` if this is the host's own question about a call that people have just approved.
    async fn gate(
        &self,
        client: &Client,
        payload: &Payload,
        event: Event,
        with_confinement: impl Fn(Action) -> Action,
    ) -> Result<Option<Permit>, Refusal> {
        let started = SystemTime::now();
        let gate = async |key: String| -> Result<Permit, Refusal> {
            let action = with_confinement(self.options.action(&payload.call));
            let ask = self.options.ask_for(action, &payload.call, &payload.conversation, payload.switched_off);
            client.gate(ask.key(key).patience(self.wait).cancelled_by(self.interrupted.clone())).await
        };

        // The hook and the host's question ask under one key, so the second finds the approval that the first has
        // claimed, and nobody is asked twice.
        let key = payload.turn.as_ref().map(|turn| key_of(turn, payload));
        let answer = gate(key.clone().unwrap_or_default()).await;
        match (key, &answer) {
            (Some(_), Err(refusal))
                if event == Event::PermissionRequest
                    && refusal.request().is_some_and(|it| it.state() == State::Claimed) =>
            {
                Ok(None)
            }
            (Some(_), Err(refusal)) if is_of_an_earlier_call(refusal, started) => gate(String::new()).await.map(Some),
            _ => answer.map(Some),
        }
    }
}

fn read_input() -> Result<Vec<u8>, BadInput> {
    let mut input = Vec::new();
    match io::stdin().take(INPUT_BYTES_MAX as u64 + 1).read_to_end(&mut input) {
        Ok(..=INPUT_BYTES_MAX) => Ok(input),
        Ok(_) => Err(BadInput::Other("it is over the hook's limit of 64 MiB")),
        Err(_) => Err(BadInput::Other("the hook's input cannot be read")),
    }
}

/// The hash only tells calls apart. The broker itself refuses a key that comes with another action.
fn key_of(turn: &str, payload: &Payload) -> String {
    let mut hasher = DefaultHasher::new();
    (&payload.call.tool, payload.call.args.to_string(), &payload.call.cwd).hash(&mut hasher);
    format!("hook/{turn}/{:016x}", hasher.finish())
}

/// A model may repeat a call within a turn, and the key then names a request that is over.
fn is_of_an_earlier_call(refusal: &Refusal, started: SystemTime) -> bool {
    let ended = refusal.request().and_then(|request| system_time(request.end_time?));
    refusal.kind() == RefusalKind::Spent || ended.is_some_and(|ended| ended < started)
}

fn denial(refusal: &Refusal) -> Answer {
    if let Some(error) = refusal.error() {
        tracing::error!("{error}");
    }
    Answer::Deny(refusal.to_string())
}
