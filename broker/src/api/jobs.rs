//! Declaring, listing and triggering scheduled jobs.

use std::time::Duration;

use countersign_proto::time::WireDuration;
use countersign_proto::v1::{self, Reason};
use prost::Message;

use super::paging::Page;
use super::slots::{self, agent_filter, job_site, next_time, wall_time};
use super::{Api, ApiError, Call, Reply, Visibility, input};
use crate::ledger::{DeclareJobs, Job, JobSpec, Millis, TriggerJob, tables};
use crate::log::{Committed, View};
use crate::store::Order;

const JOBS_MAX: usize = 10_000;
const TARGETS_MAX: usize = 32;
const START_DEADLINE_MAX: Duration = Duration::from_hours(30 * 24);

impl Api {
    pub async fn declare_jobs(&self, call: &Call, input: v1::DeclareJobsRequest) -> Reply<v1::DeclareJobsResponse> {
        if input.jobs.len() > JOBS_MAX {
            return Err(ApiError::new(Reason::TooLarge, format!("`jobs` is over the limit of {JOBS_MAX}")));
        }
        let bytes = input.encoded_len();
        let declare = DeclareJobs {
            agent: call.caller.name.clone(),
            source: input::required_label("source", &input.source)?,
            jobs: input.jobs.iter().map(|spec| job_spec(call, spec)).collect::<Reply<_>>()?,
            read: wall_time("read_time", input.read_time)?,
            fallback_targets: self.policy_targets(call)?,
        };
        Ok(v1::DeclareJobsResponse {
            cursor: Some(self.commit_from(call, call.origin(), bytes, declare).await?.cursor),
        })
    }

    pub async fn list_jobs(&self, call: &Call, input: v1::ListJobsRequest) -> Reply<v1::ListJobsResponse> {
        let page = Page::new(input.page_size, &input.page_token, Order::Ascending)?;
        let view = self.view_at(input.min_cursor).await?;
        let (agent, name) = (agent_filter(call, &input.agent), Some(&input.job).filter(|job| !job.is_empty()));
        let sees = Visibility::of(call, &view);
        let (jobs, next_page_token) = page.read(&view, &tables::JOBS, agent.map(|agent| (agent, name)), |job| {
            let matches = sees.session(&job.agent, &job.spec.name) && name.is_none_or(|name| *name == job.spec.name);
            matches.then(|| present(&view, job)).transpose()
        })?;
        Ok(v1::ListJobsResponse { jobs, next_page_token, cursor: Some(view.head.cursor()) })
    }

    pub async fn trigger_job(&self, call: &Call, input: v1::TriggerJobRequest) -> Reply<v1::TriggerJobResponse> {
        let trigger = TriggerJob {
            agent: agent_filter(call, &input.agent).map(|agent| input::name("agent", agent)).transpose()?,
            job: input::name("job", &input.job)?,
            site: Some(input::label("site", &input.site)?).filter(|site| !site.is_empty()),
        };
        let trigger = TriggerJob { agent: Some(agent_of(&trigger, call, &*self.view_at(None).await?)?), ..trigger };
        let Committed { answer, cursor } = self.commit(call, trigger).await?;
        Ok(v1::TriggerJobResponse {
            slots: answer.into_iter().map(|slot| self.present_slot(slot)).collect::<Reply<_>>()?,
            cursor: Some(cursor),
        })
    }
}

/// The one agent that has this job, of those that the caller sees.
fn agent_of(trigger: &TriggerJob, call: &Call, view: &View) -> Reply<String> {
    let (mut jobs, sees) = (tables::JOBS.all(&view.tables, trigger.agent.as_ref())?, Visibility::of(call, view));
    jobs.retain(|job| trigger.names(job) && sees.agent(&job.agent));
    Ok(TriggerJob::sole_agent(&jobs)?.to_owned())
}

pub(super) fn start_deadline(stated: Option<WireDuration>) -> Reply<Millis> {
    input::duration_up_to("start_deadline", stated, START_DEADLINE_MAX)?
        .ok_or_else(|| ApiError::invalid("`start_deadline` is required"))
}

fn job_spec(call: &Call, spec: &v1::JobSpec) -> Reply<JobSpec> {
    if spec.notify.len() > TARGETS_MAX {
        return Err(ApiError::new(Reason::TooLarge, format!("`notify` is over the limit of {TARGETS_MAX} targets")));
    }
    Ok(JobSpec {
        name: input::name("name", &spec.name)?,
        site: job_site(call, &spec.site)?,
        schedule: input::required_label("schedule", &spec.schedule)?,
        time_zone: input::required_label("time_zone", &spec.time_zone)?,
        notify: spec.notify.iter().map(|target| input::required_label("notify", target)).collect::<Reply<_>>()?,
        run_on_approval: spec.run_on_approval,
        start_deadline: start_deadline(spec.start_deadline)?,
        next: next_time(spec.next_time)?,
        timeout: input::duration("timeout", spec.timeout)?.map(Into::into),
    })
}

fn present(view: &View, job: Job) -> Reply<v1::Job> {
    let open = tables::OPEN_SLOTS.all(&view.tables, job.key())?;
    let open = open.iter().map(|name| Ok(slots::present(tables::SLOTS.require(&view.tables, name)?, &view.head.clock)));
    let last =
        job.last_ended.map(|instant| tables::SLOTS.get_if_whole(&view.tables, job.slot_name(instant))).transpose()?;
    let overdue = job.spec.overdue_at().is_some_and(|time| time < view.clock().wall());
    let JobSpec { name, site, schedule, time_zone, notify, run_on_approval, start_deadline, next, timeout } = job.spec;
    let (start_deadline, next_time, timeout) =
        (Some(start_deadline.into()), next.map(Into::into), timeout.map(Into::into));
    Ok(v1::Job {
        spec: Some(v1::JobSpec {
            name,
            site,
            schedule,
            time_zone,
            notify,
            run_on_approval,
            start_deadline,
            next_time,
            timeout,
        }),
        agent: job.agent,
        recorded_through: Some(job.recorded_through.max(view.head.slot_horizon).into()),
        open_slots: open.collect::<Reply<_>>()?,
        overdue,
        last_slot: last.flatten().map(|slot| slots::present(slot, &view.head.clock)),
    })
}
