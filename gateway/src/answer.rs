//! Turning clicks and commands into votes. Who may vote is the broker's decision alone.

use std::sync::Arc;

use countersign_client::v1::{self, Decision, Identity, Reason, Request, Scope, State, VoteResult};
use countersign_client::{Client, Error, rpc};

use crate::card::{Card, TEST_ID, breaker, status_text};
use crate::command::{self, Command};
use crate::deliveries::{Deliveries, Progress};
use crate::dispatch::{Answer, Inbound, Incoming, Input};
use crate::excerpt::line;
use crate::message::{Button, Message, Verb, could_be_id};
use crate::platform::Platforms;
use crate::retry;
use crate::supervisor::Supervisor;
use crate::tasks::Tasks;

/// This many lines of `LISTED_SIZE_MAX` fit every platform's message.
const LISTED_MAX: usize = 15;
const LISTED_SIZE_MAX: usize = 110;
/// With its title, an answer fits Telegram's 200 characters.
const ANSWER_SIZE_MAX: usize = 140;

pub struct Responder {
    pub client: Client,
    pub deliveries: Deliveries,
    pub platforms: Platforms,
    pub cards: Supervisor,
    pub tasks: Tasks,
    pub inbox_url: Option<String>,
}

impl Responder {
    /// Answers each click and command on a task of its own.
    pub async fn serve(self: Arc<Self>, mut incoming: Incoming) {
        while let Some((inbound, reply)) = incoming.recv().await {
            let this = self.clone();
            self.tasks.spawn(async move { drop(reply.send(this.answer(inbound).await)) });
        }
    }

    async fn answer(self: &Arc<Self>, inbound: Inbound) -> Answer {
        let Inbound { from, chat, input } = inbound;
        let from = self.listed_account(from).await;
        let answer = match input {
            Input::Click { button, card, .. } if button.request == TEST_ID => self.test(&from, card).await,
            Input::Click { button, reason, card } => {
                self.click(&from, button, reason, card.map(|card| (chat, card))).await
            }
            Input::Text { text, replies_to } => self.command(&from, &text, replies_to).await,
        };
        answer.unwrap_or_else(|error| match error.reason() {
            Some(Reason::NotAVoter | Reason::NotFound) => may_not_vote(&from),
            Some(Reason::ScopeNotOffered) => private("Policy does not offer that grant for this request."),
            Some(Reason::Edited) => {
                private("Someone has edited this request. Read its card again, and use its buttons.")
            }
            Some(Reason::TooLarge | Reason::Invalid) => private_with("That did not count.", "Why", &error.to_string()),
            reason => {
                tracing::warn!(platform = from.platform, "an answer from chat was not confirmed: {error}");
                reason.map_or(Answer::Unconfirmed, |_| private("Not confirmed. The gateway's log says why."))
            }
        })
    }

    /// A sender can have several accounts. Returns one that policy lists, or else the one that they used.
    async fn listed_account(&self, from: Identity) -> Identity {
        let Some(platform) = self.platforms.get(&from.platform) else { return from };
        let others = platform.other_accounts(&from.id).await.unwrap_or_else(|error| {
            tracing::warn!(platform = from.platform, "cannot look up the other accounts of a sender: {error}");
            Vec::new()
        });
        if others.is_empty() {
            return from;
        }
        for id in std::iter::once(from.id.clone()).chain(others) {
            let account = Identity { id, ..from.clone() };
            if self.person(&account).await.is_ok_and(|person| !person.is_empty()) {
                return account;
            }
        }
        from
    }

    async fn click(
        self: &Arc<Self>,
        from: &Identity,
        button: Button,
        reason: String,
        card: Option<(String, String)>,
    ) -> Result<Answer, Error> {
        let request = self.client.request(&button.request).await?;
        let (decision, scope) = match button.verb {
            Verb::Allow(scope) | Verb::AllowSimilar(scope) => (Decision::Approve, scope),
            Verb::Deny => (Decision::Deny, Scope::Unspecified),
            Verb::Revise if !reason.trim().is_empty() => (Decision::Deny, Scope::Unspecified),
            Verb::Explain | Verb::Revise => {
                if !is_voter(&request, &self.person(from).await?) {
                    return Ok(may_not_vote(from));
                }
                self.record_origin(from, &request.id, card);
                return Ok(match request.state() {
                    State::Pending if button.verb == Verb::Revise => Answer::AskReason(button),
                    State::Pending => Answer::AskReason(Button::new(Verb::Deny, &request.id)),
                    _ => Answer::Private(status(&request, "Too late")),
                });
            }
        };
        let vote = v1::VoteRequest {
            id: request.id.clone(),
            decision: decision.into(),
            scope: scope.into(),
            reason,
            identity: Some(from.clone()),
            similar: matches!(button.verb, Verb::AllowSimilar(_)),
            revise: button.verb == Verb::Revise,
            edits_seen: button.edits_seen,
            ..Default::default()
        };
        let response = rpc!(self.client.clone().in_trace(&request.traceparent), approvals.vote, vote).await?;
        self.record_origin(from, &request.id, card);
        let result = response.result();
        let request = Request { card: request.card, ..response.request.unwrap_or_default() };
        let card = self
            .platforms
            .get(&from.platform)
            .map(|on| Card::new(&request, &**on, self.inbox_url.as_deref()).message("").into());
        Ok(match result {
            VoteResult::Counted => Answer::Counted(Message { card, ..status(&request, "Your vote is stored") }),
            VoteResult::Repeated => Answer::Private(status(&request, "Already answered")),
            VoteResult::Lost | VoteResult::Unspecified => Answer::Private(status(&request, "Too late")),
        })
    }

    /// Records, in the background, that the voter is active on this account, and that the card exists.
    fn record_origin(self: &Arc<Self>, from: &Identity, id: &str, card: Option<(String, String)>) {
        let (this, from, id) = (self.clone(), from.clone(), id.to_owned());
        self.tasks.spawn(async move {
            let recording = async {
                this.person(&from).await?;
                let Some((chat, card)) = card else { return Ok(()) };
                let (target, card) = (format!("{}:{chat}", from.platform), format!("{}:{card}", from.platform));
                // If a gateway died after posting this card and before recording it, nobody would ever close it.
                if !this.deliveries.of_request(&id).await?.iter().any(|delivery| delivery.messages.contains(&card)) {
                    this.deliveries
                        .record(&id, &target, Progress::Posted { messages: vec![card], revision: String::new() })
                        .await?;
                    this.cards.sync_card(&id, &target);
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = recording.await {
                tracing::warn!(id, "cannot record where an answer came from: {error}");
            }
        });
    }

    async fn command(
        self: &Arc<Self>,
        from: &Identity,
        text: &str,
        replies_to: Option<String>,
    ) -> Result<Answer, Error> {
        let Some(command) = command::parse(text) else {
            self.person(from).await?;
            return Ok(Answer::Silence);
        };
        let (id, verb, reason) = match command {
            Command::Pending => return self.pending(from).await,
            Command::Freeze { agent, reason } => return self.freeze(from, agent, reason).await,
            Command::Help => return Ok(usage("These are the commands.", from)),
            Command::Malformed => return Ok(usage("That was not understood, and did not count.", from)),
            Command::Approve { id: Some(id), verb } => (Some(id.to_owned()), verb, ""),
            Command::Approve { id: None, verb } => (self.request_of_card(from, replies_to).await?, verb, ""),
            Command::Deny { words, verb } => {
                let (first, rest) = command::first_word(words);
                match self.request_of_card(from, replies_to).await? {
                    Some(id) if !self.is_request(first).await? => (Some(id), verb, words),
                    _ => (could_be_id(first).then(|| first.to_owned()), verb, rest),
                }
            }
        };
        match id {
            Some(_) if verb == Verb::Revise && reason.is_empty() => Ok(usage("Say what should change.", from)),
            Some(id) => self.click(from, Button::new(verb, &id), reason.into(), None).await,
            None => Ok(usage("Give the id of the request, or reply to its open card.", from)),
        }
    }

    /// The request whose open card is this very message.
    async fn request_of_card(&self, from: &Identity, message: Option<String>) -> Result<Option<String>, Error> {
        let Some(name) = message else { return Ok(None) };
        let (message, in_chat) = (format!("{}:{name}", from.platform), format!("/{name}"));
        let is_its_thread = |target: &String| *target == message || target.ends_with(&in_chat);
        let open = self.deliveries.open().await?;
        // A reply in a thread names only the thread's first message, so it is ambiguous if the thread holds another
        // card. A card that has just closed counts too: the reply may have been meant for it.
        let latest = v1::ListRequestsRequest { newest_first: true, ..Default::default() };
        let latest = rpc!(self.client, approvals.list_requests, latest).await?.requests;
        if open.iter().map(|each| &each.target).chain(latest.iter().flat_map(|each| &each.targets)).any(is_its_thread) {
            return Ok(None);
        }
        Ok(open.into_iter().find(|delivery| delivery.messages.contains(&message)).map(|delivery| delivery.request_id))
    }

    async fn is_request(&self, word: &str) -> Result<bool, Error> {
        if !could_be_id(word) {
            return Ok(false);
        }
        match self.client.request(word).await {
            Err(error) if error.reason() == Some(Reason::NotFound) => Ok(false),
            found => found.map(|_| true),
        }
    }

    async fn pending(&self, from: &Identity) -> Result<Answer, Error> {
        let person = self.person(from).await?;
        if person.is_empty() {
            return Ok(may_not_vote(from));
        }
        let mut requests = self.client.pending().await?;
        requests.retain(|request| is_voter(request, &person));
        let title = match requests.len() {
            0 => "Nothing is waiting for you.".into(),
            count if count > LISTED_MAX => format!("Waiting for you: {count}. These are the oldest {LISTED_MAX}."),
            count => format!("Waiting for you: {count}"),
        };
        let entry = |each: &Request| line(&format!("{}  {}  {}", each.id, each.agent, each.heading()), LISTED_SIZE_MAX);
        let block = requests.iter().take(LISTED_MAX).map(entry).collect::<Vec<_>>().join("\n");
        Ok(Answer::Private(Message { block, ..Message::new(title) }))
    }

    async fn freeze(&self, from: &Identity, agent: &str, reason: &str) -> Result<Answer, Error> {
        let agent = if agent.eq_ignore_ascii_case("all") { "" } else { agent }.into();
        let freeze = v1::FreezeRequest { agent, reason: reason.into(), identity: Some(from.clone()) };
        let v1::FreezeResponse { id, agents, .. } = match rpc!(self.client, admin.freeze, freeze).await {
            Err(error) if matches!(error.reason(), Some(Reason::NotAVoter | Reason::NotFound | Reason::WrongRole)) => {
                return Ok(private_with("Nothing was frozen.", "Why", &error.to_string()));
            }
            frozen => frozen?,
        };
        let agents = if agents.is_empty() { "all".into() } else { line(&agents.join(", "), ANSWER_SIZE_MAX) };
        let details = vec![("Agents", agents), ("Until an admin runs", format!("countersign unfreeze {id}"))];
        Ok(Answer::Private(Message { details, ..Message::new("Frozen.") }))
    }

    /// Answers a click on `setup`'s test card, which shows that clicks reach the broker and that policy knows the sender.
    async fn test(&self, from: &Identity, card: Option<String>) -> Result<Answer, Error> {
        let person = self.person(from).await?;
        if person.is_empty() {
            return Ok(may_not_vote(from));
        }
        let works = Message { details: vec![("Policy knows you as", person)], ..Message::new("The buttons work.") };
        if let (Some(platform), Some(card)) = (self.platforms.get(&from.platform).cloned(), card) {
            let works = works.clone();
            self.tasks
                .spawn(async move { retry::or_log("close the test card", || platform.edit(&card, &works)).await });
        }
        Ok(Answer::Counted(works))
    }

    /// The person that policy lists for an account, or empty. This also records them as active on it.
    async fn person(&self, from: &Identity) -> Result<String, Error> {
        let seen = v1::RecordActivityRequest { identity: Some(from.clone()) };
        Ok(rpc!(self.client, workers.record_activity, seen).await?.person)
    }
}

fn is_voter(request: &Request, person: &str) -> bool {
    request.voters().any(|voter| voter == person)
}

fn status(request: &Request, title: &str) -> Message {
    let mut details = vec![("Status", line(&status_text(request), ANSWER_SIZE_MAX))];
    details.extend(breaker(request));
    Message { details, ..Message::new(format!("{title} · {}", request.id)) }
}

fn private(title: &str) -> Answer {
    Answer::Private(Message::new(title))
}

fn private_with(title: &str, label: &'static str, text: &str) -> Answer {
    Answer::Private(Message { details: vec![(label, line(text, ANSWER_SIZE_MAX))], ..Message::new(title) })
}

/// It does not tell whether another team has such a request. Naming the account lets its owner ask to be listed.
fn may_not_vote(from: &Identity) -> Answer {
    private_with("You may not vote on this, or no request has that id.", "Your account", &account(from))
}

fn usage(title: &str, from: &Identity) -> Answer {
    let details = vec![("Your account", account(from))];
    Answer::Private(Message { block: command::usage(&from.platform), details, ..Message::new(title) })
}

fn account(from: &Identity) -> String {
    format!("{} = \"{}\"", from.platform, from.id)
}
