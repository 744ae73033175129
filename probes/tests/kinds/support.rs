//! A host root in a temporary folder, and probes that look at it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nodegate_probes::cluster::ClusterView;
use nodegate_probes::{Check, Host, Outcome, Probe, Recall, Surroundings, kinds};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Far longer than anything should take: tests wait for events.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct TestHost {
    root: tempfile::TempDir,
    pub cluster: Arc<ClusterView>,
}

impl TestHost {
    pub fn new() -> Self {
        Self { root: tempfile::tempdir().unwrap(), cluster: Arc::default() }
    }

    /// Where a host path really is. Its folder is made.
    pub fn path(&self, host_path: &str) -> PathBuf {
        let path = self.root.path().join(host_path.trim_start_matches('/'));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, host_path: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(host_path), content).unwrap();
    }

    pub fn surroundings(&self) -> Surroundings {
        let host = Host::open(self.root.path()).unwrap();
        Surroundings { host, inotify: Default::default(), cluster: Some(self.cluster.clone()) }
    }

    pub fn probe(&self, kind: &str, keys: &str) -> Probe {
        Probe::new(check(kind, keys).unwrap(), self.surroundings(), Recall::Nothing)
    }
}

/// Reads a kind's own keys from TOML, or says what is wrong with them.
pub fn check(kind: &str, keys: &str) -> Result<Check, String> {
    let table = DeTable::parse(keys).unwrap();
    let value = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    let check = (kinds::find(kind).unwrap().parse)(value.into()).map_err(|error| error.message().to_owned())?;
    check.key_problems().into_iter().next().map_or(Ok(check), |problem| Err(problem.message))
}

/// Looks once, and expects `reason`.
pub async fn expect(probe: &mut Probe, reason: &str) -> Outcome {
    let outcome = probe.attempt(PATIENCE).await;
    assert_eq!(outcome.reason, reason, "{outcome:?}");
    outcome
}

/// Looks only when woken, never on a timer, until the probe gives `reason`.
pub async fn woken_to(probe: &mut Probe, reason: &str) -> Outcome {
    loop {
        tokio::time::timeout(PATIENCE, probe.changed())
            .await
            .unwrap_or_else(|_| panic!("nothing woke it for {reason}"));
        let outcome = probe.attempt(PATIENCE).await;
        if outcome.reason == reason {
            return outcome;
        }
    }
}
