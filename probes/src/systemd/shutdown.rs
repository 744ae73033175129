//! Whether the host is shutting down.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::bus::{Bus, MANAGER_PATH, Route, Signals};
use crate::Host;

const LOGIND: &str = "org.freedesktop.login1";
const LOGIND_PATH: &str = "/org/freedesktop/login1";
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Whether systemd says that the host is shutting down. It takes two seconds at most, and no answer is a no.
pub async fn is_shutting_down(host: &Host) -> bool {
    ask(host).await.unwrap_or(false)
}

/// Calls `on_change` with `true` when a shutdown starts, and with `false` if it is called off. It never returns.
pub async fn watch_shutdown(host: Host, mut on_change: impl FnMut(bool)) {
    let mut shutting_down = false;
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        let listening = timeout(PATIENCE * 5, listen(&host)).await.ok().flatten();
        loop {
            let signal = listening.as_ref().map(|(_, signals)| signals.next());
            let answer = ask(&host).await;
            if let Some(now) = answer.filter(|now| *now != shutting_down) {
                shutting_down = now;
                on_change(now);
            }
            // With no answer, the signal that was just taken would be lost, so it starts afresh.
            let (Some(signal), Some(_)) = (signal, answer) else { break };
            if !signal.await {
                break;
            }
        }
        drop(listening);
        pause = if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
        sleep(pause).await;
    }
}

async fn listen(host: &Host) -> Option<(Bus, Signals)> {
    let bus = Bus::subscribed(host).await.ok()?;
    let signals = [
        (LOGIND_PATH, "PrepareForShutdown", None),
        (MANAGER_PATH, "JobNew", Some("shutdown.target")),
        (MANAGER_PATH, "JobRemoved", Some("shutdown.target")),
    ];
    let signals = bus.listen(&signals).await.ok()?;
    Some((bus, signals))
}

/// `None` if systemd gave no answer.
async fn ask(host: &Host) -> Option<bool> {
    let manager = async {
        match is_stopping(host, Route::Private).await {
            None => is_stopping(host, Route::SystemBus).await,
            answer => answer,
        }
    };
    let (stopping, preparing) = tokio::join!(timeout(PATIENCE, manager), timeout(PATIENCE, is_preparing(host)));
    if preparing == Ok(Some(true)) { Some(true) } else { stopping.ok().flatten() }
}

async fn is_stopping(host: &Host, route: Route) -> Option<bool> {
    let state = Bus::connect(host, route).await.ok()?.manager_property("SystemState").await.ok()?;
    Some(<&str>::try_from(&state).ok()? == "stopping")
}

/// While an inhibitor delays the shutdown, as the kubelet's does to stop its pods, only logind knows of it.
async fn is_preparing(host: &Host) -> Option<bool> {
    let bus = Bus::connect(host, Route::SystemBus).await.ok()?;
    bus.has(LOGIND).await.ok()?.then_some(())?;
    let preparing = bus.property(LOGIND, LOGIND_PATH, "org.freedesktop.login1.Manager", "PreparingForShutdown");
    bool::try_from(preparing.await.ok()?).ok()
}
