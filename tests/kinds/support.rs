//! Probes that run in the test's own process, so that a test sees each attempt and each wake-up.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use nodegate_probes::cluster::ClusterView;
use nodegate_probes::{Check, Host, Outcome, Probe, Recall, Surroundings, kinds};
use nodegate_rig::DEADLINE;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// A probe's child is this binary again, whose `main` is the test harness's. This runs before that.
#[used]
#[unsafe(link_section = ".init_array")]
static SERVE_AS_CHILD: extern "C" fn() = {
    extern "C" fn serve() {
        nodegate_probes::child::main();
    }
    serve
};

/// Reads a kind's own keys from TOML, or says what is wrong with them.
pub fn check(kind: &str, keys: &str) -> Result<Check, String> {
    let table = DeTable::parse(keys).unwrap();
    let value = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    let check = (kinds::find(kind).unwrap().parse)(value.into()).map_err(|error| error.message().to_owned())?;
    check.key_problems().into_iter().next().map_or(Ok(check), |problem| Err(problem.message))
}

pub fn probe(root: impl AsRef<Path>, kind: &str, keys: &str) -> Probe {
    probe_with(root, kind, keys, Recall::Nothing, None)
}

pub fn probe_with(
    root: impl AsRef<Path>,
    kind: &str,
    keys: &str,
    recall: Recall,
    cluster: Option<Arc<ClusterView>>,
) -> Probe {
    let host = Host::open(root.as_ref()).unwrap();
    Probe::new(check(kind, keys).unwrap(), Surroundings { host, inotify: Default::default(), cluster }, recall)
}

/// Looks once, and expects `reason`.
pub async fn expect(probe: &mut Probe, reason: &str) -> Outcome {
    let outcome = probe.attempt(DEADLINE).await;
    assert_eq!(outcome.reason, reason, "{outcome:?}");
    outcome
}

/// Looks once, and expects `reason` with these words in its message.
pub async fn expect_saying(probe: &mut Probe, reason: &str, words: &str) -> Outcome {
    let outcome = expect(probe, reason).await;
    assert!(outcome.message.contains(words), "no {words:?} in {outcome:?}");
    outcome
}

/// Looks only when woken, never on a timer, until the probe gives `reason`.
pub async fn woken_to(probe: &mut Probe, reason: &str) -> Outcome {
    let mut last = None;
    loop {
        let woken = tokio::time::timeout(DEADLINE, probe.changed()).await;
        assert!(woken.is_ok(), "nothing woke it for {reason}, after {last:?}");
        let outcome = probe.attempt(DEADLINE).await;
        if outcome.reason == reason {
            return outcome;
        }
        last = Some(outcome);
    }
}

/// What should not wake the probe has already happened, so a wake-up would be waiting.
pub async fn stays_asleep(probe: &mut Probe) {
    assert!(tokio::time::timeout(Duration::from_millis(200), probe.changed()).await.is_err(), "it was woken");
}

/// Lets attempts time out until `has_hung`. On a busy machine the first may end before it gets that far.
pub async fn time_out(probe: &mut Probe, has_hung: impl Fn() -> bool) -> Outcome {
    let mut timeout = Duration::from_millis(200);
    loop {
        let outcome = probe.attempt(timeout).await;
        assert_eq!(outcome.reason, "Timeout", "{outcome:?}");
        if has_hung() {
            return outcome;
        }
        timeout *= 2;
        assert!(timeout < DEADLINE, "it never got to where it hangs");
    }
}

/// Runs a script, which must succeed, in the calling thread's namespaces.
pub fn sh(script: &str) {
    let output =
        Command::new("sh").args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").output().unwrap();
    assert!(output.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
}

/// Whether a process exists, if only as a zombie.
pub fn exists(pid: impl std::fmt::Display) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}
