//! When a job is due. Nothing here reads a clock.

use std::time::SystemTime;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

const EXPRESSION_BYTES_MAX: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error("the schedule is not valid ({0}); it looks like \"30 2 * * mon-fri\" or \"@daily\"")]
    Expression(String),
    #[error("{0:?} is not a time zone; it looks like \"Europe/Paris\" or \"UTC\"")]
    TimeZone(String),
}

/// A cron expression in a time zone.
#[derive(Clone, Debug)]
pub struct Schedule {
    expression: String,
    cron: Cron,
    zone: TimeZone,
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        (self.expression(), self.time_zone()) == (other.expression(), other.time_zone())
    }
}

impl Schedule {
    pub fn new(expression: &str, time_zone: &str) -> Result<Self, ScheduleError> {
        let invalid = |why: &str| ScheduleError::Expression(why.trim_end_matches('.').into());
        if expression.len() > EXPRESSION_BYTES_MAX {
            return Err(invalid("it is over the limit of 256 bytes"));
        }
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        // As in classic cron, `30 2,14 * * *` runs twice a day even when the clocks change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(&with_classic_days(&expression)).map_err(|error| invalid(&error.to_string()))?;
        let schedule = Self { expression, cron, zone: zone(time_zone)? };
        schedule.after(SystemTime::UNIX_EPOCH).ok_or_else(|| invalid("no date ever matches it"))?;
        Ok(schedule)
    }

    pub fn expression(&self) -> &str {
        &self.expression
    }

    pub fn time_zone(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The first slot later than `time`.
    pub fn after(&self, time: SystemTime) -> Option<SystemTime> {
        instant(&self.cron.find_next_occurrence(&self.local(time)?, false).ok()?)
    }

    /// Every slot later than `time`.
    pub fn slots_after(&self, time: SystemTime) -> impl Iterator<Item = SystemTime> {
        std::iter::successors(self.after(time), |slot| self.after(*slot))
    }

    /// The last `limit` slots later than `start` and no later than `end`, oldest first.
    pub fn last_between(&self, start: SystemTime, end: SystemTime, limit: usize) -> Vec<SystemTime> {
        // Only forward searches are used, so that a clock change gives the same slots as it did live.
        let within = |from| self.slots_after(from).take_while(|slot| *slot <= end);
        let whole = end.duration_since(start).unwrap_or_default();
        let mut span = std::time::Duration::from_secs(limit.max(1) as u64);
        while span < whole && within(end - span).take(limit).count() < limit {
            span *= 2;
        }
        let mut slots: Vec<_> = within(end - span.min(whole)).collect();
        slots.drain(..slots.len().saturating_sub(limit));
        slots
    }

    /// As the clocks of its zone show it.
    pub fn show(&self, time: SystemTime) -> String {
        self.local(time).map(|local| local.strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()).unwrap_or_default()
    }

    /// To the second, as slots are.
    fn local(&self, time: SystemTime) -> Option<ZonedDateTime> {
        let second = Timestamp::try_from(time).ok()?.as_second();
        Some(Timestamp::from_second(second).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

/// Classic cron wants both days to match if either starts with a star, and else one of them. `+` asks for both.
fn with_classic_days(expression: &str) -> String {
    let mut fields: Vec<String> = expression.split(' ').map(Into::into).collect();
    let day_at = if fields.len() > 5 { 3 } else { 2 };
    if let Some([day, _, weekday, ..]) = fields.get_mut(day_at..)
        && [&day, &weekday].iter().all(|field| !["*", "?"].contains(&field.as_str()))
        && (day.starts_with('*') || weekday.starts_with('*'))
        && !weekday.starts_with('+')
    {
        weekday.insert(0, '+');
    }
    fields.join(" ")
}

fn instant(local: &ZonedDateTime) -> Option<SystemTime> {
    local.timestamp().try_into().ok()
}

pub(crate) fn zone(name: &str) -> Result<TimeZone, ScheduleError> {
    let zone = TimeZone::get(name.trim()).ok().filter(|zone| zone.iana_name().is_some());
    zone.ok_or_else(|| ScheduleError::TimeZone(name.into()))
}

/// The IANA name of this host's zone.
pub fn system_time_zone() -> Option<String> {
    TimeZone::try_system().ok()?.iana_name().map(Into::into)
}
