//! `audit list`, `export` and `verify`.

mod chain;
mod export;
mod line;
mod source;
mod verify;

use std::time::SystemTime;

use countersign_client::Word;
use countersign_client::time::{Timestamp, timestamp};
use countersign_client::v1::{self, EventKind};
use countersign_policy::Shown;

use self::chain::Entry;
pub(super) use self::source::SourceOptions;
use crate::output::{note, text};
use crate::{Global, Outcome};

const ACTION_WIDTH: usize = 80;

#[derive(clap::Subcommand)]
pub enum Audit {
    /// List the latest events
    List(List),
    /// Write the trail as JSON Lines or CSV, with cards and the proof that `verify` checks
    Export(export::Export),
    /// Check the hash chain of the store or of an export, and print its head
    Verify(verify::Verify),
}

impl Audit {
    pub async fn execute(self, global: &Global) -> Outcome {
        match self {
            Self::List(command) => command.execute(global).await,
            Self::Export(command) => command.execute(global).await,
            Self::Verify(command) => command.execute(global).await,
        }
    }
}

#[derive(clap::Args)]
struct Times {
    /// From this time on: an age such as 12h, a date, or a time in UTC such as 2026-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    until: Option<Timestamp>,
}

impl Times {
    fn filter(&self) -> v1::ListRecordsRequest {
        v1::ListRecordsRequest { since: self.since, until: self.until, page_size: 1000, ..Default::default() }
    }
}

pub(super) fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    let time = ago.or_else(|| super::date_or_time(text).ok());
    time.map(timestamp).ok_or("expected an age such as 12h, a date such as 2026-01-31, or 2026-01-31T09:00:00Z")
}

fn parse_kind(word: &str) -> Result<EventKind, String> {
    EventKind::from_word(word).ok_or_else(|| {
        let kinds = (1..=255).filter_map(|number| EventKind::try_from(number).ok());
        format!("expected one of {}", kinds.map(Word::word).collect::<Vec<_>>().join(", "))
    })
}

#[derive(clap::Args)]
pub struct List {
    /// Only these kinds, such as approved,denied
    #[arg(long, value_delimiter = ',', value_parser = parse_kind)]
    kind: Vec<EventKind>,
    /// Only this request's
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this session's, or this job's
    #[arg(long, value_name = "S")]
    session: Option<String>,
    /// Only what this person or token did
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only where this rule matched
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    #[command(flatten)]
    times: Times,
    /// How many at most
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    source: SourceOptions,
}

impl List {
    async fn execute(self, global: &Global) -> Outcome {
        let filter = v1::ListRecordsRequest {
            newest_first: true,
            kinds: self.kind.into_iter().map(Into::into).collect(),
            request_id: self.request.unwrap_or_default(),
            agent: self.agent.unwrap_or_default(),
            session: self.session.unwrap_or_default(),
            actor: self.actor.unwrap_or_default(),
            rule: self.rule.unwrap_or_default(),
            page_size: self.limit.saturating_add(1).min(1000) as u32,
            ..self.times.filter()
        };
        let (mut pages, mut records) = (self.source.pages(global, filter)?, Vec::new());
        while records.len() <= self.limit
            && let Some(page) = pages.next().await?
        {
            records.extend(page.records);
        }
        if records.len() > self.limit {
            note(format_args!("These are the latest {}. --limit shows more.", self.limit));
            records.truncate(self.limit);
        }
        let entries = records.into_iter().rev().map(Entry::open).collect::<Result<Vec<_>, _>>()?;
        let rows: Vec<_> = entries.iter().map(row).collect();
        let lines: Vec<_> = entries.iter().map(|entry| line::describe(entry, entry.card.as_ref())).collect();
        global.finish(&lines, if rows.is_empty() { "No events.".into() } else { rows.join("\n") })
    }
}

fn row(entry: &Entry) -> String {
    let action = entry.card.as_ref().map(|card| format!(": {}", Shown::line(&card.body))).unwrap_or_default();
    let action = console::truncate_str(&action, ACTION_WIDTH, "…");
    format!("{:>6}  {}{action}", entry.record.sequence, text::event(&entry.event).trim_end())
}
