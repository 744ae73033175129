//! When a probe looks again.

use std::borrow::Cow;
use std::time::Duration;

use nodegate_probes::Outcome;

use crate::config::ProbeConfig;

/// After this long without a pass, a node is no longer coming up, and `retry` relaxes to `interval`.
const BRING_UP: Duration = Duration::from_secs(300);
/// So many events in a row may change nothing, as when folders are made one by one, before events are slowed.
const FREE_WAKES: u32 = 16;

pub struct Schedule {
    pub timeout: Duration,
    interval: Duration,
    retry: Duration,
    pass_after: Duration,
    fail_after: Duration,
    /// Whether it passes, and since when.
    streak: Option<(bool, Duration)>,
    last_reason: Cow<'static, str>,
    idle_wakes: u32,
}

#[derive(Debug, PartialEq)]
pub struct Pause {
    /// Even if an event comes, so that a file that never rests can't keep the agent busy.
    pub shortest: Duration,
    pub longest: Duration,
}

impl Schedule {
    pub fn new(config: &ProbeConfig) -> Self {
        let ProbeConfig { timeout, interval, retry, pass_after, fail_after, .. } = *config;
        let retry = retry.min(interval);
        Self { timeout, interval, retry, pass_after, fail_after, streak: None, last_reason: "".into(), idle_wakes: 0 }
    }

    /// The pause after an attempt that ended at the uptime `at`. `woken` is whether an event started it.
    pub fn after(&mut self, outcome: &Outcome, at: Duration, woken: bool) -> Pause {
        let passes = outcome.passes();
        let since = self.streak.filter(|(passed, _)| *passed == passes).map_or(at, |(_, since)| since);
        self.streak = Some((passes, since));
        let lasted = at.saturating_sub(since);
        let usual = if passes || lasted >= BRING_UP { self.interval } else { self.retry };
        // A result counts once it has been seen to last, so look at that very moment.
        let until_it_counts = if passes { self.pass_after } else { self.fail_after }.saturating_sub(lasted);
        let longest = if until_it_counts.is_zero() { usual } else { usual.min(until_it_counts) };

        self.idle_wakes =
            if woken && self.last_reason == outcome.reason { self.idle_wakes.saturating_add(1) } else { 0 };
        self.last_reason.clone_from(&outcome.reason);
        let slowed = self.idle_wakes.checked_sub(FREE_WAKES).map(|excess| Duration::from_millis(1 << excess.min(8)));
        Pause { shortest: slowed.unwrap_or_default().min(longest), longest }
    }
}

#[cfg(test)]
mod tests {
    use nodegate_probes::Reason;

    use super::*;
    use crate::config::{Policy, Source};

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn config() -> ProbeConfig {
        ProbeConfig::new("a", Source::Combined(Policy::All, Vec::new()))
    }

    fn outcome(passes: bool) -> Outcome {
        if passes { Reason::pass("Up", "") } else { Reason::fail("Down", "") }.because("")
    }

    #[test]
    fn retry_relaxes_after_five_minutes_and_tightens_at_the_next_failure() {
        let mut schedule = Schedule::new(&config());
        let pauses = [(false, 0), (false, 299_999), (false, 300_000), (true, 310_000), (false, 320_000)]
            .map(|(passes, at)| schedule.after(&outcome(passes), ms(at), false).longest);
        assert_eq!(pauses, [ms(200), ms(200), ms(10_000), ms(10_000), ms(200)]);
    }

    #[test]
    fn it_looks_at_the_moment_that_a_result_has_lasted() {
        let mut schedule = Schedule::new(&ProbeConfig { pass_after: ms(12_000), fail_after: ms(50), ..config() });
        let pauses = [(true, 0), (true, 10_000), (true, 12_000), (false, 13_000)]
            .map(|(passes, at)| schedule.after(&outcome(passes), ms(at), false).longest);
        assert_eq!(pauses, [ms(10_000), ms(2_000), ms(10_000), ms(50)]);
    }

    #[test]
    fn events_that_change_nothing_are_slowed_until_one_does() {
        let mut schedule = Schedule::new(&config());
        let pauses: Vec<_> = (0..40).map(|at| schedule.after(&outcome(true), ms(at), true).shortest).collect();
        assert_eq!((pauses[10], pauses[39]), (ms(0), ms(256)));
        assert_eq!(schedule.after(&outcome(false), ms(40), true).shortest, ms(0));
    }
}
