# For the chart hcloud-cloud-controller-manager.
additionalTolerations:
  - { key: readiness.k8s.io/not-ready, operator: Exists, effect: NoSchedule }
