//! Past actions, read from the audit trail so that a policy can judge them again.

use countersign_broker::wire;
use countersign_client::time::{Timestamp, system_time};
use countersign_client::v1::{self, EventKind};
use countersign_policy::{Action, Asker, Judgement, Policy};
use prost::Message;

use crate::commands::audit::{SourceOptions, parse_time};
use crate::output::note;
use crate::{Failure, Global};

#[derive(clap::Args)]
pub struct Period {
    /// From this time on: an age such as 12h, a date, or a time in UTC
    #[arg(long, value_name = "WHEN", value_parser = parse_time, default_value = "7d")]
    since: Timestamp,
    /// Only this agent's actions
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    source: SourceOptions,
}

pub struct Past {
    pub action: Action,
    /// The one that policy gave at the time.
    pub verdict: String,
    job: String,
    broker_home: String,
    spent: Vec<String>,
}

impl Past {
    fn of(v1::PastAction { action, verdict, job, read_only_hint, broker_home, spent }: v1::PastAction) -> Option<Self> {
        Some(Self { action: wire::recorded(action?, read_only_hint).ok()?, verdict, job, broker_home, spent })
    }

    /// At the time that it was asked for, and with the budgets as they then stood.
    pub fn judge(&self, policy: &Policy, event: &v1::Event) -> Judgement {
        let (Self { job, broker_home, spent, .. }, time) = (self, event.time.and_then(system_time));
        let asker = Asker { job, broker_home, spent, time, ..Asker::new(&event.agent, wire::context(event.context())) };
        policy.judge(&self.action, &asker)
    }
}

impl Period {
    /// The policy in force. Whoever may not read the trail is told that first.
    pub async fn policy(&self, global: &Global) -> Result<Policy, Failure> {
        let one = v1::ListRecordsRequest { page_size: 1, ..Default::default() };
        self.source.pages(global, one)?.next().await?;
        Ok(super::in_force(global).await?.policy)
    }

    /// Hands over each asking with its action, and each denial without one, oldest first.
    pub async fn read(&self, global: &Global, mut each: impl FnMut(v1::Event, Option<Past>)) -> Result<(), Failure> {
        let filter = v1::ListRecordsRequest {
            since: Some(self.since),
            agent: self.agent.clone().unwrap_or_default(),
            kinds: [EventKind::Allowed, EventKind::Refused, EventKind::Pending, EventKind::Denied]
                .map(Into::into)
                .into(),
            page_size: 1000,
            with_actions: true,
            ..Default::default()
        };
        let (mut pages, mut lost) = (self.source.pages(global, filter)?, 0);
        while let Some(page) = pages.next().await? {
            for record in page.records {
                let event = v1::Event::decode(record.event.as_slice()).unwrap_or_default();
                match record.action.and_then(Past::of) {
                    None if event.kind() != EventKind::Denied => {
                        lost += usize::from(!event.card_hash.is_empty() || record.damaged)
                    }
                    past => each(event, past),
                }
            }
        }
        if lost > 0 {
            let left_out = super::counted(lost, "action");
            note(format_args!("note: {left_out} left out, as too large to keep, damaged, or recorded by 0.1.0"));
        }
        Ok(())
    }
}
