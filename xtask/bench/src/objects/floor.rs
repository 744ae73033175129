//! Sends one agent's recorded writes to every Node, to learn how long the API server needs for them.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use nodegate_rig::{Api, Cluster, Exchange, Identity, Patch};
use serde_json::{Value, json};

use crate::agents::name;

/// Enough to keep the server busy, and too few for its queue to refuse any.
const CONCURRENCY: usize = 64;

pub struct Replay {
    /// The recorded agent's Node, as it was before the writes.
    node: Value,
    writes: Vec<Exchange>,
}

/// What a write must name of its Node.
pub struct Target {
    name: String,
    uid: String,
    version: Value,
}

impl Replay {
    pub fn new(node: Value, requests: impl Iterator<Item = Exchange>) -> Result<Self> {
        let writes: Vec<_> = requests.filter(|it| it.is_node_write() && it.code == Some(200)).collect();
        ensure!(!writes.is_empty(), "none of the recorded agent's writes has landed");
        Ok(Self { node, writes })
    }

    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Gives every Node the taints and annotations that the recorded one had.
    pub async fn prepare(&self, cluster: &Cluster, nodes: usize) -> Result<Vec<Target>> {
        let (api, Self { node, .. }) = (cluster.api(), self);
        let state = json!({"metadata": {"annotations": node["metadata"]["annotations"]}, "spec": node["spec"]});
        let prepare = async |number| {
            let (name, path) = (name(number), format!("/api/v1/nodes/{}", name(number)));
            let uid = api.get(&path).await?["metadata"]["uid"].as_str().context("a Node has a UID")?.to_owned();
            // Under another manager's name, the Node would grow by an entry in `managedFields`.
            let path = format!("{path}?fieldManager=nodegate");
            let mut written = api.patch(&path, Patch::Merge, &self.with_uid(&state.to_string(), &uid)?).await?;
            anyhow::Ok(Target { name, uid, version: written["metadata"]["resourceVersion"].take() })
        };
        stream::iter(0..nodes).map(prepare).buffer_unordered(CONCURRENCY).try_collect().await
    }

    pub async fn send(&self, api: &Api, targets: Vec<Target>) -> Result<()> {
        let own_name = self.node["metadata"]["name"].as_str().context("a Node has a name")?;
        let send = async |Target { name, uid, mut version }: Target| {
            for write in &self.writes {
                let mut body = self.with_uid(str::from_utf8(&write.body)?, &uid)?;
                set_version(&mut body, &version);
                let headers = [("content-type", write.headers["content-type"].to_str()?)];
                let path = write.uri.replacen(own_name, &name, 1);
                let mut written = api.send(write.method.clone(), &path, &headers, Some(&body)).await?;
                version = written["metadata"]["resourceVersion"].take();
            }
            anyhow::Ok(())
        };
        stream::iter(targets).map(send).buffer_unordered(CONCURRENCY).try_collect().await
    }

    fn with_uid(&self, json: &str, uid: &str) -> Result<Value> {
        Ok(json.replace(self.node["metadata"]["uid"].as_str().context("a Node has a UID")?, uid).parse()?)
    }
}

/// A client whose connections are open. It has an agent's permissions, since priority and fairness would exempt an
/// administrator.
pub async fn connect(cluster: &Cluster) -> Result<Api> {
    let api = cluster.api_as(&Identity::agent("floor"));
    try_join_all((0..CONCURRENCY).map(|_| api.get("/version"))).await?;
    Ok(api)
}

/// Changes the guard of a merge patch or of a JSON patch.
fn set_version(patch: &mut Value, version: &Value) {
    const POINTER: &str = "/metadata/resourceVersion";
    let guard = match patch {
        Value::Array(steps) => steps.iter_mut().find(|step| step["path"] == POINTER).map(|step| &mut step["value"]),
        _ => patch.pointer_mut(POINTER),
    };
    guard.into_iter().for_each(|guard| guard.clone_from(version));
}
