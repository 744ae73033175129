//! Pauses that grow, with jitter, so that a fleet doesn't come back in step.

use std::time::Duration;

use super::{Error, ErrorKind};

const FIRST: Duration = Duration::from_millis(250);
/// Short enough for a list and a write to follow within 10 s of the server's return.
const LONGEST: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    pub fn pause(&mut self) -> Duration {
        self.up_to(LONGEST)
    }

    pub fn after(&mut self, error: &Error) -> Duration {
        // A missing permission waits for a person.
        let own = self.up_to(if error.kind == ErrorKind::Forbidden { 2 * LONGEST } else { LONGEST });
        own.max(error.retry_after.unwrap_or_default().mul_f64(1.0 + fastrand::f64() / 4.0))
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        let full = FIRST.saturating_mul(2u32.saturating_pow(self.failures)).min(longest);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn pauses_grow_to_a_limit_and_differ() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.pause()).collect();
        assert!(pauses[0] <= FIRST);
        assert!(pauses[4..].iter().all(|pause| (LONGEST / 2..=LONGEST).contains(pause)));
        assert!(pauses.iter().collect::<BTreeSet<_>>().len() > 90);
    }

    #[test]
    fn retry_after_is_never_undercut() {
        let asked = Duration::from_secs(20);
        let error = Error { retry_after: Some(asked), ..Error::new(ErrorKind::Unavailable, "") };
        assert!(Backoff::default().after(&error) >= asked);
    }
}
