//! The channel that carries clicks and commands from the platforms, and the answers back.

use std::time::Duration;

use countersign_client::v1::Identity;
use tokio::sync::{mpsc, oneshot};

use crate::message::{Button, Message};
use crate::tasks::Tasks;

/// Platforms allow three seconds. This leaves one for sending the answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Inbound {
    pub from: Identity,
    /// The `CHAT` of the target `PLATFORM:CHAT`. Empty if it is not known.
    pub chat: String,
    pub input: Input,
}

#[derive(Clone)]
pub enum Input {
    /// `card` is the message that holds the button.
    Click { button: Button, reason: String, card: Option<String> },
    /// Without any mention of the bot.
    Text { text: String, replies_to: Option<String> },
}

#[derive(Clone)]
pub enum Answer {
    /// The vote is stored, and the card is about to show it.
    Counted(Message),
    /// Shown to the sender only.
    Private(Message),
    /// Ask the sender for a reason, which comes back as a click on this button.
    AskReason(Button),
    /// The broker has not answered, so a vote may or may not be stored.
    Unconfirmed,
    Silence,
}

impl Answer {
    pub fn message(self) -> Option<Message> {
        match self {
            Self::Counted(message) | Self::Private(message) => Some(message),
            Self::Unconfirmed => Some(Message::new("Not confirmed yet. If the card does not change soon, try again.")),
            Self::AskReason(_) => {
                Some(Message::new("Write what should change in the box, and press the button again."))
            }
            Self::Silence => None,
        }
    }
}

pub type Incoming = mpsc::UnboundedReceiver<(Inbound, oneshot::Sender<Answer>)>;

/// A platform's way to get an [`Answer`]. A running gateway reads the other end, and so does `setup`.
#[derive(Clone)]
pub struct Dispatcher {
    sender: mpsc::UnboundedSender<(Inbound, oneshot::Sender<Answer>)>,
    pub tasks: Tasks,
}

impl Dispatcher {
    pub fn new(tasks: Tasks) -> (Self, Incoming) {
        let (sender, incoming) = mpsc::unbounded_channel();
        (Self { sender, tasks }, incoming)
    }

    pub async fn dispatch(&self, inbound: Inbound) -> Answer {
        let (reply, answer) = oneshot::channel();
        let _stopping = self.sender.send((inbound, reply));
        answer.await.unwrap_or(Answer::Silence)
    }
}

/// Answers `Unconfirmed` if the platform's deadline is near. The vote itself goes on.
pub async fn within_deadline(answer: impl Future<Output = Answer>) -> Answer {
    tokio::time::timeout(ANSWER_TIMEOUT, answer).await.unwrap_or(Answer::Unconfirmed)
}
