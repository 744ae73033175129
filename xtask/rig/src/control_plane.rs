//! Starts and stops etcd, the API server, the scheduler and the controller manager.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs, mem, thread};

use anyhow::{Context, Result, anyhow};
use serde_json::json;

use crate::cluster::{Cluster, Identity};
use crate::port::Port;
use crate::process::{Process, Scratch};
use crate::programs::{kubernetes_minor, program};
use crate::{audit, pki, wait};

/// Names the folder of the control plane that `cargo xtask test` started for all test processes.
pub const SHARED_VARIABLE: &str = "NODEGATE_TEST_CONTROL_PLANE";

const START_TIMEOUT: Duration = Duration::from_secs(240);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub scheduler: bool,
    /// The controllers that kube-controller-manager runs, such as `node-lifecycle-controller`, or `*`. With none, it
    /// isn't started.
    pub controllers: Vec<String>,
    /// How long a Node may be silent before `node-lifecycle-controller` makes it Unknown.
    pub node_grace_period: Option<Duration>,
    /// Keep the log that [`Cluster::requests`] reads.
    pub audit: bool,
    /// Run etcd with fsync and Go with its usual garbage collection, as a benchmark should.
    pub realistic: bool,
    /// Where the API server listens, instead of 127.0.0.1. For use inside a network namespace.
    pub bind_address: Option<IpAddr>,
    /// More flags for the API server. One that the rig also sets is replaced.
    pub api_server_flags: Vec<String>,
}

/// A control plane for one test, which is removed when this is dropped. It dereferences to a [`Cluster`].
pub struct ControlPlane {
    // Dropped in this order.
    clients: Vec<Process>,
    api_server: Option<Process>,
    etcd: Process,
    cluster: Cluster,
    options: Options,
    etcd_port: Port,
    _other_ports: [Port; 2],
    _scratch: Scratch,
}

impl ControlPlane {
    /// The control plane that tests share, each with Nodes of its own. It has an audit log, and neither scheduler nor
    /// controllers. It is the one that `cargo xtask test` started, or else one that ends with this process.
    pub fn shared() -> &'static Cluster {
        static SHARED: OnceLock<Result<Cluster>> = OnceLock::new();
        let start = || match env::var_os(SHARED_VARIABLE) {
            Some(folder) => Cluster::attach(Path::new(&folder)),
            None => tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let plane = Self::start_for_sharing().await?;
                let cluster = plane.cluster.clone();
                mem::forget(plane);
                Ok(cluster)
            }),
        };
        // Start it on another thread, because the caller's thread is usually inside a runtime already.
        let shared = SHARED.get_or_init(|| thread::spawn(start).join().expect("the control plane starts"));
        shared.as_ref().unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Starts the control plane that [`shared`](Self::shared) describes. Put its folder in [`SHARED_VARIABLE`].
    pub async fn start_for_sharing() -> Result<Self> {
        Self::start(Options { audit: true, ..Options::default() }).await
    }

    pub async fn start(options: Options) -> Result<Self> {
        let scratch = Scratch::new()?;
        let [etcd_port, peer_port, api_port] = [(); 3].map(|()| Port::reserve());
        let ip = options.bind_address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let cluster = Cluster::create(scratch.path(), SocketAddr::new(ip, api_port.address().port()))?;
        write_server_files(&cluster)?;
        let etcd = spawn(&cluster, &options, "etcd", etcd_flags(&options, &etcd_port, &peer_port))?;
        let mut plane = Self {
            clients: Vec::new(),
            api_server: None,
            etcd,
            cluster,
            options,
            etcd_port,
            _other_ports: [peer_port, api_port],
            _scratch: scratch,
        };
        plane.start_api_server().await?;
        plane.prepare().await?;
        plane.start_clients()?;
        Ok(plane)
    }

    /// Kills the API server. Its port refuses connections, and its data stays.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts or restarts the API server with the same port and data, and waits until it is ready.
    pub async fn start_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        let server = spawn(&self.cluster, &self.options, "kube-apiserver", self.api_server_flags())?;
        let (server, etcd, api) = (self.api_server.insert(server), &mut self.etcd, self.cluster.api());
        let outcome = wait::poll(START_TIMEOUT, async || {
            for (name, process) in [("etcd", &mut *etcd), ("kube-apiserver", &mut *server)] {
                if let Some(status) = process.exited() {
                    return Some(Err((name, format!("ended ({status})"))));
                }
            }
            api.get("/readyz").await.ok().map(Ok)
        });
        let outcome = outcome.await.unwrap_or_else(|| Err(("kube-apiserver", format!("took over {START_TIMEOUT:?}"))));
        outcome.map(drop).map_err(|(name, what)| anyhow!("{name} {what}. Its log ends:\n{}", self.log_tail(name)))
    }

    /// The API server's process id, while it runs.
    pub fn api_server_pid(&self) -> Option<u32> {
        self.api_server.as_ref().map(Process::id)
    }

    pub fn etcd_pid(&self) -> u32 {
        self.etcd.id()
    }

    /// The last lines that a component, such as `kube-scheduler`, has logged.
    pub fn log_tail(&self, component: &str) -> String {
        let log = fs::read_to_string(self.folder().join(format!("{component}.log"))).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }

    /// Creates the objects that every test needs, and waits until the authorizer has seen them.
    async fn prepare(&self) -> Result<()> {
        let api = self.api();
        api.apply_yaml(include_str!("agents-rbac.yaml")).await?;
        for name in ["default", "kube-system", "kube-node-lease"] {
            api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await?;
        }
        let agent = self.api_as(&Identity::agent("rig"));
        let allowed = wait::poll(START_TIMEOUT, async || agent.get("/api/v1/nodes").await.ok().map(drop));
        allowed.await.context("the agents' role never took effect")
    }

    fn start_clients(&mut self) -> Result<()> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig(&Identity::admin()).display());
        let common = vec![kubeconfig, "--leader-elect=false".into(), "--secure-port=0".into()];
        if self.options.scheduler {
            self.clients.push(spawn(&self.cluster, &self.options, "kube-scheduler", common.clone())?);
        }
        if !self.options.controllers.is_empty() {
            let mut flags = common;
            flags.push(format!("--controllers={}", controller_names(&self.options.controllers).join(",")));
            flags.extend(["--root-ca-file=ca.crt", "--service-account-private-key-file=tokens.key"].map(Into::into));
            // Otherwise it would create its default folder, under /usr.
            flags.push("--flex-volume-plugin-dir=flex-volumes".into());
            if let Some(grace) = self.options.node_grace_period {
                flags.push(format!("--node-monitor-grace-period={}ms", grace.as_millis()));
                flags.push(format!("--node-startup-grace-period={}ms", grace.as_millis()));
                flags.push(format!("--node-monitor-period={}ms", (grace / 4).as_millis().clamp(100, 5000)));
            }
            self.clients.push(spawn(&self.cluster, &self.options, "kube-controller-manager", flags)?);
        }
        Ok(())
    }

    fn api_server_flags(&self) -> Vec<String> {
        let (ip, port) = (self.address().ip(), self.address().port());
        let runs = |controller| self.options.controllers.iter().any(|name| name == "*" || name == controller);
        // These admission plugins depend on controllers, which may not be running.
        let disabled =
            [("ServiceAccount", "serviceaccount-controller"), ("TaintNodesByCondition", "node-lifecycle-controller")]
                .into_iter()
                .filter_map(|(plugin, controller)| (!runs(controller)).then_some(plugin));
        let mut flags = vec![
            format!("--etcd-servers=http://{}", self.etcd_port.address()),
            format!("--bind-address={ip}"),
            format!("--advertise-address={ip}"),
            format!("--secure-port={port}"),
            format!("--disable-admission-plugins={}", disabled.collect::<Vec<_>>().join(",")),
        ];
        flags.extend(
            [
                "--allow-privileged=true",
                "--authorization-mode=Node,RBAC",
                "--client-ca-file=ca.crt",
                "--enable-admission-plugins=NodeRestriction",
                "--endpoint-reconciler-type=none",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=tokens.pub",
                "--service-account-signing-key-file=tokens.key",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
            ]
            .map(String::from),
        );
        if !self.options.realistic {
            flags.push("--enable-priority-and-fairness=false".into());
        }
        if self.options.audit {
            flags.extend(["--audit-policy-file=audit-policy.json", "--audit-log-maxsize=100000"].map(String::from));
            flags.push(format!("--audit-log-path={}", audit::LOG));
        }
        let own = &self.options.api_server_flags;
        flags.retain(|flag| !own.iter().any(|other| other.split('=').next() == flag.split('=').next()));
        flags.extend_from_slice(own);
        flags
    }
}

impl Deref for ControlPlane {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// The controllers' names in this version of Kubernetes.
fn controller_names(names: &[String]) -> Vec<String> {
    let minor = kubernetes_minor();
    // Before 1.29, eviction is part of the node lifecycle controller.
    let names = names.iter().filter(|name| minor >= 29 || *name != "taint-eviction-controller");
    let name_here = |name: &String| match name.as_str() {
        _ if minor >= 28 => name.clone(),
        "root-ca-certificate-publisher-controller" => "root-ca-cert-publisher".into(),
        name => name.trim_end_matches("-controller").replace('-', ""),
    };
    names.map(name_here).collect()
}

fn write_server_files(cluster: &Cluster) -> Result<()> {
    let ip = cluster.address().ip().to_string();
    let names = [&ip, "127.0.0.1", "localhost", "10.96.0.1", "kubernetes", "kubernetes.default.svc"];
    let server = cluster.authority().server(&names.map(String::from))?;
    let tokens = pki::new_key()?;
    for (name, content) in [
        ("server.crt", server.certificate),
        ("server.key", server.key),
        ("tokens.key", tokens.serialize_pem()),
        ("tokens.pub", tokens.public_key_pem()),
        ("audit-policy.json", audit::policy().to_string()),
    ] {
        fs::write(cluster.folder().join(name), content)?;
    }
    Ok(())
}

fn etcd_flags(options: &Options, client: &Port, peer: &Port) -> Vec<String> {
    let (client, peer) = (client.address(), peer.address());
    let mut flags = vec![
        "--data-dir=etcd".into(),
        format!("--listen-client-urls=http://{client}"),
        format!("--advertise-client-urls=http://{client}"),
        format!("--listen-peer-urls=http://{peer}"),
        format!("--initial-advertise-peer-urls=http://{peer}"),
        format!("--initial-cluster=default=http://{peer}"),
    ];
    if !options.realistic {
        flags.push("--unsafe-no-fsync".into());
    }
    flags
}

fn spawn(cluster: &Cluster, options: &Options, name: &str, flags: Vec<String>) -> Result<Process> {
    let mut command = Command::new(program(name)?);
    // An empty environment keeps the user's proxy settings and `ETCD_*` variables from applying.
    command.args(flags).current_dir(cluster.folder()).env_clear();
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    if !options.realistic {
        command.env("GOGC", "300");
    }
    Process::spawn_logged(command, &cluster.folder().join(format!("{name}.log")))
}
