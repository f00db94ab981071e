use std::io::{self, BufWriter, Write};

use super::Times;
use super::chain::Entry;
use super::line::{Lines, cell};
use super::source::SourceOptions;
use crate::output::note;
use crate::{Exit, Global, Outcome};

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
    #[command(flatten)]
    source: SourceOptions,
}

impl Export {
    pub async fn execute(self, global: &Global) -> Outcome {
        let mut pages = self.source.pages(global, self.times.filter())?;
        let mut output = BufWriter::new(io::stdout());
        let (mut lines, mut is_first) = (None, true);
        while let Some(page) = pages.next().await? {
            if page.partial && lines.is_none() {
                note("This is the part of the trail that you see, so `audit verify` will find events missing.");
            }
            let lines = lines.get_or_insert_with(|| Lines::new(page.first, page.last));
            let mut rows = csv::Writer::from_writer(Vec::new());
            for record in page.records {
                let line = lines.next(&Entry::open(record)?);
                match self.format {
                    Format::Jsonl => writeln!(output, "{}", serde_json::Value::from(line))?,
                    Format::Csv => {
                        if is_first {
                            rows.write_record(line.keys()).map_err(io::Error::from)?;
                        }
                        rows.write_record(line.values().map(cell)).map_err(io::Error::from)?;
                    }
                }
                is_first = false;
            }
            rows.flush()?;
            output.write_all(rows.get_ref())?;
        }
        output.flush()?;
        if is_first {
            note("There are no events in that time.");
        }
        Ok(Exit::OK)
    }
}
