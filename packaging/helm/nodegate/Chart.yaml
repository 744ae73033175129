apiVersion: v2
name: nodegate
description: Keeps pods off a Kubernetes node until its network, storage, cloud controller and GPUs work
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [node, readiness, taints, conditions]
