# For the chart hcloud-csi.
controller:
  tolerations:
    - { key: readiness.k8s.io/not-ready, operator: Exists, effect: NoSchedule }
