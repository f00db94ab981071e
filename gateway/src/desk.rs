//! Where platforms hand in what people do.

use std::time::Duration;

use countersign_client::CancellationToken;
use countersign_client::v1::Identity;
use tokio::sync::{mpsc, oneshot};

use crate::message::{Button, Message};

/// Leaves a second of the three that platforms allow for the way back.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Inbound {
    pub from: Identity,
    /// As a target spells it after the platform's name. Empty if it is not known.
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
    /// For the sender's eyes only.
    Private(Message),
    /// The sender may deny this request, and is to be asked why. The button is what their words are to go with.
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

pub type Arrivals = mpsc::UnboundedReceiver<(Inbound, oneshot::Sender<Answer>)>;

#[derive(Clone)]
pub struct Desk {
    arrivals: mpsc::UnboundedSender<(Inbound, oneshot::Sender<Answer>)>,
    pub stopping: CancellationToken,
}

impl Desk {
    pub fn open(stopping: CancellationToken) -> (Self, Arrivals) {
        let (arrivals, receiver) = mpsc::unbounded_channel();
        (Self { arrivals, stopping }, receiver)
    }

    pub async fn answer(&self, inbound: Inbound) -> Answer {
        let (reply, answer) = oneshot::channel();
        let _stopping = self.arrivals.send((inbound, reply));
        answer.await.unwrap_or(Answer::Silence)
    }

    /// Runs `work` on a task of its own, which ends with the gateway.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }
}

/// Within a platform's deadline. A vote that takes longer goes on, and is not yet called stored.
pub async fn in_time(answer: impl Future<Output = Answer>) -> Answer {
    tokio::time::timeout(ANSWER_WITHIN, answer).await.unwrap_or(Answer::Unconfirmed)
}
