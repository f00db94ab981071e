//! Schedule slots: each is taken at most once, and always ends.

use countersign_proto::Word;
use countersign_proto::v1::{Context, Event, EventKind, Overlap, SlotState};
use serde::{Deserialize, Serialize};

use super::runs::Blockers;
use crate::keys::Sha256;
use crate::ledger::events::{Attachment, event};
use crate::ledger::tick::Due;
use crate::ledger::{Applied, Ledger, LogTime, Millis, Rejection, Token, WallTime, tables};
use crate::store::{Key, StoreError};

/// How far a runner's clock may be ahead of the broker's.
const CLOCK_SKEW_MAX: Millis = Millis(60_000);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotName {
    pub agent: String,
    pub job: String,
    pub scheduled: WallTime,
    pub site: String,
}

impl SlotName {
    pub(in crate::ledger) fn job_key(&self) -> impl Key {
        (&self.agent, &self.job, &self.site)
    }

    pub fn instant(&self) -> String {
        let time = self.scheduled.into();
        if self.scheduled.0.is_multiple_of(1000) {
            humantime::format_rfc3339_seconds(time).to_string()
        } else {
            humantime::format_rfc3339_millis(time).to_string()
        }
    }
}

impl Key for SlotName {
    fn write(&self, bytes: &mut Vec<u8>) {
        (&self.agent, &self.job, self.scheduled, &self.site).write(bytes);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub name: SlotName,
    pub state: SlotState,
    holder: String,
    pub started: Option<LogTime>,
    /// When it lapses, while the slot is open. After that, when it ended.
    pub until: LogTime,
    pub exit_code: Option<i32>,
    pub runner_site: String,
    /// Empty for a scheduled slot.
    pub triggered_by: String,
    #[serde(rename = "hindrances")]
    pub blockers: Blockers,
    credential: Option<Sha256>,
    /// Who is told if it ends badly and its job names nobody.
    pub(super) fallback_targets: Vec<String>,
    /// People have been told that it keeps later slots from starting.
    #[serde(default)]
    pub(super) has_overrun: bool,
}

impl Slot {
    pub(in crate::ledger) fn queued(name: SlotName, until: LogTime, triggered_by: String) -> Self {
        Self {
            name,
            state: SlotState::Queued,
            holder: String::new(),
            started: None,
            until,
            exit_code: None,
            runner_site: String::new(),
            triggered_by,
            blockers: Blockers::default(),
            credential: None,
            fallback_targets: Vec::new(),
            has_overrun: false,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, SlotState::Queued | SlotState::Running)
    }

    pub fn is_run_by(&self, holder: &str) -> bool {
        self.state == SlotState::Running && self.holder == holder
    }

    pub(in crate::ledger) fn event(&self, kind: EventKind) -> Event {
        Event {
            agent: self.name.agent.clone(),
            session: self.name.job.clone(),
            context: Context::Cron.into(),
            site: self.name.site.clone(),
            subject: self.name.instant(),
            ..event(kind)
        }
    }
}

/// Whether an ending that went badly is told to the job's targets.
#[derive(Clone, Copy, PartialEq)]
enum Notify {
    Targets,
    Nobody,
}

impl Ledger<'_, '_> {
    /// The slot, ended if it has lapsed: as unknown if it was running, and else as missed.
    pub(in crate::ledger) fn slot(&mut self, name: &SlotName) -> Result<Option<Slot>, StoreError> {
        match tables::SLOTS.get(self.tables, name)? {
            Some(slot) if slot.is_open() && slot.until <= self.now => {
                let state = if slot.state == SlotState::Running { SlotState::Unknown } else { SlotState::Missed };
                self.end_slot(slot, state, String::new(), Notify::Targets).map(Some)
            }
            slot => Ok(slot),
        }
    }

    /// For a restored store, which cannot know whether a queued slot ran after the backup.
    pub(in crate::ledger) fn end_every_slot(&mut self) -> Result<(), StoreError> {
        for name in tables::OPEN_SLOTS.all(self.tables, ())? {
            let slot = tables::SLOTS.require(self.tables, &name)?;
            self.end_slot(slot, SlotState::Unknown, String::new(), Notify::Nobody)?;
        }
        Ok(())
    }

    /// The first slot of the same job that is in `state`, which must be an open one.
    pub(in crate::ledger) fn sibling(&mut self, name: &SlotName, state: SlotState) -> Result<Option<Slot>, StoreError> {
        for open in tables::OPEN_SLOTS.all(self.tables, name.job_key())? {
            if let Some(slot) = self.slot(&open)?.filter(|slot| slot.state == state) {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    /// Stores an open slot that lapses at `until`.
    pub(in crate::ledger) fn keep_open(&mut self, slot: &mut Slot, until: LogTime) -> Result<(), StoreError> {
        self.unschedule(slot.until, Due::Slot(slot.name.clone()))?;
        slot.until = until;
        self.schedule(until, Due::Slot(slot.name.clone()))?;
        tables::OPEN_SLOTS.put(self.tables, (slot.name.job_key(), slot.name.scheduled), &slot.name)?;
        tables::SLOTS.put(self.tables, &slot.name, slot)
    }

    pub(in crate::ledger) fn is_to_come(&self, scheduled: WallTime) -> bool {
        scheduled > self.wall() + CLOCK_SKEW_MAX
    }

    /// Whether a clock that was ahead gave the slot up before its time. Then it can still run.
    fn was_given_up_early(&self, slot: &Slot) -> bool {
        !slot.is_open() && slot.started.is_none() && self.wall() < self.head.clock.date(slot.until)
    }

    /// A scheduled slot that has no record yet.
    fn new_slot(&self, name: SlotName) -> Result<Slot, Rejection> {
        if name.scheduled <= self.head.slot_horizon {
            return Err(Rejection::Conflict("this slot is older than the broker's records, and may have run"));
        }
        if self.is_to_come(name.scheduled) {
            return Err(Rejection::Conflict("this slot is still to come; check the runner's clock"));
        }
        Ok(Slot::queued(name, self.now, String::new()))
    }

    fn end_slot(
        &mut self,
        mut slot: Slot,
        stated: SlotState,
        actor: String,
        notify: Notify,
    ) -> Result<Slot, StoreError> {
        self.unschedule(slot.until, Due::Slot(slot.name.clone()))?;
        tables::OPEN_SLOTS.remove(self.tables, (slot.name.job_key(), slot.name.scheduled))?;
        if let Some(credential) = slot.credential.take() {
            tables::TOKENS.remove(self.tables, credential.0)?;
        }
        slot.state = self.state_of_run(&mut slot.blockers, stated)?;
        slot.until = self.now;
        let fallback_targets = std::mem::take(&mut slot.fallback_targets);
        tables::SLOTS.put(self.tables, &slot.name, &slot)?;

        let went_badly = !matches!(slot.state, SlotState::Succeeded | SlotState::Deferred | SlotState::Skipped);
        let targets = match tables::JOBS.get(self.tables, slot.name.job_key())? {
            _ if !went_badly || notify == Notify::Nobody => Vec::new(),
            Some(job) if !job.spec.notify.is_empty() => job.spec.notify,
            _ => fallback_targets,
        };
        let event = Event {
            actor,
            outcome: slot.state.word(),
            rules: slot.blockers.rules.clone(),
            targets,
            ..slot.event(EventKind::SlotEnded)
        };
        self.append(event, Some(Attachment::Slot(slot.name.clone())))?;
        self.note_in_job(&slot, None)?;
        self.run_job_if_approved_meanwhile(&slot)?;
        if slot.state == SlotState::Skipped && !self.is_version_1() {
            self.tell_of_overrun(&slot.name)?;
        }
        Ok(slot)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeSlot {
    pub name: SlotName,
    pub holder: String,
    pub lease: Millis,
    pub overlap: Overlap,
    pub credential: Option<Sha256>,
    pub runner_site: String,
    pub next: Option<WallTime>,
    pub fallback_targets: Vec<String>,
}

impl TakeSlot {
    /// Answers whether this holder may run the slot, and its record if it has one.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<(bool, Option<Slot>)> {
        let known = ledger.slot(&self.name)?.filter(|slot| !ledger.was_given_up_early(slot));
        let free = match known.clone() {
            Some(slot) if slot.is_run_by(&self.holder) => return self.renew(ledger, slot),
            Some(slot) if slot.state == SlotState::Queued => slot,
            Some(slot) => return Ok((false, Some(slot))),
            None => ledger.new_slot(self.name.clone())?,
        };
        if let Some(credential) = self.credential
            && tables::TOKENS.get(ledger.tables, credential.0)?.is_some()
        {
            return Err(Rejection::Conflict("this credential is in use; make a new one for each run").into());
        }
        if self.overlap == Overlap::Allow || ledger.sibling(&self.name, SlotState::Running)?.is_none() {
            return self.start(ledger, free);
        }
        if self.overlap == Overlap::Wait {
            return Ok((false, known));
        }
        let skipped = ledger.end_slot(free, SlotState::Skipped, ledger.actor(), Notify::Nobody)?;
        ledger.note_in_job(&skipped, self.next)?;
        Ok((false, Some(skipped)))
    }

    fn start(self, ledger: &mut Ledger<'_, '_>, free: Slot) -> Applied<(bool, Option<Slot>)> {
        let Self { holder, credential, runner_site, fallback_targets, .. } = self;
        let (state, started) = (SlotState::Running, Some(ledger.now));
        let mut slot = Slot { state, started, holder, credential, runner_site, fallback_targets, ..free };
        ledger.keep_open(&mut slot, ledger.now + self.lease)?;
        if let Some(hash) = credential {
            tables::TOKENS.put(ledger.tables, hash.0, &Token::for_run(hash, &slot, ledger.now))?;
        }
        ledger.record(slot.event(EventKind::SlotStarted))?;
        ledger.note_in_job(&slot, self.next)?;
        Ok((true, Some(slot)))
    }

    fn renew(self, ledger: &mut Ledger<'_, '_>, mut slot: Slot) -> Applied<(bool, Option<Slot>)> {
        ledger.keep_open(&mut slot, ledger.now + self.lease)?;
        if let Some(hash) = slot.credential {
            let mut token = tables::TOKENS.require(ledger.tables, hash.0)?;
            token.expires = Some(slot.until);
            tables::TOKENS.put(ledger.tables, hash.0, &token)?;
        }
        Ok((true, Some(slot)))
    }
}

/// Also records a slot that nobody took, as skipped or missed. The first ending stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndSlot {
    pub name: SlotName,
    pub holder: String,
    pub state: SlotState,
    pub exit_code: Option<i32>,
    pub next: Option<WallTime>,
}

impl EndSlot {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Slot> {
        let slot = match ledger.slot(&self.name)? {
            Some(slot) if slot.is_run_by(&self.holder) || slot.state == SlotState::Queued => slot,
            Some(slot) => return Ok(slot),
            None => ledger.new_slot(self.name)?,
        };
        let slot = Slot { exit_code: self.exit_code, ..slot };
        let ended = ledger.end_slot(slot, self.state, ledger.actor(), Notify::Targets)?;
        ledger.note_in_job(&ended, self.next)?;
        Ok(ended)
    }
}

/// Slots of one job, oldest first. An outage is one piece of news, so only the last is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MissSlots {
    pub names: Vec<SlotName>,
    pub next: Option<WallTime>,
    pub fallback_targets: Vec<String>,
}

impl MissSlots {
    /// Answers how many had no record.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<u32> {
        let mut missed = Vec::new();
        for name in self.names {
            if ledger.slot(&name)?.is_none() {
                missed.extend(ledger.new_slot(name).ok());
            }
        }
        let count = u32::try_from(missed.len()).unwrap_or(u32::MAX);
        let Some(last) = missed.pop() else { return Ok(0) };
        for slot in missed {
            ledger.end_slot(slot, SlotState::Missed, ledger.actor(), Notify::Nobody)?;
        }
        let last = Slot { fallback_targets: self.fallback_targets, ..last };
        let last = ledger.end_slot(last, SlotState::Missed, ledger.actor(), Notify::Targets)?;
        ledger.note_in_job(&last, self.next)?;
        Ok(count)
    }
}
