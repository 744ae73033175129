//! What only the process as a whole has: signals, its configuration's files and the host's systemd.

use std::sync::Arc;

use nodegate_probes::{Host, systemd};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::UnboundedSender;

use super::supervisor;
use crate::config::{ConfigError, Loaded, Reloader};
use crate::engine::Input;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    /// From here on, none of them kills the process.
    pub fn catch() -> std::io::Result<Self> {
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self { terminate, interrupt, hangup: signal(SignalKind::hangup())? })
    }
}

/// Passes on what happens around the agent. It never returns.
pub async fn attend(mut signals: Signals, mut reloader: Option<Reloader>, host: Host, inputs: UnboundedSender<Input>) {
    // The receiver outlives this future.
    let send = |input| drop(inputs.send(input));
    let shutdown = systemd::watch_shutdown(host.clone(), |shutting_down| send(Input::ShuttingDown(shutting_down)));
    let until_stopped = async {
        loop {
            tokio::select! {
                _ = signals.terminate.recv() => break,
                _ = signals.interrupt.recv() => break,
                _ = signals.hangup.recv() => {
                    reloader.iter().for_each(|reloader| reloader.hangup().notify_one());
                    supervisor::acknowledge_reload();
                }
                loaded = next_configuration(&mut reloader) => send(reload(loaded)),
            }
        }
        tracing::info!("stopping");
        // The signal can come before systemd's announcement.
        if systemd::is_shutting_down(&host).await {
            send(Input::ShuttingDown(true));
        }
        send(Input::Exit { retract: false });
    };
    tokio::join!(shutdown, until_stopped);
}

async fn next_configuration(reloader: &mut Option<Reloader>) -> Result<Loaded, ConfigError> {
    match reloader {
        Some(reloader) => reloader.next().await,
        None => std::future::pending().await,
    }
}

fn reload(loaded: Result<Loaded, ConfigError>) -> Input {
    match loaded {
        Ok(loaded) => {
            announce("reloaded the configuration", &loaded);
            Input::Reloaded(Arc::new(loaded.config))
        }
        Err(error) => {
            for mistake in error.mistakes() {
                tracing::error!("the new configuration is refused, and the old one stays: {mistake}");
            }
            Input::ReloadFailed(error.summary())
        }
    }
}

pub fn announce(what: &str, Loaded { config, warnings }: &Loaded) {
    let probes = config.probes.iter().filter(|probe| !probe.inline).count();
    tracing::info!(probes, gates = config.gates.len(), taints = %config.agent.taints, hash = config.hash, "{what}");
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
}
