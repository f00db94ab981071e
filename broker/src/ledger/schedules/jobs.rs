//! The jobs that runners have declared, and the slots that people queue for them.

use std::collections::BTreeSet;

use countersign_proto::v1::{Event, EventKind, SlotState};
use serde::{Deserialize, Serialize};

use super::overdue::Watch;
use crate::ledger::{
    ANY_SITE, Applied, Ledger, LogTime, Millis, Rejection, Request, RequestId, Slot, SlotName, Stage, WallTime, tables,
};
use crate::store::{Key, StoreError};

/// Runners that come and go under new names must not make a record grow for ever.
const SOURCES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub site: String,
    pub schedule: String,
    pub time_zone: String,
    pub notify: Vec<String>,
    pub run_on_approval: bool,
    pub start_deadline: Millis,
    pub next: Option<WallTime>,
    pub timeout: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub agent: String,
    pub spec: JobSpec,
    /// The runners that declare it, the latest last.
    sources: Vec<String>,
    pub recorded_through: WallTime,
    /// The instant of the slot that ended last.
    pub last_ended: Option<WallTime>,
    /// What its last deferred run waits for.
    deferred_by: Vec<RequestId>,
    /// Who is told that it is overdue, if it names nobody.
    pub(in crate::ledger) fallback_targets: Vec<String>,
    pub(in crate::ledger) watch: Option<Watch>,
    /// When people were last told that a run keeps later slots from starting.
    pub(super) overrun_told: Option<LogTime>,
}

impl JobSpec {
    /// When its next slot can no longer start.
    pub fn overdue_at(&self) -> Option<WallTime> {
        self.next.map(|next| next + self.start_deadline)
    }
}

impl Job {
    pub fn key(&self) -> impl Key {
        (&self.agent, &self.spec.name, &self.spec.site)
    }

    pub fn slot_name(&self, scheduled: WallTime) -> SlotName {
        SlotName { agent: self.agent.clone(), job: self.spec.name.clone(), scheduled, site: self.spec.site.clone() }
    }
}

impl Ledger<'_, '_> {
    /// Brings a slot's job up to date with it.
    pub(in crate::ledger) fn note_in_job(&mut self, slot: &Slot, next: Option<WallTime>) -> Result<(), StoreError> {
        let Some(mut job) = tables::JOBS.get(self.tables, slot.name.job_key())? else { return Ok(()) };
        let was_next = job.spec.next;
        if slot.triggered_by.is_empty() {
            // Both were noted by a clock that was ahead.
            if self.is_to_come(job.recorded_through) {
                (job.recorded_through, job.spec.next) = (slot.name.scheduled, None);
            }
            job.recorded_through = job.recorded_through.max(slot.name.scheduled);
            // A schedule can have a last slot.
            job.spec.next.take_if(|next| *next <= slot.name.scheduled);
        }
        job.spec.next = job.spec.next.max(next);
        if !slot.is_open() {
            job.last_ended = Some(slot.name.scheduled);
        }
        if slot.started.is_some() && !slot.is_open() && slot.state != SlotState::Succeeded {
            job.overrun_told = None;
        }
        if slot.state == SlotState::Deferred {
            job.deferred_by.clone_from(&slot.blockers.open);
        }
        if job.spec.next == was_next { tables::JOBS.put(self.tables, job.key(), &job) } else { self.watch_job(job) }
    }

    /// Queues a slot if this newly approved request is what a job with `run_on_approval` waits for.
    pub(in crate::ledger) fn run_job_deferred_by(&mut self, request: &Request) -> Result<(), StoreError> {
        let asker = &request.asker;
        let site = if asker.site == ANY_SITE { "" } else { &asker.site };
        let job = tables::JOBS.get(self.tables, (&asker.agent, &asker.session, site))?;
        if let Some(job) = job.filter(|job| job.spec.run_on_approval && job.deferred_by.contains(&request.id))
            && let Some(vote) = request.votes.last()
        {
            self.queue_slot(&job, &vote.person)?;
        }
        Ok(())
    }

    /// An approval can come between a run's asking and its end. A triggered run does not count, or
    /// a job that never claims would set itself off for ever.
    pub(in crate::ledger) fn run_job_if_approved_meanwhile(&mut self, slot: &Slot) -> Result<(), StoreError> {
        if slot.state == SlotState::Deferred && slot.triggered_by.is_empty() {
            for id in &slot.blockers.open {
                let request = self.request_numbered(id.number)?;
                if matches!(request.stage, Stage::Approved { .. }) {
                    self.run_job_deferred_by(&request)?;
                }
            }
        }
        Ok(())
    }

    fn queue_slot(&mut self, job: &Job, by: &str) -> Result<Slot, StoreError> {
        let mut name = job.slot_name(self.wall());
        if let Some(queued) = self.sibling(&name, SlotState::Queued)? {
            return Ok(queued);
        }
        // Whole seconds belong to the schedule.
        while name.scheduled.0.is_multiple_of(1000) || tables::SLOTS.get(self.tables, &name)?.is_some() {
            name.scheduled = name.scheduled + Millis(1);
        }
        let mut slot = Slot::queued(name, self.now, by.into());
        self.keep_open(&mut slot, self.now + job.spec.start_deadline)?;
        self.append(Event { actor: by.into(), ..slot.event(EventKind::SlotQueued) }, None)?;
        Ok(slot)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeclareJobs {
    pub agent: String,
    pub source: String,
    pub jobs: Vec<JobSpec>,
    pub read: WallTime,
    pub fallback_targets: Vec<String>,
}

impl DeclareJobs {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let declared: BTreeSet<_> = self.jobs.iter().map(|spec| (&spec.name, &spec.site)).collect();
        for mut job in tables::JOBS.all(ledger.tables, &self.agent)? {
            if job.sources.contains(&self.source) && !declared.contains(&(&job.spec.name, &job.spec.site)) {
                job.sources.retain(|source| *source != self.source);
                if job.sources.is_empty() {
                    ledger.forget_job(&job)?;
                } else {
                    tables::JOBS.put(ledger.tables, job.key(), &job)?;
                }
            }
        }
        let begins = self.read.min(ledger.wall());
        for spec in self.jobs {
            let known = tables::JOBS.get(ledger.tables, (&self.agent, &spec.name, &spec.site))?;
            let mut job = known.unwrap_or_else(|| Job {
                agent: self.agent.clone(),
                spec: spec.clone(),
                sources: Vec::new(),
                recorded_through: begins,
                last_ended: None,
                deferred_by: Vec::new(),
                fallback_targets: Vec::new(),
                watch: None,
                overrun_told: None,
            });
            if (&job.spec.schedule, &job.spec.time_zone) != (&spec.schedule, &spec.time_zone) {
                job.recorded_through = job.recorded_through.max(begins);
            }
            if ledger.is_to_come(job.recorded_through) {
                job.recorded_through = ledger.wall();
            }
            job.spec = spec;
            job.sources.retain(|source| *source != self.source);
            job.sources.push(self.source.clone());
            job.sources.drain(..job.sources.len().saturating_sub(SOURCES_MAX));
            job.fallback_targets.clone_from(&self.fallback_targets);
            ledger.watch_job(job)?;
        }
        Ok(ledger.charge_growth(&self.agent)?)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TriggerJob {
    pub agent: Option<String>,
    pub job: String,
    pub site: Option<String>,
}

impl TriggerJob {
    pub fn names(&self, job: &Job) -> bool {
        job.spec.name == self.job && self.site.as_ref().is_none_or(|site| *site == job.spec.site)
    }

    pub fn sole_agent(jobs: &[Job]) -> Result<&str, Rejection> {
        let first = jobs.first().ok_or(Rejection::NoSuchJob)?;
        if jobs.iter().any(|job| job.agent != first.agent) {
            return Err(Rejection::Conflict("several agents have a job of that name; say which agent's"));
        }
        Ok(&first.agent)
    }

    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Vec<Slot>> {
        let mut jobs = tables::JOBS.all(ledger.tables, self.agent.as_ref())?;
        jobs.retain(|job| self.names(job));
        Self::sole_agent(&jobs)?;
        let by = ledger.actor();
        Ok(jobs.iter().map(|job| ledger.queue_slot(job, &by)).collect::<Result<_, _>>()?)
    }
}
