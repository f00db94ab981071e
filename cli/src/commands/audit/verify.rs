use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use countersign_client::v1;
use countersign_policy::Shown;
use serde_json::{Value, json};

use super::chain::{Chain, Entry, Fault, FaultKind, Head};
use super::line::{CHANGES, Line, Lines, cell, proof_of, range_of};
use super::source::SourceOptions;
use crate::{Exit, Failure, Global, Outcome};

#[derive(clap::Args)]
pub struct Verify {
    /// An export to check instead of the store, or - for standard input. It needs no broker
    #[arg(conflicts_with = "offline")]
    file: Option<PathBuf>,
    /// A head that an earlier run printed. The trail must still pass through it
    #[arg(long, value_name = "SEQUENCE:HASH")]
    head: Option<Head>,
    #[command(flatten)]
    source: SourceOptions,
}

/// Stops at the first fault. After a gap it reads on, to tell an event that moved from one that is gone.
struct Check {
    chain: Chain,
    fault: Option<Fault>,
}

impl Check {
    fn take(&mut self, entry: Result<Entry, Fault>, also: impl FnOnce(&Entry) -> Result<(), Fault>) {
        match (&self.fault, entry) {
            (None, entry) => self.fault = entry.and_then(|entry| self.chain.push(&entry).and(also(&entry))).err(),
            (Some(gap), Ok(entry)) if gap.kind == FaultKind::Missing && gap.sequence == entry.sequence() => {
                self.fault = Some(FaultKind::Reordered.at(gap.sequence, &gap.detail));
            }
            _ => {}
        }
    }

    fn goes_on(&self) -> bool {
        self.fault.as_ref().is_none_or(|fault| fault.kind == FaultKind::Missing)
    }

    fn report(self, stated_hash: Option<&[u8]>, global: &Global) -> Outcome {
        let Chain { first, last, .. } = self.chain;
        match self.fault.map_or_else(|| self.chain.finish(stated_hash), Err) {
            Ok(head) => {
                let (events, head) = (self.chain.next - first, head.map(|head| head.to_string()));
                let extent = if events == 0 { String::new() } else { format!(", from {first} to {last}") };
                global.finish(
                    &json!({ "intact": true, "events": events, "first": first, "last": last, "head": head }),
                    format_args!(
                        "The trail is intact: {events} events{extent}.\nHead: {}\n\
                         Keep the head elsewhere, and give it to a later check as --head.",
                        head.as_deref().unwrap_or("none")
                    ),
                )
            }
            Err(fault) => {
                let (sequence, word) = (fault.sequence, fault.kind.word());
                global.finish(
                    &json!({ "intact": false, "sequence": sequence, "fault": word, "message": fault.to_string() }),
                    format_args!("The trail is broken: {}.", Shown::line(&fault.to_string())),
                )?;
                Ok(Exit::FOUND_FAULT)
            }
        }
    }
}

impl Verify {
    pub async fn execute(self, global: &Global) -> Outcome {
        if let Some(file) = &self.file {
            let unreadable = |error| Failure::new(Exit::BAD_INPUT, format_args!("{}: {error}", file.display()));
            return check_export(file, self.head).map_err(unreadable)?.report(None, global);
        }
        let mut pages = self.source.pages(global, v1::ListRecordsRequest { page_size: 1000, ..Default::default() })?;
        let v1::ListRecordsResponse { mut records, first, last, checkpoint_hash, head_hash, partial, .. } =
            pages.next().await?.unwrap_or_default();
        if partial {
            let message = "a person sees only a part of the trail; check it with an auditor's or an admin's token";
            return Err(Failure::new(Exit::REFUSED, message));
        }
        let mut check = Check { chain: Chain::new(first, last, Some(checkpoint_hash), self.head), fault: None };
        while check.goes_on() {
            records.into_iter().for_each(|record| check.take(Entry::open(record), |_| Ok(())));
            let Some(page) = pages.next().await? else { break };
            records = page.records;
        }
        check.report(Some(&head_hash), global)
    }
}

fn check_export(file: &Path, kept: Option<Head>) -> io::Result<Check> {
    let mut input = BufReader::new(File::open(if file == "-" { "/dev/stdin".as_ref() } else { file })?);
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume("\u{feff}".len());
    }
    let is_csv = !input.fill_buf()?.trim_ascii_start().starts_with(b"{");
    let mut found = if is_csv { csv_lines(input) } else { json_lines(input) };
    let opening = found.next().transpose()?.unwrap_or_default();
    let (first, last) = range_of(&opening)
        .ok_or_else(|| io::Error::other("it does not begin with an event as `audit export` writes one, in UTF-8"))?;

    let (mut check, mut lines) =
        (Check { chain: Chain::new(first, last, None, kept), fault: None }, Lines::default().covering(first, last));
    for line in std::iter::once(Ok(opening)).chain(found) {
        let (line, place) = (line?, check.chain.next);
        let record =
            proof_of(&line).ok_or_else(|| FaultKind::Altered.at(place, "its line or its proof cannot be read"));
        check.take(record.and_then(Entry::open), |entry| {
            let mut expected = lines.next(entry);
            if entry.event.changes.is_empty() && !line.contains_key(CHANGES) {
                expected.remove(CHANGES);
            }
            if is_csv {
                expected.values_mut().for_each(|value| *value = cell(value).into());
            }
            match expected.keys().chain(line.keys()).find(|field| expected.get(*field) != line.get(*field)) {
                Some(field) => Err(FaultKind::Altered.at(place, format_args!("`{field}` is not what its proof says"))),
                None => Ok(()),
            }
        });
        if !check.goes_on() {
            break;
        }
    }
    Ok(check)
}

/// A line that cannot be parsed comes out without fields.
type Found = Box<dyn Iterator<Item = io::Result<Line>>>;

fn json_lines(input: BufReader<File>) -> Found {
    let lines = input.split(b'\n').filter(|line| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
    Box::new(lines.map(|line| Ok(serde_json::from_slice(&line?).unwrap_or_default())))
}

fn csv_lines(input: BufReader<File>) -> Found {
    let mut reader = csv::Reader::from_reader(input);
    let header = reader.headers().cloned().unwrap_or_default();
    // A card shows a carriage return as an escape, so a real one came with the file's line ends.
    let field = |(name, cell): (&str, &str)| (name.to_owned(), Value::from(cell.replace("\r\n", "\n")));
    Box::new(reader.into_records().map(move |row| {
        match row {
            Ok(row) => Ok(Some(header.iter().zip(&row).map(field).collect::<Line>())
                .filter(|line| line.len() == row.len())
                .unwrap_or_default()),
            Err(error) if error.is_io_error() => Err(error.into()),
            Err(_) => Ok(Line::new()),
        }
    }))
}
