//! The log's time, made from a clock that may be wrong.
//!
//! When the clock leaps ahead, the log follows at once, so that nothing outlives its term. But a leap may be false, so
//! retention does not count it until the clock has kept its new course for a while. When the clock is set back, the
//! log goes on from where it was, and the leap that this undoes is known to be false.

use serde::{Deserialize, Serialize};

use super::{LogTime, Millis, WallTime};

/// A smaller difference between the clock and the log is jitter.
const TOLERANCE: u64 = 2000;
/// A running broker reads the clock at least every minute, so a longer gap is a leap even if it was measured.
const GAP_MAX: u64 = 2 * Millis::MINUTE.0;
/// A leap is believed once as much time has passed again, or this much.
const PROBATION_MAX: u64 = Millis::DAY.0;
/// For this long, a leap ahead is taken to correct a clock that was set back as far.
const CORRECTION_WITHIN: u64 = 30 * Millis::DAY.0;
/// A leap that was not measured gives terms their time back only if it is this close to the setback that it undoes.
const RESTART_MAX: u64 = 10 * Millis::MINUTE.0;
/// Past this many of either kind, old ones are merged.
const REMEMBERED_MAX: usize = 64;

/// One look at the clock.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub wall: WallTime,
    /// Since the last reading, by a clock that cannot be set. `None` after a restart, and in a cluster.
    pub elapsed: Option<Millis>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub now: LogTime,
    pub last_jump: Option<Jump>,
    setbacks: Vec<Setback>,
    leaps: Vec<Leap>,
}

/// A change of the clock that the passing of time cannot explain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Jump {
    pub at: LogTime,
    /// In milliseconds, and negative if it was set back.
    pub by: i64,
    /// It undid an earlier jump, so the clock was wrong until now.
    pub is_correction: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Setback {
    at: LogTime,
    by: u64,
    /// The part that no leap explains.
    unexplained: u64,
}

/// Log time that nobody saw pass, up to `at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Leap {
    at: LogTime,
    doubted: u64,
    /// Probably false, so retention never counts it.
    refuted: u64,
    /// The part of `refuted` that is certain enough to lengthen the terms that began before `returned_before`.
    returned: u64,
    returned_before: LogTime,
}

impl Clock {
    pub fn wall(&self) -> WallTime {
        self.date(self.now)
    }

    /// What the clock showed at `time`, or will show.
    pub fn date(&self, time: LogTime) -> WallTime {
        let set_back = self.setbacks.iter().filter(|setback| setback.at <= time).map(|setback| setback.by);
        WallTime(time.0.saturating_sub(set_back.fold(0, u64::saturating_add)))
    }

    /// When the clock last showed `wall`, or will show it.
    pub fn time_of(&self, wall: WallTime) -> LogTime {
        let last = self.setbacks.iter().rposition(|setback| self.date(setback.at) <= wall);
        let before = self.setbacks.iter().take(last.map_or(0, |last| last + 1));
        before.fold(LogTime(wall.0), |time, setback| time + Millis(setback.by))
    }

    /// The least time that has really passed since `time`.
    pub fn least_age(&self, time: LogTime) -> Millis {
        let unseen = self.leaps_after(time).map(|leap| leap.doubted.saturating_add(leap.refuted));
        Millis(unseen.fold(self.now.0.saturating_sub(time.0), u64::saturating_sub))
    }

    /// The earliest that it can be, if each leap that is still in doubt proves false.
    pub fn least_wall(&self) -> WallTime {
        WallTime(self.leaps.iter().map(|leap| leap.doubted).fold(self.wall().0, u64::saturating_sub))
    }

    /// The end of a term that began at `start`, moved by the leaps since then that have proved false.
    pub fn true_end(&self, start: LogTime, end: LogTime) -> LogTime {
        self.leaps.iter().filter(|leap| start < leap.returned_before).fold(end, |end, leap| end + Millis(leap.returned))
    }

    pub fn advance(&mut self, Reading { wall, elapsed }: Reading) -> Option<Jump> {
        if self.now == LogTime::default() {
            self.now = LogTime(wall.0);
            return None;
        }
        let ahead = self.now.0 - self.wall().0;
        let (before, measured) = (self.now.0, elapsed.unwrap_or_default().0);
        let (expected, stated) = (before.saturating_add(measured), wall.0.saturating_add(ahead));
        self.now = LogTime(expected.max(stated));
        if measured > GAP_MAX {
            let at = LogTime(expected);
            self.leaps.push(Leap { at, doubted: measured, returned_before: at, ..Leap::default() });
        }
        let jump = match stated.abs_diff(expected) {
            0..=TOLERANCE => None,
            by if stated < expected => Some(self.set_back(by)),
            by => self.leap(by, elapsed.is_some()),
        };
        self.last_jump = jump.or(self.last_jump);
        self.settle();
        jump
    }

    fn set_back(&mut self, by: u64) -> Jump {
        let mut unexplained = by;
        // A setback that goes further than the leaps did is a fault of its own, and no proof against them.
        let is_correction = by <= self.leaps.iter().fold(TOLERANCE, |sum, leap| sum.saturating_add(leap.doubted));
        for leap in self.leaps.iter_mut().rev() {
            let undone = unexplained.min(leap.doubted);
            (leap.doubted, leap.refuted, unexplained) =
                (leap.doubted - undone, leap.refuted + undone, unexplained - undone);
            leap.returned += if is_correction { undone } else { 0 };
        }
        // What was recorded just before keeps its date.
        self.now = self.now + Millis(1);
        self.setbacks.push(Setback { at: self.now, by: by + 1, unexplained });
        Jump { at: self.now, by: 0_i64.saturating_sub_unsigned(by), is_correction }
    }

    /// Without a measure, time that passed while no broker ran looks the same, and is no fault.
    fn leap(&mut self, by: u64, is_measured: bool) -> Option<Jump> {
        let now = self.now;
        let is_undone = |setback: &&mut Setback| {
            (by / 2..=by + TOLERANCE).contains(&setback.unexplained) && now.0 - setback.at.0 < by + CORRECTION_WITHIN
        };
        let undone = self.setbacks.last_mut().filter(is_undone);
        let (refuted, set_back_at) =
            undone.map_or((0, now), |setback| (std::mem::take(&mut setback.unexplained).min(by), setback.at));
        if is_measured || refuted > 0 || by > GAP_MAX {
            // Unmeasured, the setback may have been the correction, and this leap a true time away of the same length.
            let returned = if is_measured || by - refuted <= RESTART_MAX { refuted } else { 0 };
            let returned_before = if is_measured { now } else { set_back_at };
            self.leaps.push(Leap { at: now, doubted: by - refuted, refuted, returned, returned_before });
        }
        (is_measured || refuted > 0).then(|| Jump {
            at: now,
            by: 0_i64.saturating_add_unsigned(by),
            is_correction: refuted > 0,
        })
    }

    /// Believes the leaps that have held, and keeps the lists short.
    fn settle(&mut self) {
        let ages: Vec<_> = self.leaps.iter().map(|leap| self.least_age(leap.at).0).collect();
        for (leap, age) in self.leaps.iter_mut().zip(ages) {
            if age >= leap.doubted.min(PROBATION_MAX) {
                leap.doubted = 0;
            }
        }
        self.leaps.retain(|leap| leap.doubted > 0 || leap.refuted > 0);
        while self.leaps.len() > REMEMBERED_MAX {
            // Doubt moves later and what is refuted moves earlier, so that no term lasts longer for it.
            if let [oldest, next, after, ..] = self.leaps.as_mut_slice() {
                oldest.refuted += next.refuted;
                oldest.returned += next.returned;
                after.doubted += next.doubted;
            }
            self.leaps.remove(1);
        }
        if self.setbacks.len() > REMEMBERED_MAX {
            let oldest = self.setbacks.remove(0);
            self.setbacks.iter_mut().take(1).for_each(|next| next.by += oldest.by);
        }
    }

    fn leaps_after(&self, time: LogTime) -> impl Iterator<Item = &Leap> {
        self.leaps.iter().filter(move |leap| time < leap.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000_000;
    const DAY: u64 = Millis::DAY.0;
    const YEAR: u64 = 365 * DAY;

    struct Machine {
        clock: Clock,
        wall: u64,
    }

    impl Machine {
        fn new() -> Self {
            Self { clock: Clock { now: LogTime(START), ..Clock::default() }, wall: START }
        }

        fn read(&mut self, step: i64, elapsed: Option<u64>) -> Option<i64> {
            self.wall = self.wall.saturating_add_signed(step);
            let jump = self.clock.advance(Reading { wall: WallTime(self.wall), elapsed: elapsed.map(Millis) });
            assert_eq!(self.clock.wall(), WallTime(self.wall));
            jump.map(|jump| jump.by)
        }

        fn run(&mut self, minutes: u64) {
            (0..minutes).for_each(|_| assert_eq!(self.read(60_000, Some(60_000)), None));
        }

        fn age(&self) -> u64 {
            self.clock.least_age(LogTime(START)).0
        }
    }

    #[test]
    fn a_false_leap_ends_terms_but_ages_nothing_and_gives_a_token_its_time_back() {
        let (year, term) = (YEAR as i64, LogTime(START + DAY));
        // Set while it runs, across a restart, and with the steady clock faked too.
        for (elapsed, reported) in [(Some(0), Some(year)), (None, None), (Some(YEAR), None)] {
            let mut machine = Machine::new();
            assert_eq!(machine.read(year, elapsed), reported);
            machine.run(60);
            assert!(machine.clock.true_end(LogTime(START), term) < machine.clock.now);
            assert_eq!(machine.age(), 3_600_000);

            assert_eq!(machine.read(-year, None), Some(-year));
            machine.run(3 * 24 * 60);
            assert_eq!(machine.age() / 1000, 73 * 3600);
            assert!(machine.clock.date(machine.clock.true_end(LogTime(START), term)).0.abs_diff(term.0) < 1000);
        }
    }

    #[test]
    fn terms_run_on_when_the_clock_is_set_back_and_its_correction_ages_nothing() {
        let mut machine = Machine::new();
        assert_eq!(machine.read(-(YEAR as i64), Some(5000)), Some(-(YEAR as i64) - 5000));
        machine.run(2 * 24 * 60);
        assert_eq!((machine.clock.now.0 - START) / 1000, 2 * 86_400 + 5);
        assert!(machine.read(YEAR as i64 + 5000, None).is_some());
        machine.run(2 * 24 * 60);
        assert_eq!(machine.age() / 1000, 4 * 86_400 + 5);
        assert_eq!(machine.clock.date(LogTime(START)), WallTime(START));
    }

    #[test]
    fn a_month_asleep_or_switched_off_is_no_jump_and_counts_after_a_day() {
        for elapsed in [Some(30 * DAY), None] {
            let mut machine = Machine::new();
            assert_eq!(machine.read(30 * DAY as i64, elapsed), None);
            assert_eq!(machine.clock.true_end(LogTime(START), LogTime(START + DAY)), LogTime(START + DAY));
            machine.run(24 * 60);
            assert_eq!(machine.age(), 31 * DAY);
        }
    }

    #[test]
    fn time_that_may_truly_have_passed_is_given_back_to_no_term() {
        const HOUR: i64 = 3_600_000;
        let has_ended = |machine: &Machine, start: LogTime| {
            machine.clock.true_end(start, start + Millis(HOUR as u64)) < machine.clock.now
        };
        // A fast clock is corrected, and then the broker is off for as long, or for longer.
        for away in [2 * HOUR, 3 * HOUR] {
            let mut machine = Machine::new();
            machine.read(-2 * HOUR, Some(0));
            machine.run(1);
            let start = machine.clock.now;
            machine.read(away, None);
            assert!(has_ended(&machine, start));
            assert_eq!(has_ended(&machine, LogTime(START)), away > 2 * HOUR);
        }

        let mut machine = Machine::new();
        machine.read(8 * HOUR, None);
        machine.read(-(YEAR as i64), Some(0));
        assert!(has_ended(&machine, LogTime(START)));
    }

    #[test]
    fn a_clock_that_is_set_again_and_again_is_remembered_in_bounded_room() {
        let mut machine = Machine::new();
        for _ in 0..500 {
            machine.read(3_600_000, Some(0));
            machine.read(-3_600_000, Some(0));
            machine.run(1);
        }
        assert!(machine.clock.leaps.len() + machine.clock.setbacks.len() <= 2 * REMEMBERED_MAX);
        assert_eq!(machine.age() / 1000, 500 * 60);
    }
}
