//! Puts one request to the person at the terminal.

use std::io::{self, Write};

use console::style;
use countersign_client::v1::{self, Decision, Reason, Scope};
use countersign_client::{Client, Word, rpc};
use rustix::termios::{QueueSelector, tcflush};
use tokio::sync::mpsc;

use crate::Failure;
use crate::output::{card, print, text};

pub enum Answer {
    Vote(v1::VoteRequest),
    Skip,
    Quit,
}

pub struct Prompt {
    lines: mpsc::UnboundedReceiver<String>,
}

impl Prompt {
    pub fn new() -> Self {
        let (sender, lines) = mpsc::unbounded_channel();
        std::thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { lines }
    }

    pub async fn ask(&mut self, request: &v1::Request) -> Result<Answer, Failure> {
        self.show(request)?;
        let fields = request.card.iter().flat_map(|card| &card.fields);
        let editable = Vec::from_iter(fields.filter(|field| field.input.is_some()));
        let scopes = request.scopes().map(Word::word);
        let wider = request.card.as_ref().and_then(|card| card.similar.as_ref()).map(|_| "wider".to_owned());
        let edit = editable.first().map(|_| "edit".to_owned());
        let words: Vec<String> =
            scopes.chain(wider).chain(edit).chain(["deny", "changes", "next", "quit"].map(String::from)).collect();
        let choices: Vec<_> =
            words.iter().map(|word| format!("[{}]{}", style(&word[..1]).bold(), &word[1..])).collect();
        loop {
            let Some(line) = self.read(&format!("{} {}? ", request.id, choices.join(", "))).await? else {
                return Ok(Answer::Quit);
            };
            let typed = line.trim().to_lowercase();
            let mut vote =
                v1::VoteRequest { id: request.id.clone(), edits_seen: request.edits_count(), ..Default::default() };
            // Whole words or initials only: "no" must not pass for anything, nor "approve" for "always".
            match words.iter().find(|word| **word == typed || word[..1] == typed).map(String::as_str) {
                None => continue,
                Some("next") => return Ok(Answer::Skip),
                Some("quit") => return Ok(Answer::Quit),
                Some("deny") => {
                    vote.set_decision(Decision::Deny);
                    vote.reason = self.read("Reason, if any: ").await?.unwrap_or_default();
                }
                Some("changes") => {
                    vote.set_decision(Decision::Deny);
                    (vote.reason, vote.revise) = (self.read("What should change? ").await?.unwrap_or_default(), true);
                }
                Some("edit") => {
                    vote.set_decision(Decision::Approve);
                    for field in &editable {
                        let Some(typed) = self.read(&format!("{} (Enter keeps it): ", field.label)).await? else {
                            return Ok(Answer::Quit);
                        };
                        vote.edits.extend((!typed.trim().is_empty()).then(|| (field.name.clone(), typed)));
                    }
                    // Pressing Enter through every field is no approval.
                    if vote.edits.is_empty() {
                        continue;
                    }
                }
                Some("wider") => {
                    vote.set_decision(Decision::Approve);
                    vote.set_scope(request.scopes().max().unwrap_or(Scope::Once));
                    vote.similar = true;
                }
                Some(scope) => {
                    vote.set_decision(Decision::Approve);
                    vote.set_scope(Scope::from_word(scope).unwrap_or(Scope::Once));
                }
            }
            return Ok(Answer::Vote(vote));
        }
    }

    pub async fn confirm(&mut self, request: &v1::Request) -> Result<bool, Failure> {
        self.show(request)?;
        let answer = self.read(&format!("{} edited this. Approve it as it is now? [y/N] ", request.editors())).await?;
        Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
    }

    /// What was typed before this card was on the screen is no answer to it.
    fn show(&mut self, request: &v1::Request) -> Result<(), Failure> {
        tcflush(io::stdin(), QueueSelector::IFlush).map_err(io::Error::from)?;
        while self.lines.try_recv().is_ok() {}
        Ok(print(format_args!("\n{}", card::render(request)))?)
    }

    /// Ends when the person closes the input or asks to quit. Anything else is dropped.
    pub async fn quit(&mut self) {
        while self.lines.recv().await.is_some_and(|line| !matches!(line.trim(), "q" | "quit")) {}
    }

    async fn read(&mut self, question: &str) -> io::Result<Option<String>> {
        write!(io::stdout(), "{question}")?;
        io::stdout().flush()?;
        Ok(self.lines.recv().await)
    }
}

/// Sends a vote and says what became of it. Answers false if the card should be shown again.
pub async fn cast(client: &Client, vote: v1::VoteRequest) -> Result<bool, Failure> {
    let cast = rpc!(client, approvals.vote, vote).await;
    match &cast {
        Ok(response) => print(text::vote_result(response))?,
        Err(error) => print(style(error).red())?,
    }
    let is_mendable = |reason| matches!(reason, Reason::Invalid | Reason::Edited | Reason::EditRefused);
    Ok(!cast.is_err_and(|error| error.reason().is_none_or(is_mendable)))
}
