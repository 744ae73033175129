# kubectl -n kube-system patch deployment coredns --type json --patch-file coredns-patch.yaml
- op: add
  path: /spec/template/spec/tolerations/-
  value: { key: readiness.k8s.io/not-ready, operator: Exists, effect: NoSchedule }
