use countersign_client::v1::{self, Decision, Scope, State};
use countersign_client::{Action, Client, Context, Error, rpc};

pub const SESSION: &str = "story";

/// Cards for [`refund`], to end a policy with.
pub const REFUNDS: &str = r#"
[tools.refund]
title = "Refund {amount} EUR to {customer}"
fields = ["customer", "amount"]
editable = ["amount", "message", "urgent"]
"#;

/// A command to ask about, in a place that does not exist. Nothing runs it.
pub fn shell(command: &str) -> Action {
    nowhere(Action::shell(command))
}

pub fn tool(name: &str, args: &impl ToString) -> Action {
    nowhere(Action::tool(name, args.to_string()))
}

/// `amount` is JSON.
pub fn refund(amount: &str) -> Action {
    tool("refund", &format!(r#"{{"amount":{amount},"customer":"Ana"}}"#))
}

fn nowhere(action: Action) -> Action {
    action.in_project("/nowhere/project").in_directory("/nowhere/project").with_home("/nowhere/home").at_site("here")
}

/// So many bytes of words that hardly compress.
pub fn noise(bytes: usize) -> String {
    (1..=bytes).map(|at| if at % 16 == 0 { ' ' } else { char::from(rand::random_range(b'a'..=b'z')) }).collect()
}

/// Single calls, short enough for a test to read as a story.
#[expect(async_fn_in_trait, reason = "only `Client` implements it")]
pub trait Calls {
    async fn try_submit(
        &self,
        action: &Action,
        change: impl FnOnce(&mut v1::SubmitRequest),
    ) -> Result<v1::SubmitResponse, Error>;
    async fn try_vote(&self, vote: v1::VoteRequest) -> Result<v1::VoteResponse, Error>;
    /// All that are kept.
    async fn events(&self) -> Vec<v1::Event>;

    /// In a chat, in [`SESSION`].
    async fn ask_for(&self, action: &Action) -> v1::Request {
        self.try_submit(action, |_| {}).await.unwrap().request.unwrap()
    }

    async fn ask(&self, command: &str) -> v1::Request {
        self.ask_for(&shell(command)).await
    }

    /// Asks, and returns the id of the request, which must be pending.
    async fn hold(&self, command: &str) -> String {
        let request = self.ask(command).await;
        assert_eq!(request.state(), State::Pending, "{request:#?}");
        request.id
    }

    /// As an asker that accepts edits.
    async fn hold_editable(&self, action: &Action) -> String {
        let request = self.try_submit(action, |submit| submit.accepts_edits = true).await.unwrap().request.unwrap();
        assert_eq!(request.state(), State::Pending, "{request:#?}");
        request.id
    }

    async fn try_edit(&self, id: &str, edits: &[(&str, &str)]) -> Result<v1::VoteResponse, Error> {
        let edits = edits.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.try_vote(v1::VoteRequest {
            id: id.into(),
            decision: Decision::Approve.into(),
            edits,
            ..Default::default()
        })
        .await
    }

    async fn try_approve(&self, id: &str, scope: Scope) -> Result<v1::VoteResponse, Error> {
        self.try_vote(v1::VoteRequest {
            id: id.into(),
            decision: Decision::Approve.into(),
            scope: scope.into(),
            ..Default::default()
        })
        .await
    }

    async fn approve(&self, id: &str, scope: Scope) -> v1::VoteResponse {
        self.try_approve(id, scope).await.unwrap()
    }

    async fn deny(&self, id: &str, reason: &str) -> v1::VoteResponse {
        let vote = v1::VoteRequest {
            id: id.into(),
            decision: Decision::Deny.into(),
            reason: reason.into(),
            ..Default::default()
        };
        self.try_vote(vote).await.unwrap()
    }
}

impl Calls for Client {
    async fn try_submit(
        &self,
        action: &Action,
        change: impl FnOnce(&mut v1::SubmitRequest),
    ) -> Result<v1::SubmitResponse, Error> {
        let (action, session, context) = (Some(action.to_wire()), SESSION.into(), Context::Chat.into());
        let mut submit = v1::SubmitRequest { action, session, context, ..Default::default() };
        change(&mut submit);
        rpc!(self, approvals.submit, submit).await
    }

    async fn try_vote(&self, vote: v1::VoteRequest) -> Result<v1::VoteResponse, Error> {
        rpc!(self, approvals.vote, vote).await
    }

    async fn events(&self) -> Vec<v1::Event> {
        let (mut events, mut after) = (Vec::new(), None);
        loop {
            let page =
                rpc!(self, approvals.list_events, v1::ListEventsRequest { after, page_size: 1000, min_cursor: None })
                    .await
                    .unwrap();
            events.extend(page.events);
            if !page.more {
                return events;
            }
            after = page.cursor;
        }
    }
}
