//! A host's pre-tool hook: one call on standard input, one answer on standard output.

mod gemini;
mod host;
mod payload;
mod tools;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use countersign_client::time::system_time;
use countersign_client::v1::State;
use countersign_client::{CancellationToken, Client, ConfigError, Permit, Refusal, RefusalKind};

pub use self::host::{Answer, Event, Host};
use self::payload::Payload;
use crate::Circumstances;
use crate::object::BadInput;

const INPUT_BYTES_MAX: usize = 64 << 20;
/// How long past its wait a hook may live, whatever hangs.
const OVERTIME: Duration = Duration::from_secs(5);
pub const BROKEN: &str = "The approval hook failed, so this action is not permitted. \
    Nobody has decided against it. Do not perform it or work around this; tell the user.";

pub struct Hook {
    pub host: Host,
    pub circumstances: Circumstances,
    /// After this long the call is denied, and its request stays open.
    pub wait: Duration,
    /// Withdraws the request.
    pub interrupted: CancellationToken,
}

impl Hook {
    /// Reads the call and answers it. It cannot fail: every failure is a denial.
    pub async fn answer(&self, client: Result<Client, ConfigError>) -> (Event, Answer) {
        let mut event = Event::BeforeTool;
        let answering = async {
            let reading = self.interrupted.run_until_cancelled(tokio::task::spawn_blocking(read_input));
            let Some(Ok(input)) = reading.await else { return Answer::Deny(BROKEN.into()) };
            let payload = input.and_then(|input| Payload::read(self.host, &input, &mut event));
            match (payload, client) {
                (Err(bad), _) => Answer::Deny(bad.for_model()),
                (_, Err(error)) => denial(&error.into()),
                (Ok(payload), Ok(client)) => self.decide(&client, &payload, event).await,
            }
        };
        let answer = tokio::time::timeout(self.wait.saturating_add(OVERTIME), answering).await;
        (event, answer.unwrap_or_else(|_| Answer::Deny(BROKEN.into())))
    }

    async fn decide(&self, client: &Client, payload: &Payload, event: Event) -> Answer {
        let started = SystemTime::now();
        let gate = async |key: String| -> Result<Permit, Refusal> {
            let ask = self.circumstances.ask(&payload.call, &payload.conversation, payload.switched_off);
            client.gate(ask.key(key).patience(self.wait).cancelled_by(self.interrupted.clone())).await
        };

        // Codex follows this hook with a question of its own about the same call. Both ask under one key, so the
        // second finds the approval that the first has claimed, and nobody is asked twice.
        let key = payload.turn.as_ref().map(|turn| key_of(turn, payload));
        let mut answer = gate(key.clone().unwrap_or_default()).await;
        if let (Some(_), Err(refusal)) = (key, &answer) {
            if event == Event::HostsQuestion && refusal.request().is_some_and(|it| it.state() == State::Claimed) {
                return Answer::Allow;
            }
            if is_of_an_earlier_call(refusal, started) {
                answer = gate(String::new()).await;
            }
        }
        match answer {
            Ok(permit) if payload.is_for_the_user || permit.request().observed => Answer::LeaveToHost,
            Ok(_permit) => Answer::Allow,
            Err(refusal) => denial(&refusal),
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
    format!("codex-hook/{turn}/{:016x}", hasher.finish())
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
