use std::time::Duration;

use countersign_client::Client;
use countersign_client::v1::{self, DeliveryState, Request, Role, Scope, State};
use countersign_tests::{Broker, Calls, Nats, Process, Run, Setup, countersign, eventually, shell};
use tempfile::TempDir;
use tokio::process::Command;

use super::fake::{Fake, Kind, Posted, ROOM, SECRET};

pub const ANA: u32 = 1;
pub const BEN: u32 = 2;
/// Policy knows Cy, who is no approver, and does not know the stranger.
pub const CY: u32 = 3;
pub const STRANGER: u32 = 4;

/// A broker on NATS, fake platforms, and the settings for any number of workers.
pub struct Stage {
    pub broker: Broker,
    pub fakes: Vec<Fake>,
    pub nats: Nats,
    folder: TempDir,
    pub token: String,
}

impl Stage {
    /// Unless `settings` say otherwise, Ana and Ben approve, and cards go to the shared chat.
    pub async fn new(kind: Kind, settings: &str) -> Self {
        Self::across(&[kind], settings).await
    }

    pub async fn across(kinds: &[Kind], settings: &str) -> Self {
        let mut policy = String::new();
        let rooms: Vec<_> = kinds.iter().map(|kind| kind.target(ROOM)).collect();
        for (key, usual) in [("approvers", r#"["ana", "ben"]"#.into()), ("notify", format!("{rooms:?}"))] {
            if !settings.lines().any(|line| line.starts_with(key)) {
                policy += &format!("{key} = {usual}\n");
            }
        }
        policy += settings;
        for (name, person) in [("ana", ANA), ("ben", BEN), ("cy", CY)] {
            policy += &format!("\n[people.{name}]\n");
            policy.extend(kinds.iter().map(|kind| format!("{} = {:?}\n", kind.name(), kind.account(person))));
        }
        let nats = Nats::start().await;
        let settings = "public_url = \"https://inbox.example.com\"\n[limits]\npending_per_agent = 200";
        let broker = Broker::with(Setup { policy: &policy, settings, nats: Some(&nats), ..Setup::default() }).await;
        let (token, mut fakes) = (broker.new_token("chat", Role::Gateway).await, Vec::new());
        for kind in kinds {
            fakes.push(Fake::start(*kind).await);
        }
        let stage = Self { broker, fakes, nats, folder: tempfile::tempdir().unwrap(), token };
        stage.configure("");
        stage
    }

    pub fn fake(&self) -> &Fake {
        &self.fakes[0]
    }

    /// `first` goes before the platforms' tables.
    pub fn configure(&self, first: &str) {
        self.configure_for(&self.fakes, first);
    }

    pub fn configure_for(&self, fakes: &[Fake], first: &str) {
        let mut settings = format!("{first}\n");
        for fake in fakes {
            settings += &format!("[{}]\napi_url = {:?}\n", fake.kind.name(), fake.url());
            for (setting, value) in fake.kind.credentials() {
                let file = format!("{}.{setting}", fake.kind.name());
                self.write(&file, &format!("\u{feff}{value}\r\n"));
                settings += &match setting {
                    "app_id" => format!("app_id = {value:?}\n"),
                    _ => format!("{setting}_file = {file:?}\n"),
                };
            }
        }
        self.write("gateway.toml", &settings);
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    pub fn command(&self) -> Command {
        let mut command = countersign(self.folder.path());
        command.args(["gateway", "--nats", &self.nats.url()]).env("NO_PROXY", "*");
        command.env("COUNTERSIGN_URL", self.broker.url()).env("COUNTERSIGN_TOKEN", &self.token);
        command.env("COUNTERSIGN_LOG", "info,countersign=debug");
        command
    }

    pub async fn worker(&self) -> Process {
        running(&mut self.command()).await
    }

    pub async fn hold(&self, command: &str) -> String {
        self.broker.agent().hold(command).await
    }

    pub async fn hold_with(&self, command: &str, change: impl FnOnce(&mut v1::SubmitRequest)) -> String {
        self.broker.agent().try_submit(&shell(command), change).await.unwrap().request.unwrap().id
    }

    /// Asks, and waits until the card is posted and on record.
    pub async fn card(&self, command: &str) -> (String, Posted) {
        let id = self.hold(command).await;
        let card = self.fake().card(&id).await;
        self.delivered(&id, DeliveryState::Posted).await;
        (id, card)
    }

    /// The card of a request that has expired with these votes. If the deadline beats the card or a vote, it asks again
    /// with a later one.
    pub async fn expired_card(&self, command: &str, approvers: &[Client]) -> Posted {
        for timeout in [3, 12, 48].map(Duration::from_secs) {
            let id = self.hold_with(command, |submit| submit.timeout = Some(timeout.into())).await;
            for approver in approvers {
                approver.approve(&id, Scope::Once).await;
            }
            let has_votes = self.becomes(&id, State::Expired).await.votes.len() == approvers.len();
            if let Some(card) = self.fake().messages(&id).pop().filter(|_| has_votes) {
                return card;
            }
        }
        panic!("every deadline came before the card or a vote");
    }

    pub async fn delivered(&self, id: &str, state: DeliveryState) {
        let filter = v1::ListDeliveriesRequest { request_id: id.into(), ..Default::default() };
        eventually(format!("deliveries to be {state:?}"), async || {
            let deliveries = self.broker.admin().deliveries(filter.clone()).await.unwrap();
            (!deliveries.is_empty() && deliveries.iter().all(|delivery| delivery.state() == state)).then_some(())
        })
        .await;
    }

    pub async fn request(&self, id: &str) -> Request {
        self.broker.admin().request(id).await.unwrap()
    }

    pub async fn becomes(&self, id: &str, state: State) -> Request {
        eventually(format!("{id} to be {state:?}"), async || {
            Some(self.request(id).await).filter(|now| now.state() == state)
        })
        .await
    }
}

pub async fn running(command: &mut Command) -> Process {
    let mut worker = command.start();
    worker.says("the gateway is running").await;
    worker
}

#[track_caller]
pub fn keeps_its_secrets(worker: &Process) {
    let said = worker.stdout() + &worker.stderr();
    assert!(!said.contains(SECRET), "{said}");
}
