//! The agent: one loop that hands the engine its inputs and carries out its actions.
//!
//! The loop uses no signals, files or globals itself, so one process can run many agents.

pub mod check;
pub mod clock;
mod gate_taints;
pub mod http;
mod message;
mod notice_log;
mod notify_socket;
mod objects;
pub mod process;
pub mod reaper;
mod runner;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
pub use gate_taints::gate_taints;
use http::Snapshot;
pub use message::{Message, forward_to};
use nodegate_core::agent::{Action, Channel, Engine, Input, Process};
use nodegate_core::model::Spec;
use nodegate_core::objects::Catalog;
use nodegate_probes::Surroundings;
use nodegate_probes::cluster::ClusterView;
use nodegate_probes::host::{Inotify, uptime};
use notice_log::NoticeLog;
use objects::Objects;
use runner::Runner;
pub use runner::needs;
use sd_notify::NotifyState;
pub use supervisor::Supervisor;
use tokio::sync::{mpsc, oneshot};

use crate::internal::cluster::{Access, Link, LinkOptions};
use crate::internal::config::Config;
use crate::internal::term::logging;

/// How long the last writes may hold up an exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long `retract` waits for the NodeGates. Without them it leaves their taints as they are.
const RETRACT_OBJECTS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Setup {
    pub config: Arc<Config>,
    /// The cluster's credentials, and the host to probe.
    pub access: Access,
    pub node_name: Option<String>,
    pub inotify: Inotify,
    pub supervisor: Supervisor,
}

pub struct Daemon {
    files: Arc<Config>,
    /// The files' probes and gates with those of the NodeGates.
    config: Arc<Config>,
    /// The engine's spec that `config` was made from.
    spec: Arc<Spec>,
    objects: Objects,
    engine: Engine,
    runner: Runner,
    link: Link,
    supervisor: Supervisor,
    notice_log: NoticeLog,
    sender: mpsc::UnboundedSender<Message>,
    inputs: mpsc::UnboundedReceiver<Message>,
    snapshot_sender: http::SnapshotRequests,
    snapshot_requests: mpsc::Receiver<oneshot::Sender<Snapshot>>,
    server: Option<tokio::task::JoinHandle<()>>,
    exit_deadline: Option<Duration>,
}

impl Daemon {
    /// Must be called inside a tokio runtime.
    pub fn new(Setup { config, access, node_name, inotify, supervisor }: Setup) -> Self {
        let (sender, inputs) = mpsc::unbounded_channel();
        let (snapshot_sender, snapshot_requests) = mpsc::channel(16);
        let (host, view) = (access.host.clone(), Arc::new(ClusterView::default()));
        let process = Process { boot_id: host.boot_id().into(), started: uptime(), seed: fastrand::u64(..) };
        let options = LinkOptions {
            access,
            node_name,
            agent_name: config.agent.name.clone(),
            view: view.clone(),
            needs: needs(&config),
        };
        let link = Link::start(options, None, forward_to(&sender));
        link.set_gate_taints(gate_taints(&config));
        let (engine, mut objects) = (Engine::new(Arc::new(config.spec()), process), Objects::default());
        objects.configure(&config, &link);
        Self {
            files: config.clone(),
            spec: engine.spec().clone(),
            objects,
            engine,
            runner: Runner::new(Surroundings { host, inotify, cluster: Some(view) }, Some(&link), sender.clone()),
            link,
            config,
            supervisor,
            notice_log: NoticeLog::default(),
            sender,
            inputs,
            snapshot_sender,
            snapshot_requests,
            server: None,
            exit_deadline: None,
        }
    }

    /// Names the installation that this process belongs to: see [`Engine::set_release`].
    pub fn in_release(mut self, release: Option<String>) -> Self {
        self.engine.set_release(release);
        self
    }

    /// A sender for reloads, the host's shutdown and the request to exit.
    pub fn inputs(&self) -> mpsc::UnboundedSender<Message> {
        self.sender.clone()
    }

    /// Runs until [`Input::Exit`]. An error means that a part of the agent has died.
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.restart_server();
        self.supervisor.tell(NotifyState::Ready);
        loop {
            self.decide();
            if self.exit_deadline.is_some_and(|deadline| self.engine.is_finished() || uptime() >= deadline) {
                break;
            }
            let deadlines = [
                self.engine.next_deadline(),
                self.supervisor.feed_watchdog(uptime()),
                self.notice_log.next_deadline(uptime()),
                self.exit_deadline,
            ];
            tokio::select! {
                Some(input) = self.inputs.recv() => self.handle(input),
                catalog = self.objects.changed(&self.files) => self.set_objects(catalog),
                Some(reply) = self.snapshot_requests.recv() => drop(reply.send(self.snapshot())),
                () = clock::sleep_toward(deadlines.into_iter().flatten().min()) => {}
                error = self.runner.failure() => bail!("a probe's task has died: {error}"),
                error = self.link.died() => bail!("the link to the API server has died: {error}"),
                error = server_failure(&mut self.server) => bail!("the HTTP server has died: {error}"),
            }
            while let Ok(input) = self.inputs.try_recv() {
                self.handle(input);
            }
        }
        self.log_held_notices();
        if !self.engine.is_finished() {
            tracing::warn!("exiting before the API server has taken the last changes");
        }
        // Events get little time, because the log has the same information.
        let _ = tokio::time::timeout(Duration::from_millis(500), self.link.flush()).await;
        Ok(())
    }

    /// Sets the conditions to Unknown without running any probe. After an error, they may still be unchanged.
    pub async fn retract(mut self, timeout: Duration) -> Result<(), String> {
        let deadline = uptime() + timeout;
        if self.objects.is_watching() {
            let first_answer = self.objects.changed(&self.files);
            let catalog = tokio::time::timeout(RETRACT_OBJECTS_TIMEOUT.min(timeout / 2), first_answer).await;
            self.set_objects(catalog.ok().flatten());
        }
        self.engine.take(clock::now(), Input::Exit { retract: true });
        loop {
            self.decide();
            let status = self.engine.status(clock::now());
            if status.node.is_some() && self.engine.is_finished() {
                self.link.flush().await;
                return status.last_error.map_or(Ok(()), Err);
            }
            if uptime() >= deadline {
                return Err(status
                    .last_error
                    .or(self.link.problem())
                    .unwrap_or("the API server hasn't answered".into()));
            }
            tokio::select! {
                Some(input) = self.inputs.recv() => self.handle(input),
                () = clock::sleep_toward(self.engine.next_deadline().into_iter().chain([deadline]).min()) => {}
            }
        }
    }

    fn handle(&mut self, mut input: Message) {
        let mut catalog = None;
        match &input {
            Message::Reloaded(config) if config.agent.name != self.files.agent.name => {
                input = process::refuse_rename(&self.files.agent.name);
            }
            Message::Reloaded(config) => {
                let old = std::mem::replace(&mut self.files, config.clone());
                catalog = self.objects.configure(config, &self.link);
                self.log_held_notices();
                if old.agent.listen != config.agent.listen {
                    self.restart_server();
                }
            }
            Message::Engine(Input::Exit { .. }) => {
                self.supervisor.tell(NotifyState::Stopping);
                self.exit_deadline.get_or_insert(uptime() + EXIT_TIMEOUT);
            }
            _ => {}
        }
        self.engine.take(clock::now(), input.into());
        self.set_objects(catalog);
    }

    fn set_objects(&mut self, catalog: Option<Arc<Catalog>>) {
        if let Some(catalog) = catalog {
            self.engine.set_objects(catalog);
        }
    }

    /// The engine's runs are by their index in its spec, which a reload, a NodeGate or a step of a rollout replaces.
    fn follow_spec(&mut self) {
        if Arc::ptr_eq(&self.spec, self.engine.spec()) {
            return;
        }
        self.spec = self.engine.spec().clone();
        self.config =
            if self.spec.takes_objects { Arc::new(self.files.with_spec(&self.spec)) } else { self.files.clone() };
        self.link.set_needs_of_files(needs(&self.files));
        self.link.set_needs(needs(&self.config));
        self.link.set_gate_taints(gate_taints(&self.config));
    }

    fn decide(&mut self) {
        let now = clock::now();
        let had_work = self.engine.has_work(now);
        let actions = self.engine.decide(now);
        self.follow_spec();
        for action in actions {
            match action {
                Action::Write(write) => self.link.write(write),
                Action::Run(runs) => self.runner.set_runs(runs, &self.config),
                Action::Notice(notice) => {
                    self.link.event(&notice);
                    if notice.channel != Channel::Event {
                        self.notice_log.admit(notice, now.uptime).inspect(logging::notice);
                    }
                }
            }
        }
        self.notice_log.take_due(now.uptime).for_each(|notice| logging::notice(&notice));
        if had_work {
            self.runner.mark_passed(self.engine.runs_that_passed());
        }
        if had_work && self.supervisor.is_present() {
            self.supervisor.show(&self.engine.status(now));
        }
    }

    fn log_held_notices(&mut self) {
        self.notice_log.take_all().for_each(|notice| logging::notice(&notice));
    }

    fn restart_server(&mut self) {
        self.server.take().inspect(|server| server.abort());
        self.server =
            self.files.agent.listen.map(|address| tokio::spawn(http::serve(address, self.snapshot_sender.clone())));
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            status: self.engine.status(clock::now()),
            details: self.engine.status_details(),
            objects_error: self.objects.problem(),
            api_requests: self.link.counters(),
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.server.take().inspect(|server| server.abort());
    }
}

async fn server_failure(server: &mut Option<tokio::task::JoinHandle<()>>) -> String {
    match server {
        Some(task) => task.await.map_or_else(|error| error.to_string(), |()| "it returned".into()),
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use nodegate_core::model::AgentSpec;
    use nodegate_probes::{Check, Context, Host, Kind, Outcome, Reason};

    use super::*;
    use crate::internal::cluster::Role;
    use crate::internal::config::{ProbeConfig, Source};

    /// A kind that panics outside its check, where nothing catches the panic.
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    struct Fatal;

    impl Kind for Fatal {
        const NAME: &'static str = "fatal";
        const REASONS: &'static [Reason] = &[];

        fn subject(&self) -> String {
            panic!("on purpose")
        }

        async fn check(&self, _: &Context) -> Outcome {
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn the_agent_ends_with_an_error_when_a_task_dies() {
        let root = tempfile::tempdir().unwrap();
        let probe = ProbeConfig {
            timeout: Duration::from_millis(1),
            ..ProbeConfig::new("a", Source::Check(Check::new(Fatal)))
        };
        let agent = AgentSpec { listen: None, ..AgentSpec::default() };
        let (host, kubeconfig) = (Host::open(root.path()).unwrap(), Some(root.path().join("none")));
        let daemon = Daemon::new(Setup {
            config: Arc::new(Config { agent, probes: vec![probe], ..Config::default() }),
            access: Access { kubeconfig, context: None, host, role: Role::Agent, impersonate_node: false },
            node_name: Some("node".into()),
            inotify: Inotify::default(),
            supervisor: Supervisor::default(),
        });
        let ended = tokio::time::timeout(Duration::from_secs(60), daemon.run()).await.expect("it ends");
        assert!(ended.unwrap_err().to_string().contains("has died"));
    }
}
