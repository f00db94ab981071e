use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use countersign_client::time::system_time;
use countersign_client::{Config, Purpose, Word, rpc, v1};
use countersign_cron_runner::{Jobs, JobsError, RunnerError, Schedule, Settings};
use serde_json::json;

use super::cron_import::Import;
use crate::bus::BusOptions;
use crate::global::reached;
use crate::output::{json, text};
use crate::signals::Signals;
use crate::{Exit, Failure, Global, Outcome};

const NEXT_TIMES: usize = 3;

#[derive(clap::Subcommand)]
pub enum Cron {
    /// Run the jobs of a file, and reload it when it changes
    Run(Run),
    /// Check a jobs file, and show when its jobs are due. Needs no broker
    Validate {
        #[arg(long, value_name = "FILE", default_value = "jobs.toml")]
        jobs: PathBuf,
        /// Show the slots after this date or time in UTC instead of now, such as 2027-03-28 or 2027-03-28T09:00:00Z
        #[arg(long, value_name = "TIME", value_parser = super::date_or_time)]
        after: Option<SystemTime>,
    },
    /// Print a crontab as a jobs file. Needs no broker
    Import(Import),
    /// List the jobs, with their next times and last outcomes
    List {
        /// Only those of the runners with this name
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
    /// List a job's slots, the latest first
    History {
        job: String,
        /// Only those of the runners with this name
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Run a job now, if policy permits
    Trigger {
        job: String,
        /// Needed if runners of several names have this job
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// Only on this site, for a job that runs on each
        #[arg(long)]
        site: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Run {
    #[arg(long, value_name = "FILE", default_value = "jobs.toml")]
    jobs: PathBuf,
    /// This runner's site [default: the host's name]
    #[arg(long, env = "COUNTERSIGN_SITE")]
    site: Option<String>,
    #[command(flatten)]
    bus: BusOptions,
    /// A run that cannot reach the broker for this long is recorded as unknown
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = lease)]
    lease: Duration,
}

impl Cron {
    pub async fn execute(self, global: &Global) -> Outcome {
        match self {
            Self::Run(run) => run.execute(global).await,
            Self::Validate { jobs, after } => validate(&Jobs::load(&jobs)?, after.unwrap_or(SystemTime::now()), global),
            Self::Import(import) => import.execute(global),
            Self::List { agent } => list(agent.unwrap_or_default(), global).await,
            Self::History { job, agent, limit } => history(job, agent.unwrap_or_default(), limit, global).await,
            Self::Trigger { job, agent, site } => {
                let (agent, site) = (agent.unwrap_or_default(), site.unwrap_or_default());
                trigger(v1::TriggerJobRequest { agent, job, site }, global).await
            }
        }
    }
}

impl Run {
    async fn execute(self, global: &Global) -> Outcome {
        let settings = Settings {
            jobs_file: self.jobs,
            // A runner outlives whatever trace it was started in.
            broker: global.asker()?.in_trace(""),
            ca_file: Config::discover(&global.home()?, Purpose::Asking)?.ca_file,
            nats: self.bus.settings()?,
            site: self.site.filter(|site| !site.is_empty()),
            lease: self.lease,
            sandbox: crate::sandbox::own()?,
        };
        let stopping = Signals::to_stop()?.into_token();
        match countersign_cron_runner::run(settings, stopping).await {
            Ok(()) => Ok(Exit::OK),
            Err(RunnerError::Broker(error)) => Err(error.into()),
            Err(error) => Err(Failure::new(Exit::BAD_CONFIGURATION, error)),
        }
    }
}

impl From<JobsError> for Failure {
    fn from(error: JobsError) -> Self {
        Self::new(Exit::BAD_CONFIGURATION, error)
    }
}

fn lease(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(1);
    humantime::parse_duration(text).ok().filter(|lease| allowed.contains(lease)).ok_or("a lease is from 1s to 1h")
}

fn next_times(schedule: &Schedule, after: SystemTime) -> Vec<String> {
    schedule
        .slots_after(after)
        .take(NEXT_TIMES)
        .map(|slot| humantime::format_rfc3339_seconds(slot).to_string())
        .collect()
}

fn next_shown(schedule: &Schedule, after: SystemTime) -> String {
    schedule.after(after).map_or("never".into(), |slot| schedule.show(slot))
}

fn validate(Jobs(jobs): &Jobs, after: SystemTime, global: &Global) -> Outcome {
    let objects = jobs.iter().map(|job| {
        let (schedule, time_zone) = (job.schedule.expression(), job.schedule.time_zone());
        let next_times = next_times(&job.schedule, after);
        json!({ "name": job.name, "schedule": schedule, "time_zone": time_zone, "next_times": next_times })
    });
    let rows =
        jobs.iter().map(|job| [job.name.clone(), job.schedule.expression().into(), next_shown(&job.schedule, after)]);
    let table = text::table(["JOB", "SCHEDULE", "NEXT"], rows, "The file is valid, and has no jobs.");
    global.finish(&objects.collect::<Vec<_>>(), table)
}

async fn list(agent: String, global: &Global) -> Outcome {
    let filter = v1::ListJobsRequest { agent, page_size: 1000, ..Default::default() };
    let (mut objects, mut rows, now) = (Vec::new(), Vec::new(), SystemTime::now());
    for job in global.person_or_asker()?.jobs(filter).await? {
        let spec = job.spec.unwrap_or_default();
        let schedule = Schedule::new(&spec.schedule, &spec.time_zone).ok();
        objects.push(json!({
            "name": spec.name,
            "agent": job.agent,
            "site": spec.site,
            "schedule": spec.schedule,
            "time_zone": spec.time_zone,
            "next_times": schedule.as_ref().map(|schedule| next_times(schedule, now)),
            "overdue": job.overdue,
            "open_slots": json::each(&job.open_slots),
            "last_slot": job.last_slot.as_ref().map(json::Whole),
        }));
        let next = schedule.map(|schedule| next_shown(&schedule, now)).unwrap_or_default();
        let doing = job.open_slots.first().map(|slot| slot.state().word());
        let doing = doing.unwrap_or(if job.overdue { "no runner" } else { "idle" }.into());
        let last = job.last_slot.map(|slot| format!("{} at {}", outcome(&slot), instant(&slot)));
        rows.push([spec.name, job.agent, spec.site, spec.schedule, next, doing, last.unwrap_or_default()]);
    }
    global.finish(&objects, text::table(["JOB", "AGENT", "SITE", "SCHEDULE", "NEXT", "NOW", "LAST"], rows, "No jobs."))
}

async fn history(job: String, agent: String, limit: u32, global: &Global) -> Outcome {
    let (client, mut slots) = (global.person_or_asker()?, Vec::new());
    let known =
        client.jobs(v1::ListJobsRequest { agent: agent.clone(), job: job.clone(), ..Default::default() }).await?;
    // Naming the agent spares the broker a search through every job's slots.
    let mut agents: Vec<_> = known.iter().map(|job| job.agent.clone()).collect();
    agents.dedup();
    for agent in if agents.is_empty() { vec![agent] } else { agents } {
        let mut filter = v1::ListSlotsRequest { agent, job: job.clone(), page_size: limit, ..Default::default() };
        let enough = slots.len() + limit as usize;
        loop {
            let page = rpc!(client, workers.list_slots, filter.clone()).await?;
            slots.extend(page.slots);
            filter.page_token = page.next_page_token;
            if filter.page_token.is_empty() || slots.len() >= enough {
                break;
            }
        }
    }
    if known.is_empty() && slots.is_empty() {
        return Err(Failure::new(Exit::BAD_INPUT, format!("there is no job {job}; see `countersign cron list`")));
    }
    slots.sort_by_key(|slot| std::cmp::Reverse(slot.name.as_ref().and_then(|name| system_time(name.schedule_time?))));
    slots.truncate(limit as usize);
    let rows = slots.iter().map(|slot| {
        let times = slot.start_time.and_then(system_time).zip(slot.end_time.and_then(system_time));
        let took = times.and_then(|(start, end)| end.duration_since(start).ok());
        let took = took.map(|took| humantime::format_duration(took).to_string()).unwrap_or_default();
        [instant(slot), outcome(slot), site(slot), took, slot.request_id.clone(), slot.triggered_by.clone()]
    });
    global.finish(
        &json::each(&slots),
        text::table(["SLOT", "OUTCOME", "SITE", "TOOK", "REQUEST", "TRIGGERED BY"], rows, "No slots yet."),
    )
}

async fn trigger(trigger: v1::TriggerJobRequest, global: &Global) -> Outcome {
    let (client, job) = (reached(global.person_or_asker()?).await?, trigger.job.clone());
    let slots = client.call_once(client.workers().trigger_job(trigger)).await?.slots;
    let sites: Vec<_> = slots.iter().map(site).filter(|site| !site.is_empty()).collect();
    let sites = if sites.is_empty() { String::new() } else { format!(" on {}", sites.join(", ")) };
    global.finish(&json::each(&slots), format_args!("{job} is queued{sites}. See `countersign cron history {job}`."))
}

fn instant(slot: &v1::Slot) -> String {
    text::time(slot.name.as_ref().and_then(|name| name.schedule_time))
}

fn site(slot: &v1::Slot) -> String {
    let own = slot.name.as_ref().map(|name| &name.site).filter(|site| !site.is_empty());
    own.unwrap_or(&slot.runner_site).clone()
}

/// Such as `failed (exit 3)`, or `blocked (no uploads)`.
fn outcome(slot: &v1::Slot) -> String {
    match (slot.state().word(), slot.exit_code) {
        (state, _) if !slot.rules.is_empty() => format!("{state} ({})", slot.rules.join(", ")),
        (state, None | Some(0)) => state,
        (state, Some(code)) => format!("{state} (exit {code})"),
    }
}
