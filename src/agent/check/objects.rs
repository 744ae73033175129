//! Adds the NodeGates' probes to those that `check` can run.

use std::sync::Arc;

use nodegate_core::agent::{Engine, Input, Process};
use nodegate_core::model::{Node, SHADOW_SUFFIX};
use nodegate_probes::host::uptime;

use super::cluster::CLUSTER_TIMEOUT;
use crate::internal::agent::clock;
use crate::internal::agent::objects::read_catalog;
use crate::internal::cluster::objects::ControllerObject;
use crate::internal::cluster::{Access, Client};
use crate::internal::config::Config;

/// The files' probes with those of the objects that are in force on this node.
pub async fn with_objects(files: &Config, access: &Access, node_name: Option<&str>) -> Result<Config, String> {
    let read = tokio::time::timeout(CLUSTER_TIMEOUT, read(files, access, node_name)).await;
    let (text, node) = read.map_err(|_| "the API server hasn't answered")??;
    // Which revision is in force depends on the node and its records, and the engine knows how.
    let process = Process { boot_id: access.host.boot_id().into(), started: uptime(), seed: 0 };
    let mut engine = Engine::new(Arc::new(files.spec()), process);
    engine.take(clock::now(), Input::Node(Arc::new(node)));
    engine.set_objects(read_catalog(&text, files)?);
    engine.decide(clock::now());
    let mut config = files.with_spec(engine.spec());
    config.probes.retain(|probe| !probe.name.ends_with(SHADOW_SUFFIX));
    Ok(config)
}

async fn read(files: &Config, access: &Access, node_name: Option<&str>) -> Result<(String, Node), String> {
    let client = Client::connect(access).await.map_err(|error| error.message)?;
    let namespace = client.publication_namespace(files.objects.as_ref().and_then(|it| it.namespace.as_deref()));
    let object = ControllerObject::publication(&client, &namespace, &files.agent.name);
    let text = object.published_text(object.get().await.map_err(|error| error.message)?.as_ref())?;
    let name = match node_name {
        Some(name) => name.into(),
        None => client.own_node_name().await.map_err(|error| error.message)?,
    };
    Ok((text, client.get_node(&name).await.map_err(|error| error.message)?.into()))
}
