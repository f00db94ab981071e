//! Chat platforms on loopback. Each enforces its platform's sizes, rate limits and error forms, and a test plays
//! the people. `tests/peers/chat` runs the makers' own SDKs against them.

pub mod discord;
pub mod feishu;
pub mod slack;
pub mod telegram;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::ws::{Message as Frame, WebSocket, WebSocketUpgrade};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use countersign_tests::eventually;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

/// Every credential holds this, so that one search finds any in a log.
pub const SECRET: &str = "s3cr3t";
/// The one shared chat, and a thread in it. Each person also has a direct chat.
pub const ROOM: u32 = 100;
pub const THREAD: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Slack,
    Telegram,
    Feishu,
    Discord,
}

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// As policy spells person number `person`.
    pub fn account(self, person: u32) -> String {
        match self {
            Self::Slack => format!("T1/U{person}"),
            Self::Feishu => format!("ou_{person}"),
            Self::Telegram | Self::Discord => person.to_string(),
        }
    }

    pub fn target(self, chat: u32) -> String {
        let prefix = match self {
            Self::Slack => "C",
            Self::Telegram => "-",
            Self::Feishu => "oc_",
            Self::Discord => "",
        };
        format!("{}:{prefix}{chat}", self.name())
    }

    pub fn thread_target(self) -> String {
        let thread = match self {
            Self::Slack => slack::ts(THREAD),
            Self::Feishu => format!("om_{THREAD}"),
            Self::Telegram | Self::Discord => THREAD.to_string(),
        };
        format!("{}/{thread}", self.target(ROOM))
    }

    /// Each setting that `setup` asks for, with its value.
    pub fn credentials(self) -> Vec<(&'static str, &'static str)> {
        match self {
            Self::Slack => vec![("bot_token", slack::BOT_TOKEN), ("app_token", slack::APP_TOKEN)],
            Self::Telegram => vec![("bot_token", telegram::TOKEN)],
            Self::Feishu => vec![("app_id", feishu::APP_ID), ("app_secret", feishu::APP_SECRET)],
            Self::Discord => vec![("bot_token", discord::TOKEN)],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// All that a person reads.
    pub text: String,
    /// The part of it in which the platform would act on markup and mentions.
    pub live: String,
    /// Label and data.
    pub buttons: Vec<(String, String)>,
    /// Where the buttons that open a page lead.
    pub links: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Posted {
    pub id: u32,
    /// [`ROOM`], or a person's number.
    pub chat: u32,
    pub thread: Option<u32>,
    pub content: Content,
    key: Option<String>,
}

impl Posted {
    pub fn says(&self, text: &str) -> bool {
        self.content.text.contains(text)
    }

    pub fn labels(&self) -> Vec<&str> {
        self.content.buttons.iter().map(|(label, _)| label.as_str()).collect()
    }

    pub fn data(&self, label: &str) -> &str {
        &self.content.buttons.iter().find(|(known, _)| known == label).expect("no such button").1
    }
}

pub enum Refusal {
    NoChat,
    NoMessage,
    TooFast,
}

#[derive(Default)]
pub struct State {
    pub url: String,
    pub messages: Vec<Posted>,
    /// What one person alone saw: toasts and ephemeral messages.
    pub whispers: Vec<(u32, String)>,
    /// The dialogs that were opened.
    pub forms: Vec<Value>,
    /// The ids of what was acknowledged.
    pub acknowledged: Vec<String>,
    /// Calls that the real platform would refuse as malformed.
    pub violations: Vec<String>,
    pub per_second: Option<u32>,
    pub times_limited: u32,
    /// So many calls still get a 503.
    pub outage: u32,
    /// The next post takes effect, and is never answered.
    pub swallow_next_post: bool,
    /// Pings and heartbeats go unanswered.
    pub is_deaf: bool,
    pub connections: u32,
    pub sockets: Vec<UnboundedSender<Frame>>,
    pub telegram: telegram::Updates,
    pub discord: discord::Sessions,
    pub feishu_token: u32,
    /// The next edit finds the card locked by a click.
    pub feishu_is_locked: bool,
    windows: HashMap<u32, (Instant, u32)>,
    counter: u32,
}

impl State {
    pub fn number(&mut self) -> u32 {
        self.counter += 1;
        1000 + self.counter
    }

    /// Names something that `person` did, so that its answer can be traced to them.
    pub fn ticket(&mut self, person: u32) -> String {
        format!("{person}0{}", 100_000 + self.number())
    }

    pub fn acknowledge(&mut self, ticket: &str, whisper: Option<String>) {
        let person = ticket[..ticket.len() - 7].parse().unwrap();
        self.whispers.extend(whisper.map(|text| (person, text)));
        self.acknowledged.push(ticket.into());
    }

    fn pace(&mut self, chat: u32) -> Result<(), Refusal> {
        let window = self.windows.entry(chat).or_insert((Instant::now(), 0));
        if window.0.elapsed() >= Duration::from_secs(1) {
            *window = (Instant::now(), 0);
        }
        window.1 += 1;
        if self.per_second.is_some_and(|limit| window.1 > limit) {
            self.times_limited += 1;
            return Err(Refusal::TooFast);
        }
        Ok(())
    }

    fn post(&mut self, chat: u32, thread: Option<u32>, content: Content, key: Option<&str>) -> Result<Posted, Refusal> {
        if chat > ROOM {
            return Err(Refusal::NoChat);
        }
        self.pace(chat)?;
        if let Some(first) = self.messages.iter().find(|message| key.is_some() && message.key.as_deref() == key) {
            return Ok(first.clone());
        }
        let posted = Posted { id: self.number(), chat, thread, content, key: key.map(Into::into) };
        self.messages.push(posted.clone());
        Ok(posted)
    }

    /// Answers the message as it was.
    fn edit(&mut self, id: u32, content: Content) -> Result<Posted, Refusal> {
        let index = self.messages.iter().position(|message| message.id == id).ok_or(Refusal::NoMessage)?;
        self.pace(self.messages[index].chat)?;
        let before = self.messages[index].clone();
        self.messages[index].content = content;
        Ok(before)
    }

    /// To any one socket, as the platforms do.
    pub fn push(&mut self, frames: impl IntoIterator<Item = Frame>) {
        self.sockets.retain(|socket| !socket.is_closed());
        let socket = &self.sockets[rand::random_range(0..self.sockets.len())];
        frames.into_iter().for_each(|frame| drop(socket.send(frame)));
    }
}

pub struct HttpRequest {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Value,
    bytes: usize,
}

impl HttpRequest {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub struct Fake {
    pub kind: Kind,
    shared: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

impl Fake {
    pub async fn start(kind: Kind) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Mutex::new(State { url, ..State::default() }));
        let (for_sockets, for_calls) = (shared.clone(), shared.clone());
        let upgrade = move |upgrade: WebSocketUpgrade| async move {
            upgrade.on_upgrade(move |socket| converse(kind, for_sockets, socket))
        };
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            serve(kind, &for_calls, HttpRequest { method, uri, headers, bytes: body.len(), body: parse(&body) }).await
        };
        let routes = Router::new().route("/socket/", axum::routing::get(upgrade)).fallback(handler);
        Self { kind, shared, server: tokio::spawn(async move { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.lock().unwrap()
    }

    pub fn url(&self) -> String {
        self.state().url.clone()
    }

    pub async fn listeners(&self, count: usize) {
        eventually("the gateway to listen", async || {
            let state = self.state();
            let sockets = state.sockets.iter().filter(|socket| !socket.is_closed()).count();
            (self.kind == Kind::Telegram || sockets >= count).then_some(())
        })
        .await;
    }

    /// Without a closing handshake, as when a cable is pulled.
    pub fn drop_connections(&self) {
        let mut state = self.state();
        state.sockets.clear();
        state.telegram.is_cut = true;
    }

    pub fn messages(&self, with: &str) -> Vec<Posted> {
        self.state().messages.iter().filter(|message| message.says(with)).cloned().collect()
    }

    pub async fn message(&self, what: &str, check: impl Fn(&Posted) -> bool) -> Posted {
        eventually(what, async || {
            let state = self.state();
            assert_eq!(state.violations, [""; 0]);
            state.messages.iter().find(|message| check(message)).cloned()
        })
        .await
    }

    pub async fn card(&self, id: &str) -> Posted {
        self.message("a card", |message| message.says(id) && !message.labels().is_empty()).await
    }

    /// Waits until the card has lost its buttons, and says `outcome`.
    pub async fn closed(&self, card: &Posted, outcome: &str) -> Posted {
        let closed = self.message("the card to close", |now| now.id == card.id && now.labels().is_empty()).await;
        assert!(closed.says(outcome), "{outcome:?} is not in {closed:#?}");
        closed
    }

    /// Waits until a card that has closed says something else.
    pub async fn comes_to_say(&self, card: &Posted, text: &str) {
        assert!(self.message(text, |now| now.id == card.id && now.says(text)).await.labels().is_empty());
    }

    /// Waits until `person` is told `text` where nobody else sees it, and takes that message away.
    pub async fn told(&self, person: u32, text: &str) -> String {
        eventually(format!("{person} to be told {text:?}"), async || {
            let mut state = self.state();
            assert_eq!(state.violations, [""; 0]);
            if let Some(index) = state.whispers.iter().position(|(to, said)| *to == person && said.contains(text)) {
                return Some(state.whispers.remove(index).1);
            }
            let index = state.messages.iter().position(|message| message.chat == person && message.says(text))?;
            Some(state.messages.remove(index).content.text)
        })
        .await
    }

    /// Presses a button of the card as it was when `card` was read, and waits for the acknowledgement.
    pub async fn click(&self, person: u32, card: &Posted, label: &str) {
        self.press(person, card, card.data(label), "").await;
    }

    pub async fn press(&self, person: u32, card: &Posted, data: &str, reason: &str) {
        self.listeners(1).await;
        let ticket = self.state().ticket(person);
        match self.kind {
            Kind::Slack => slack::send(&mut self.state(), &ticket, "interactive", slack::click(person, card, data)),
            Kind::Telegram => telegram::click(&mut self.state(), &ticket, person, card, data),
            Kind::Feishu => feishu::send(&mut self.state(), &ticket, &feishu::click(person, card, data, reason)),
            Kind::Discord => discord::click(&mut self.state(), &ticket, person, card, data),
        }
        self.acknowledged(&ticket).await;
    }

    /// Presses until `person` gets an answer. On a slow machine the first may only be that it is not confirmed yet.
    pub async fn answer_to(&self, person: u32, card: &Posted, data: &str) -> String {
        loop {
            self.press(person, card, data, "").await;
            let answer = self.told(person, "").await;
            if !answer.contains("Not confirmed") {
                return answer;
            }
        }
    }

    pub async fn acknowledged(&self, ticket: &str) {
        eventually("an acknowledgement", async || {
            self.state().acknowledged.iter().any(|known| known == ticket).then_some(())
        })
        .await;
    }

    pub async fn deny_with_reason(&self, person: u32, card: &Posted, reason: &str) {
        let label = if self.kind == Kind::Feishu { "Deny" } else { "Deny with reason" };
        self.answer_in_words(person, card, label, reason).await;
    }

    /// Whichever way the platform has of asking for them.
    pub async fn answer_in_words(&self, person: u32, card: &Posted, label: &str, reason: &str) {
        if self.kind == Kind::Feishu {
            return self.press(person, card, card.data(label), reason).await;
        }
        self.click(person, card, label).await;
        while self.state().whispers.pop_if(|(_, said)| said.contains("Not confirmed")).is_some() {
            self.click(person, card, label).await;
        }
        if self.kind == Kind::Telegram {
            let prompt = self.message("a prompt", |message| message.says("Reply to this")).await;
            return telegram::say(&mut self.state(), person, reason, Some(&prompt));
        }
        let form = eventually("a form", async || self.state().forms.pop()).await;
        let ticket = self.state().ticket(person);
        match self.kind {
            Kind::Slack => slack::send(&mut self.state(), &ticket, "interactive", slack::submit(person, form, reason)),
            _ => discord::submit(&mut self.state(), &ticket, person, &form, reason),
        }
    }

    /// Addresses `/command ...` to the bot in the shared chat, as the platform's users would.
    pub async fn say(&self, person: u32, text: &str, reply_to: Option<&Posted>) {
        self.listeners(1).await;
        let state = &mut *self.state();
        let ticket = state.ticket(person);
        match self.kind {
            Kind::Slack => slack::send(state, &ticket, "events_api", slack::mention(person, text, reply_to)),
            Kind::Telegram => telegram::say(state, person, text, reply_to),
            Kind::Feishu => feishu::send(state, &ticket, &feishu::say(person, text, reply_to)),
            Kind::Discord => discord::say(state, person, text, reply_to),
        }
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(kind: Kind, shared: &Mutex<State>, request: HttpRequest) -> Response {
    if request.uri.path().ends_with("/getUpdates") {
        return telegram::poll(shared, &request).await;
    }
    let response = {
        let state = &mut *shared.lock().unwrap();
        if state.outage > 0 {
            state.outage -= 1;
            return (StatusCode::SERVICE_UNAVAILABLE, "<h1>upstream error</h1>").into_response();
        }
        let before = state.messages.len();
        let response = match kind {
            Kind::Slack => slack::serve(state, &request),
            Kind::Telegram => telegram::serve(state, &request),
            Kind::Feishu => feishu::serve(state, &request),
            Kind::Discord => discord::serve(state, &request),
        };
        let is_swallowed = state.messages.len() > before && std::mem::take(&mut state.swallow_next_post);
        (!is_swallowed).then_some(response)
    };
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

async fn converse(kind: Kind, shared: Arc<Mutex<State>>, mut socket: WebSocket) {
    let (sender, mut outgoing) = unbounded_channel();
    let own = sender.downgrade();
    {
        let state = &mut *shared.lock().unwrap();
        state.connections += 1;
        match kind {
            Kind::Slack => drop(sender.send(slack::hello())),
            Kind::Discord => drop(sender.send(discord::hello())),
            Kind::Feishu | Kind::Telegram => {}
        }
        // Discord sends nothing to a socket until it has said who it is.
        if kind == Kind::Discord { state.discord.strangers.push(sender) } else { state.sockets.push(sender) }
    }
    loop {
        tokio::select! {
            frame = outgoing.recv() => {
                let Some(frame) = frame else { return };
                if socket.send(frame).await.is_err() {
                    return;
                }
            }
            frame = socket.recv() => {
                let (Some(Ok(frame)), Some(own)) = (frame, own.upgrade()) else { return };
                let state = &mut *shared.lock().unwrap();
                match (kind, frame) {
                    (Kind::Slack, Frame::Text(text)) => slack::hear(state, &serde_json::from_str(&text).unwrap()),
                    (Kind::Discord, Frame::Text(text)) => discord::hear(state, &own, &serde_json::from_str(&text).unwrap()),
                    (Kind::Feishu, Frame::Binary(bytes)) => feishu::hear(state, &own, &bytes),
                    _ => {}
                }
            }
        }
    }
}

/// JSON, or a form whose nested values are JSON.
fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| {
        let fields: Vec<(String, String)> = serde_urlencoded::from_bytes(body).unwrap();
        let nested = |text: String| {
            serde_json::from_str(&text).ok().filter(|_| text.starts_with(['{', '['])).unwrap_or(Value::String(text))
        };
        fields.into_iter().map(|(name, text)| (name, nested(text))).collect()
    })
}

fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The digits that end an id such as `C100`, `-100` or `om_1001`.
fn number(id: &Value) -> Option<u32> {
    id.to_string().trim_matches('"').rsplit(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

fn within(what: &str, text: &str, limit: usize) -> Result<(), String> {
    let size = text.encode_utf16().count();
    if (1..=limit).contains(&size) {
        Ok(())
    } else {
        Err(format!("{what} has {size} characters, and may have 1 to {limit}"))
    }
}
