# For the chart cilium. This list replaces the chart's own, so it also has the taints of a cluster's first node.
operator:
  tolerations:
    - { key: readiness.k8s.io/not-ready, operator: Exists, effect: NoSchedule }
    - { key: node-role.kubernetes.io/control-plane, operator: Exists }
    - { key: node.kubernetes.io/not-ready, operator: Exists }
    - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists }
    - { key: node.cilium.io/agent-not-ready, operator: Exists }
