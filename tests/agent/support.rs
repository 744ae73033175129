//! What the modules of this test binary share.

#![allow(dead_code, reason = "no module uses all of it")]

use nodegate_rig::{Agent, ControlPlane, FakeHost, NodeWatcher, Request, Snapshot, TestNode};

pub const NODEGATE: &str = env!("CARGO_BIN_EXE_nodegate");

/// The annotation of an agent with the default name.
pub const STATE: &str = "nodegate/state-default";

/// A registered Node, a record of all its versions, and an empty host.
pub struct Scene {
    pub node: TestNode,
    pub watcher: NodeWatcher,
    pub host: FakeHost,
}

impl Scene {
    /// On the shared control plane, with a Node that is registered with these taints.
    pub async fn new(prefix: &str, taints: &[&str]) -> Self {
        let node = TestNode::new(ControlPlane::shared(), prefix);
        Self::with(taints.iter().fold(node, |node, taint| node.taint(taint))).await
    }

    /// Registers `node`.
    pub async fn with(node: TestNode) -> Self {
        let watcher = node.watch().await;
        Self { node: node.register().await, watcher, host: FakeHost::new() }
    }

    /// An agent for this Node and host, not yet started.
    pub fn agent(&self, config: &str) -> Agent {
        Agent::new(NODEGATE, config).on(&self.node, &self.host)
    }

    pub fn start(&self, config: &str) -> Agent {
        self.agent(config).started()
    }

    /// Waits until the condition has this reason.
    pub async fn wait_for_reason(&self, condition: &str, reason: &str) -> Snapshot {
        self.watcher
            .wait_for(&format!("{condition} says {reason}"), |node| node.reason(condition) == Some(reason))
            .await
    }

    /// What the agent has asked of the API server so far.
    pub fn requests(&self) -> Vec<Request> {
        self.node.cluster().requests(&format!("nodegate:{}", self.node.name()))
    }

    /// The versions of the Node from `first` up to the present one.
    pub async fn history_since(&self, first: &Snapshot) -> Vec<Snapshot> {
        let mut history = self.watcher.history().await;
        history.retain(|node| node.version() >= first.version());
        history
    }

    /// Waits until the condition's heartbeat has moved `count` more times. With a short `heartbeat`, this is how a
    /// test knows that the agent has had its chance to do something wrong.
    pub async fn heartbeats(&self, condition: &str, count: usize) -> Snapshot {
        let beat = |node: &Snapshot| node.condition(condition).map(|found| found["lastHeartbeatTime"].clone());
        let mut last = self.watcher.wait_for(&format!("{condition} exists"), |node| beat(node).is_some()).await;
        for _ in 0..count {
            let moved = |node: &Snapshot| node.version() > last.version() && beat(node) != beat(&last);
            last = self.watcher.find(&format!("the heartbeat of {condition} moves"), moved).await;
        }
        last
    }
}
