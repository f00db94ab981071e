//! The jobs file.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_client::unseen_cause;
use countersign_client::v1::Overlap;
use serde::Deserialize;
use toml::Spanned;

use crate::schedule::Schedule;
use crate::values::{
    Command, Expression, IfMissed, IfOverlapping, Interval, Missed, Name, On, Placement, Shell, Target, Text, Variable,
    Zone,
};

const FILE_BYTES_MAX: u64 = 4 << 20;
const JOBS_MAX: usize = 10_000;
const TARGETS_MAX: usize = 32;
/// The broker is told of all jobs in one call, and `[defaults]` can make that far larger than the file.
const DECLARED_BYTES_MAX: usize = 2 << 20;
pub(crate) const SHELL: &str = "/bin/sh";
const START_DEADLINE: Duration = Duration::from_mins(1);
const KILL_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub struct Job {
    pub name: String,
    pub schedule: Schedule,
    pub(crate) command: String,
    pub(crate) shell: String,
    /// Absolute, or starting with `~`.
    pub(crate) directory: PathBuf,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) user: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) kill_after: Duration,
    /// `None` is any.
    pub(crate) sites: Option<Vec<String>>,
    pub(crate) placement: Placement,
    pub(crate) overlap: Overlap,
    pub(crate) missed: Missed,
    pub(crate) start_deadline: Duration,
    pub(crate) notify: Vec<String>,
    pub(crate) run_on_approval: bool,
    pub(crate) unconfined: bool,
    pub(crate) ask_ahead: Option<Duration>,
}

impl Job {
    /// For the card.
    pub(crate) fn description(&self) -> String {
        let user = self.user.as_ref().map(|user| format!(", as the user {user}")).unwrap_or_default();
        format!(
            "The scheduled job {} ({}, {}){user}.",
            self.name,
            self.schedule.expression(),
            self.schedule.time_zone()
        )
    }

    /// Each text takes up to three more bytes in protobuf.
    fn declared_bytes(&self) -> usize {
        let own = [self.name.as_str(), self.schedule.expression(), self.schedule.time_zone()];
        own.into_iter().chain(self.notify.iter().map(String::as_str)).map(|text| text.len() + 3).sum()
    }
}

/// The jobs of one file, by name.
pub struct Jobs(pub Vec<Job>);

#[derive(Debug, thiserror::Error)]
pub enum JobsError {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("{path}, line {line}: {message}")]
    Invalid { path: PathBuf, line: usize, message: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    defaults: RawJob,
    #[serde(default)]
    jobs: BTreeMap<Name, Spanned<RawJob>>,
}

/// A job as it is raw, or the defaults for all.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [jobs.backup]")]
struct RawJob {
    schedule: Option<Expression>,
    time_zone: Option<Zone>,
    command: Option<Command>,
    shell: Option<Shell>,
    directory: Option<Text>,
    #[serde(default)]
    env: BTreeMap<Variable, Text>,
    user: Option<Text>,
    timeout: Option<Interval>,
    kill_after: Option<Interval>,
    sites: Option<Vec<String>>,
    on: Option<On>,
    overlap: Option<IfOverlapping>,
    missed: Option<IfMissed>,
    start_deadline: Option<Interval>,
    notify: Option<Vec<Target>>,
    run_on_approval: Option<bool>,
    unconfined: Option<bool>,
    ask_ahead: Option<Interval>,
}

impl Jobs {
    pub fn load(path: &Path) -> Result<Self, JobsError> {
        Self::parse(&Self::read(path)?, path)
    }

    /// The text of a jobs file or a crontab.
    pub fn read(path: &Path) -> Result<String, JobsError> {
        Self::read_from(std::fs::File::open(path).map_err(|error| JobsError::Read(path.into(), error))?, path)
    }

    /// `name` is for errors.
    pub fn read_from(source: impl Read, name: &Path) -> Result<String, JobsError> {
        match io::read_to_string(source.take(FILE_BYTES_MAX + 1)) {
            Ok(text) if text.len() as u64 > FILE_BYTES_MAX => Err(io::Error::other("it is over the limit of 4 MiB")),
            read => read,
        }
        .map_err(|error| JobsError::Read(name.into(), error))
    }

    /// A relative `directory` starts at the folder of `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, JobsError> {
        // The parser's own report would quote the line, which may hold a secret.
        let invalid = |offset: usize, message: String| {
            let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
            JobsError::Invalid { path: path.into(), line, message }
        };
        let file: File = toml::from_str(text).map_err(|error| {
            let offset = error.span().unwrap_or_default().start;
            let cause = unseen_cause(text, offset).map(|cause| format!("; {cause}"));
            invalid(offset, format!("{}{}", error.message(), cause.unwrap_or_default()))
        })?;
        let mut folder = std::path::absolute(path).map_err(|error| JobsError::Read(path.into(), error))?;
        folder.pop();
        let (mut jobs, mut declared_bytes) = (Vec::new(), 0);
        for (Name(name), raw) in file.jobs {
            let offset = raw.span().start;
            if jobs.len() == JOBS_MAX {
                return Err(invalid(offset, format!("the file is over the limit of {JOBS_MAX} jobs")));
            }
            let job = raw.into_inner().into_job(&name, file.defaults.clone(), &folder);
            let job = job.map_err(|why| invalid(offset, format!("the job {name} {why}")))?;
            declared_bytes += job.declared_bytes();
            if declared_bytes > DECLARED_BYTES_MAX {
                let why = "the jobs' names, schedules and `notify` targets are together over the limit of 2 MiB";
                return Err(invalid(offset, why.into()));
            }
            jobs.push(job);
        }
        Ok(Self(jobs))
    }
}

impl RawJob {
    fn into_job(self, name: &str, defaults: Self, folder: &Path) -> Result<Job, String> {
        macro_rules! value {
            ($key:ident) => {
                self.$key.or(defaults.$key).map(|value| value.0)
            };
        }
        let expression = value!(schedule).ok_or("has no `schedule`")?;
        let schedule = Schedule::new(&expression, value!(time_zone).as_deref().unwrap_or("UTC"));
        let directory = PathBuf::from(value!(directory).unwrap_or("~".into()));
        let notify = self.notify.or(defaults.notify).unwrap_or_default();
        if notify.len() > TARGETS_MAX {
            return Err(format!("is over the limit of {TARGETS_MAX} `notify` targets"));
        }
        let sites = self.sites.or(defaults.sites);
        if sites.as_ref().is_some_and(Vec::is_empty) {
            return Err("has no site in `sites`, and would never run; leave the key out for all sites".into());
        }
        Ok(Job {
            name: name.into(),
            schedule: schedule.map_err(|error| format!("cannot run: {error}"))?,
            command: value!(command).ok_or("has no `command`")?,
            shell: value!(shell).unwrap_or(SHELL.into()),
            directory: if directory.starts_with("~") { directory } else { folder.join(directory) },
            env: defaults.env.into_iter().chain(self.env).map(|(name, value)| (name.0, value.0)).collect(),
            user: value!(user),
            timeout: value!(timeout),
            kill_after: value!(kill_after).unwrap_or(KILL_AFTER),
            sites,
            placement: value!(on).unwrap_or(Placement::One),
            overlap: value!(overlap).unwrap_or(Overlap::Skip),
            missed: value!(missed).unwrap_or(Missed::Skip),
            start_deadline: value!(start_deadline).unwrap_or(START_DEADLINE),
            notify: notify.into_iter().map(|target| target.0).collect(),
            run_on_approval: self.run_on_approval.or(defaults.run_on_approval).unwrap_or_default(),
            unconfined: self.unconfined.or(defaults.unconfined).unwrap_or_default(),
            ask_ahead: value!(ask_ahead),
        })
    }
}
