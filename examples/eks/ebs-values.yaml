# For the chart aws-ebs-csi-driver, only where `node.tolerateAllTaints` is false. Add the tolerations that it has.
node:
  tolerations:
    - { key: readiness.k8s.io/not-ready, operator: Exists, effect: NoSchedule }
