use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::time::Duration;

use countersign_client::v1::{self, Cursor, EventKind, State};
use countersign_client::{Client, Error, Follower, Update};
use serde_json::json;

use crate::bus::BusOptions;
use crate::output::{json, note, print, text};
use crate::prompt::{self, Answer, Prompt};
use crate::{Exit, Failure, Global, Outcome};

/// After a card has ended under someone's hands, so that their answer cannot land on the next one.
const SETTLE: Duration = Duration::from_secs(3);

/// After an answer, so that the same one typed twice does not settle a card that nobody has read.
const BOUNCE: Duration = Duration::from_secs(1);

const LIST_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Watch {
    /// Print events instead of prompting, even at a terminal
    #[arg(long)]
    events: bool,
    /// Print the events that came after this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    #[command(flatten)]
    bus: BusOptions,
}

impl Watch {
    pub async fn execute(self, global: &Global) -> Outcome {
        let at_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let client = global.person_or_asker()?;
        let nats = self.bus.settings()?;
        let mut follower = client.follow(self.after, nats.as_ref()).await?;
        if at_terminal && !self.events && self.after.is_none() && !global.json {
            return Watcher::open(client, follower).await?.attend(Prompt::new()).await;
        }
        note(format_args!("Watching {}.", client.url()));
        loop {
            match follower.next().await? {
                Update::Event(event) => global.finish(&json::Whole(&*event), text::event(&event))?,
                Update::Reset => global.finish(&json!({ "kind": "reset" }), "Some events were missed.")?,
            };
        }
    }
}

/// The pending requests that this person has not been shown yet.
struct Watcher {
    client: Client,
    follower: Follower,
    waiting: BTreeSet<String>,
    shown: BTreeSet<String>,
}

impl Watcher {
    async fn open(client: Client, follower: Follower) -> Result<Self, Failure> {
        let mut watcher = Self { client, follower, waiting: BTreeSet::new(), shown: BTreeSet::new() };
        watcher.take(Update::Reset).await?;
        Ok(watcher)
    }

    async fn attend(mut self, mut prompt: Prompt) -> Outcome {
        loop {
            let id = tokio::select! {
                id = self.next_id() => id?,
                () = prompt.quit() => return Ok(Exit::OK),
            };
            let Some(request) = self.card(&id).await?.filter(|request| request.state() == State::Pending) else {
                continue;
            };
            self.shown.insert(id.clone());
            let answer = tokio::select! {
                answer = prompt.ask(&request) => Ok(answer?),
                ended = self.end_of(&request) => Err(ended?),
            };
            match answer {
                Ok(Answer::Vote(vote)) => {
                    if !prompt::cast(&self.client, vote).await? {
                        self.waiting.insert(id);
                    }
                    tokio::time::sleep(BOUNCE).await;
                }
                Ok(Answer::Skip) => {}
                Ok(Answer::Quit) => return Ok(Exit::OK),
                Err(None) => {
                    print(format_args!("\nMeanwhile, {id} has gone to other people."))?;
                    tokio::time::sleep(SETTLE).await;
                }
                Err(Some(edited)) if edited.state() == State::Pending => {
                    print(format_args!("\nMeanwhile, {} has edited {id}.", edited.editors()))?;
                    self.waiting.insert(id);
                    tokio::time::sleep(SETTLE).await;
                }
                Err(Some(ended)) => {
                    print(format_args!("\nMeanwhile, {id} has been settled: {}.", text::status(&ended)))?;
                    tokio::time::sleep(SETTLE).await;
                }
            }
        }
    }

    async fn next_id(&mut self) -> Result<String, Failure> {
        if self.waiting.is_empty() {
            print("\nWaiting for requests. Ctrl-C quits.")?;
        }
        let mut listing = tokio::time::interval_at(tokio::time::Instant::now() + LIST_EVERY, LIST_EVERY);
        loop {
            if let Some(id) = self.waiting.pop_first() {
                return Ok(id);
            }
            tokio::select! {
                update = self.follower.next() => self.take(update?).await?,
                _ = listing.tick() => self.look_for_more().await,
            }
        }
    }

    /// An escalation or a change of policy can hand this person a request with no event of it.
    async fn look_for_more(&mut self) {
        let Ok(pending) = self.client.pending().await else { return };
        let (shown, unseen) = pending.into_iter().map(|request| request.id).partition(|id| self.shown.contains(id));
        (self.shown, self.waiting) = (shown, unseen);
    }

    /// Waits out any outage. `None` if it is not this person's to see.
    async fn card(&self, id: &str) -> Result<Option<v1::Request>, Error> {
        loop {
            match self.client.request(id).await {
                Err(error @ Error::Unreachable { .. }) => note(error),
                Err(error) if error.reason() == Some(v1::Reason::NotFound) => return Ok(None),
                request => return request.map(Some),
            }
        }
    }

    /// Keeps up with events until the request is no longer pending as it was shown.
    async fn end_of(&mut self, shown: &v1::Request) -> Result<Option<v1::Request>, Failure> {
        let id = shown.id.as_str();
        loop {
            let update = self.follower.next().await?;
            let concerns_it = !matches!(&update, Update::Event(event) if event.request_id != id && event.kind() != EventKind::PolicyActivated);
            self.take(update).await?;
            self.waiting.remove(id);
            if concerns_it {
                let request = self.card(id).await?;
                if request.as_ref().is_none_or(|now| now.state() != State::Pending || now.edits != shown.edits) {
                    return Ok(request);
                }
            }
        }
    }

    async fn take(&mut self, update: Update) -> Result<(), Failure> {
        match update {
            Update::Event(event) if matches!(event.kind(), EventKind::Pending | EventKind::Edited) => {
                self.waiting.insert(event.request_id);
            }
            Update::Event(_) => {}
            Update::Reset => {
                self.waiting = self.client.pending().await?.into_iter().map(|request| request.id).collect()
            }
        }
        Ok(())
    }
}
