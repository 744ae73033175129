apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: "rig:agents" }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch] }
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
  - { apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: "rig:agents" }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "rig:agents" }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "rig:agents" }
