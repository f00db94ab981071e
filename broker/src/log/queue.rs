//! Commands on their way into the log, gathered so that many share one write.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use countersign_proto::v1::Cursor;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Committed, LogError, Ticket};
use crate::ledger::{Command, Output, Rejection};

const BATCH_MAX: usize = 1024;
/// How long commands that nobody waits for may gather.
const LINGER: Duration = Duration::from_millis(20);

type Reply = oneshot::Sender<Result<Committed<Output>, LogError>>;

pub struct Queued {
    pub command: Command,
    pub reply: Option<Reply>,
    pub ticket: Ticket,
}

pub enum Message {
    Command(Queued),
    Stop,
}

pub struct Queue {
    pub messages: Receiver<Message>,
    /// Rung after each message that must not linger.
    pub hurry: Receiver<()>,
    /// Known here before `Stop` has come through.
    pub stopping: CancellationToken,
}

#[derive(Default)]
pub struct CommandBatch {
    pub commands: Vec<Command>,
    pub callers: Callers,
    pub is_last: bool,
}

#[derive(Default)]
pub struct Callers(Vec<(Option<Reply>, Ticket)>);

impl Queue {
    /// Blocks until there are commands, or until `close_at`.
    pub fn next_batch(&self, close_at: Option<Instant>) -> CommandBatch {
        let mut batch = CommandBatch::default();
        while batch.commands.is_empty() && !batch.is_last {
            let message = match close_at {
                None => self.messages.recv().map_err(Into::into),
                Some(close_at) => self.messages.recv_timeout(close_at - Instant::now()),
            };
            match message {
                Err(RecvTimeoutError::Timeout) => return batch,
                message => batch.add(message.unwrap_or(Message::Stop)),
            }
        }
        self.top_up(&mut batch);
        if batch.has_room() && batch.callers.0.iter().all(|(reply, _)| reply.is_none()) {
            // Waiting on the messages themselves would wake this thread for each audit record.
            let _lingered = self.hurry.recv_timeout(close_at.map_or(LINGER, |at| LINGER.min(at - Instant::now())));
            self.top_up(&mut batch);
        }
        batch
    }

    fn top_up(&self, batch: &mut CommandBatch) {
        while batch.has_room()
            && let Ok(message) = self.messages.try_recv()
        {
            batch.add(message);
        }
    }
}

impl CommandBatch {
    fn has_room(&self) -> bool {
        self.commands.len() < BATCH_MAX && !self.is_last
    }

    /// Fails the commands that are not vital, and answers whether there were any.
    pub fn shed(&mut self, error: impl Fn() -> LogError) -> bool {
        let all = std::mem::take(&mut self.commands).into_iter().zip(std::mem::take(&mut self.callers.0));
        let (vital, others): (Vec<_>, Vec<_>) = all.partition(|(_, (_, ticket))| ticket.is_vital);
        (self.commands, self.callers.0) = vital.into_iter().unzip();
        let any = !others.is_empty();
        for reply in others.into_iter().filter_map(|(_, (reply, _))| reply) {
            let _caller_left = reply.send(Err(error()));
        }
        any
    }

    fn add(&mut self, message: Message) {
        match message {
            // Its caller has given up, and may have gone on through another broker.
            Message::Command(queued) if queued.reply.as_ref().is_some_and(Reply::is_closed) => {}
            Message::Command(Queued { command, reply, ticket }) => {
                self.commands.push(command);
                self.callers.0.push((reply, ticket));
            }
            Message::Stop => self.is_last = true,
        }
    }
}

impl Callers {
    pub fn answer(self, answers: Vec<Result<Output, Rejection>>, cursor: Cursor) {
        for ((reply, ticket), answer) in self.0.into_iter().zip(answers) {
            drop(ticket.room);
            if let Some(reply) = reply {
                let _caller_left = reply.send(answer.map(|answer| Committed { answer, cursor }).map_err(Into::into));
            }
        }
    }
}
