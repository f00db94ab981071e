use std::io::{self, BufWriter, Write};
use std::time::Duration;

use countersign_client::v1::{self, Cursor};

use super::Times;
use super::chain::Entry;
use super::line::{Lines, cell};
use super::source::SourceOptions;
use crate::output::note;
use crate::{Exit, Failure, Global, Outcome};

const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
}

#[derive(clap::Args)]
pub struct Export {
    #[arg(long, ignore_case = true, default_value = "jsonl")]
    format: Format,
    #[command(flatten)]
    times: Times,
    /// Begin after the line with this `epoch` and `sequence`
    #[arg(long, value_name = "EPOCH-SEQUENCE", conflicts_with_all = ["since", "offline"])]
    after: Option<Cursor>,
    /// Go on with each new event, through any outage
    #[arg(long, conflicts_with_all = ["until", "offline"])]
    follow: bool,
    #[command(flatten)]
    source: SourceOptions,
}

#[derive(Default)]
struct Progress {
    after: Option<Cursor>,
    lines: Option<Lines>,
    has_written: bool,
}

impl Export {
    pub async fn execute(self, global: &Global) -> Outcome {
        let mut progress = Progress { after: self.after, ..Progress::default() };
        self.catch_up(&mut progress, global).await?;
        if !self.follow {
            if !progress.has_written {
                note("There are no events in that time.");
            }
            return Ok(Exit::OK);
        }
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            match self.catch_up(&mut progress, global).await {
                Err(failure) if failure.is_passing() => note(failure.message()),
                caught_up => caught_up?,
            }
        }
    }

    async fn catch_up(&self, progress: &mut Progress, global: &Global) -> Result<(), Failure> {
        let first = progress.after.map_or(0, |after| after.sequence.saturating_add(1));
        let mut pages = self.source.pages(global, v1::ListRecordsRequest { first, ..self.times.filter() })?;
        let mut page = pages.next().await?.unwrap_or_default();
        if let Some(after) = progress.after
            && !self.goes_on_from(after, &page, global).await?
        {
            let message = format!("the trail does not go on from {after}: retention or a restore has removed events");
            return Err(Failure::new(Exit::BAD_INPUT, message));
        }
        if page.partial && progress.lines.is_none() {
            note("This is the part of the trail that you see, so `audit verify` will find events missing.");
        }
        progress.lines = Some(progress.lines.take().unwrap_or_default().covering(page.first, page.last));
        loop {
            let sequence = if page.next == 0 { page.last } else { page.next - 1 };
            self.write(page.records, progress)?;
            progress.after = page.cursor.map(|head| Cursor { sequence, ..head });
            let Some(next) = pages.next().await? else { return Ok(()) };
            page = next;
        }
    }

    async fn goes_on_from(
        &self,
        after: Cursor,
        page: &v1::ListRecordsResponse,
        global: &Global,
    ) -> Result<bool, Failure> {
        let head = page.cursor.unwrap_or_default();
        if after.sequence > head.sequence || (self.times.since.is_none() && page.first > after.sequence + 1) {
            return Ok(false);
        }
        if after.epoch == head.epoch {
            return Ok(true);
        }
        // A restore keeps the events of its backup, and gives the later sequences to others.
        let (first, last) = (after.sequence, after.sequence);
        let mut pages = self.source.pages(global, v1::ListRecordsRequest { first, last, ..Default::default() })?;
        let record = pages.next().await?.and_then(|page| page.records.into_iter().next());
        Ok(record.map(Entry::open).transpose()?.is_some_and(|entry| entry.event.cursor == Some(after)))
    }

    fn write(&self, records: Vec<v1::Record>, progress: &mut Progress) -> Result<(), Failure> {
        let (mut output, mut rows) = (BufWriter::new(io::stdout()), csv::Writer::from_writer(Vec::new()));
        for record in records {
            let line = progress.lines.get_or_insert_default().next(&Entry::open(record)?);
            match self.format {
                Format::Jsonl => writeln!(output, "{}", serde_json::Value::from(line))?,
                Format::Csv => {
                    if !progress.has_written {
                        rows.write_record(line.keys()).map_err(io::Error::from)?;
                    }
                    rows.write_record(line.values().map(cell)).map_err(io::Error::from)?;
                }
            }
            progress.has_written = true;
        }
        rows.flush()?;
        output.write_all(rows.get_ref())?;
        Ok(output.flush()?)
    }
}
