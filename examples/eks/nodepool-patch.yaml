# kubectl patch nodepool default --type merge --patch-file nodepool-patch.yaml
# This replaces the pool's startup taints: add any that it has.
spec:
  template:
    spec:
      startupTaints:
        - { key: readiness.k8s.io/not-ready, effect: NoSchedule }
