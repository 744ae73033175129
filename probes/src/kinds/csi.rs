use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::cluster::CsiNodeSnapshot;
use crate::net::grpc;
use crate::values::HostPath;
use crate::{Context, KeyProblem, Kind, Needs, Outcome, Reason};

const REGISTERED: Reason = Reason::pass("DriverRegistered", "The driver runs and the kubelet has registered it.");
const NOT_RUNNING: Reason =
    Reason::fail("DriverNotRunning", "The registration socket or `socket` is missing or refuses connections.");
const NOT_REGISTERED: Reason =
    Reason::fail("DriverNotRegistered", "The CSINode is missing or doesn't list the driver.");
const STALE: Reason = Reason::fail("StaleCSINode", "The CSINode doesn't belong to this Node object.");
const NO_LIMIT: Reason = Reason::fail("NoVolumeLimit", "With `require_limit`: the driver's entry has no volume limit.");
const NOT_READY: Reason =
    Reason::fail("DriverNotReady", "`Identity.Probe` failed or said that the driver isn't ready.");

const POD_HINT: &str = "is the driver's pod running on this node, and does it tolerate the node's taints?";

/// Passes when a CSI driver can mount volumes here: this Node's CSINode lists it, and its registration socket accepts
/// a connection. The entry alone proves nothing, since it outlives the driver and a reboot. Woken by the CSINode's
/// watch, by inotify and by the driver's exit.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Csi {
    /// The driver's name, as `kubectl get csidrivers` shows it.
    pub driver: String,
    /// The kubelet's `--root-dir`. It differs on k0s and MicroK8s.
    #[serde(default = "usual_kubelet_dir")]
    pub kubelet_dir: HostPath,
    /// The socket through which the kubelet finds the driver. By default it is `plugins_registry/DRIVER-reg.sock` in
    /// `kubelet_dir`.
    pub registration_socket: Option<HostPath>,
    /// The driver's own socket. If set, it must answer CSI's `Identity.Probe` as ready.
    pub socket: Option<HostPath>,
    /// Require the entry to have a volume limit. Without one, the scheduler may give the node too many volumes.
    #[serde(default)]
    pub require_limit: bool,
}

pub fn usual_kubelet_dir() -> HostPath {
    HostPath::fixed("/var/lib/kubelet")
}

#[derive(prost::Message)]
struct ProbeResponse {
    #[prost(message, optional, tag = "1")]
    ready: Option<bool>,
}

impl Kind for Csi {
    const NAME: &'static str = "csi";
    const REASONS: &'static [Reason] = &[REGISTERED, NOT_RUNNING, NOT_REGISTERED, STALE, NO_LIMIT, NOT_READY];

    fn subject(&self) -> String {
        format!("the CSI driver {}", self.driver)
    }

    fn problems(&self) -> Vec<KeyProblem> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if (1..=63).contains(&self.driver.len()) && self.driver.chars().all(allowed) {
            return Vec::new();
        }
        let help = "write it as `kubectl get csidrivers` shows it, as in \"ebs.csi.aws.com\"";
        vec![KeyProblem::new(Some("driver"), format!("{:?} is not a CSI driver's name", self.driver), help)]
    }

    fn needs(&self) -> Needs {
        Needs { node: true, csi_node: true, ..Needs::default() }
    }

    async fn check(&self, cx: &Context) -> Outcome {
        self.look(cx).await.unwrap_or_else(|outcome| outcome)
    }
}

impl Csi {
    async fn look(&self, cx: &Context) -> Result<Outcome, Outcome> {
        cx.connect_unix(&self.registration_path(), &NOT_RUNNING, POD_HINT).await?;
        let node = cx.node()?;
        let limit = self.entry(&node.uid, Option::as_ref(&*cx.csi_node()?)).inspect_err(|_| cx.doubt_csi_node())?;
        if let Some(socket) = &self.socket {
            self.ask_driver(cx, socket).await?;
        }
        let limit = limit.map(|count| format!(", with a limit of {count} volumes")).unwrap_or_default();
        Ok(REGISTERED.because(format!("{} runs and is registered{limit}", self.driver)))
    }

    fn registration_path(&self) -> PathBuf {
        match &self.registration_socket {
            Some(socket) => socket.to_path_buf(),
            None => self.kubelet_dir.join(format!("plugins_registry/{}-reg.sock", self.driver)),
        }
    }

    /// The volume limit in the driver's entry, if that is complete.
    fn entry(&self, node_uid: &str, csi_node: Option<&CsiNodeSnapshot>) -> Result<Option<i64>, Outcome> {
        let driver = &self.driver;
        let unregistered = |seen: &str| {
            NOT_REGISTERED.because(format!(
                "{driver} runs, but {seen}: the logs of the kubelet and of the driver's registrar say why it isn't \
                 registered"
            ))
        };
        let csi_node = csi_node.ok_or_else(|| unregistered("the Node has no CSINode"))?;
        if csi_node.owner_uid.as_deref() != Some(node_uid) {
            return Err(STALE.because(format!(
                "{driver} runs, but the CSINode's ownerReferences don't name this Node, so it is left from an earlier \
                 one: delete it and restart the kubelet"
            )));
        }
        match csi_node.drivers.get(driver) {
            None => Err(unregistered("the CSINode doesn't list it")),
            Some(None) if self.require_limit => Err(NO_LIMIT.because(format!(
                "the CSINode lists {driver} with no volume limit: see the driver's log, or remove `require_limit` if it \
                 has none"
            ))),
            Some(limit) => Ok(*limit),
        }
    }

    async fn ask_driver(&self, cx: &Context, socket: &HostPath) -> Result<(), Outcome> {
        let stream = cx.connect_unix(socket, &NOT_RUNNING, POD_HINT).await?;
        let seen = match grpc::call(Box::new(stream), "localhost", "/csi.v1.Identity/Probe", &()).await {
            // CSI says that an answer with no `ready` means ready.
            Ok(ProbeResponse { ready: None | Some(true) }) => return Ok(()),
            Ok(ProbeResponse { ready: Some(false) }) => "says that it isn't ready".into(),
            Err(error) => error.to_string(),
        };
        Err(NOT_READY.because(format!("{} at {socket} {seen}: see the driver's log", self.driver)))
    }
}
