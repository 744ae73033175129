//! Pods and DaemonSets, cut down to where they may run and what they are for.

use std::collections::BTreeMap;

use nodegate_probes::selector::Labels;
use serde::Deserialize;

use crate::node::Node;
use crate::tolerations::Toleration;

/// A pod, or a DaemonSet with its pods' labels and spec.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    /// The object to edit, as kubectl names it: `daemonset/cilium`, `deployment/coredns`, `pod/lone`.
    pub owner: String,
    pub spec: PodSpec,
    /// Why a pod that should run is not Ready.
    pub trouble: Option<String>,
    pub finished: bool,
    pub terminating: bool,
}

impl Workload {
    pub fn is_daemon(&self) -> bool {
        self.owner.starts_with("daemonset/")
    }

    /// The kubelet runs it from a file, whatever becomes of its object.
    pub fn is_static(&self) -> bool {
        self.owner.starts_with("node/")
    }

    /// Whether it looks like part of the cluster, and not like one of its users' workloads.
    pub fn is_system(&self) -> bool {
        self.namespace.ends_with("-system") || self.spec.priority_class_name.starts_with("system-")
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub tolerations: Vec<Toleration>,
    pub priority_class_name: String,
    pub host_network: bool,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    volumes: Vec<Volume>,
}

impl PodSpec {
    /// Whether its node selector and required node affinity fit. Taints are not looked at.
    pub fn selects(&self, node: &Node) -> bool {
        let required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution.as_ref();
        self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && required.is_none_or(|required| required.node_selector_terms.iter().any(|term| term.selects(node)))
    }

    pub fn host_paths(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(|volume| Some(volume.host_path.as_ref()?.path.as_str()))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    host_path: Option<HostPath>,
}

#[derive(Clone, Debug, Deserialize)]
struct HostPath {
    path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Expression>,
    /// The only field that can be matched is the name.
    match_fields: Vec<Expression>,
}

impl Term {
    fn selects(&self, node: &Node) -> bool {
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|test| test.holds(node.labels.get(&test.key)))
            && self.match_fields.iter().all(|test| test.holds(Some(&node.name)))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Expression>,
}

impl LabelSelector {
    pub fn selects(&self, node: &Node) -> bool {
        self.match_labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|test| test.holds(node.labels.get(&test.key)))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Expression {
    fn holds(&self, value: Option<&String>) -> bool {
        let listed = value.is_some_and(|value| self.values.contains(value));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(value).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_alternatives_and_expressions_are_not() {
        let node = Node { name: "a".into(), labels: [("gpus".into(), "4".into())].into(), ..Node::default() };
        let selects = |terms: &str| {
            let required =
                format!("{{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}}}");
            let spec: PodSpec = serde_saphyr::from_str(&format!("affinity: {{nodeAffinity: {required}}}")).unwrap();
            spec.selects(&node)
        };
        let (fits, misses) = ("{key: gpus, operator: Gt, values: ['3']}", "{key: gpus, operator: DoesNotExist}");
        assert!(selects(&format!("{{matchExpressions: [{misses}]}}, {{matchExpressions: [{fits}]}}")));
        assert!(!selects(&format!("{{matchExpressions: [{misses}, {fits}]}}")));
        assert!(selects("{matchExpressions: [{key: zone, operator: NotIn, values: [x]}]}"));
        assert!(!selects("{matchFields: [{key: metadata.name, operator: In, values: [b]}]}"));
        assert!(!selects("{}"));
    }
}
