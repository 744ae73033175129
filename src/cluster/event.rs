//! Events on the Node. They are core/v1, the only kind that a kubelet's credentials may create.

use std::time::Duration;

use jiff::Timestamp;
use nodegate_probes::text;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Access, Api, Error, ErrorKind, node_path, wire, with_query};

/// Events about things without a namespace go here.
const EVENTS: &str = "/api/v1/namespaces/default/events";
const BRIEFLY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(super) struct Event {
    warning: bool,
    reason: String,
    message: String,
    at: Timestamp,
    /// The end of its name, so that one that is sent twice is stored once.
    id: u64,
}

impl Event {
    pub fn new(warning: bool, reason: &str, message: &str, at: Timestamp) -> Self {
        Self { warning, reason: reason.into(), message: text::message(message), at, id: fastrand::u64(..) }
    }

    pub async fn post(&self, api: &Api, node: &str, uid: &str, agent: &str, dry_run: bool) -> Result<(), Error> {
        let prefix = node[..node.floor_char_boundary(230)].trim_end_matches(['.', '-']);
        let event = json!({
            "metadata": {"name": format!("{prefix}.{:016x}", self.id)},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid},
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "firstTimestamp": self.at,
            "lastTimestamp": self.at,
            "count": 1,
            "source": {"component": "nodegate", "host": node},
            "reportingComponent": "nodegate",
            "reportingInstance": agent,
        });
        let path = with_query(EVENTS, &[("dryRun", if dry_run { "All" } else { "" })]);
        match api.create::<IgnoredAny>(&path, &event).await {
            Err(error) if error.kind != ErrorKind::Conflict => Err(error),
            _ => Ok(()),
        }
    }
}

impl Api {
    /// Asks whether an Event on this Node would be accepted.
    pub async fn try_event(&self, node: &str, uid: &str, agent: &str) -> Result<(), Error> {
        Event::new(false, "DryRun", "", self.now()).post(self, node, uid, agent, true).await
    }
}

/// Tries for a few seconds to post one Warning Event on the Node, if that exists.
pub async fn warn_once(access: &Access, node_name: Option<&str>, reason: &str, message: &str) -> Result<(), Error> {
    let post = async {
        let api = Api::open(access, None, node_name).await?;
        let name = node_name.map_or_else(|| api.default_node_name(), Into::into);
        let node: wire::Node = api.get(&node_path(&name)).await?;
        Event::new(true, reason, message, api.now()).post(&api, &name, &node.metadata.uid, "", false).await
    };
    let late = |_| Error::new(ErrorKind::Unreachable, "the API server didn't answer in time");
    tokio::time::timeout(BRIEFLY, post).await.map_err(late)?
}
