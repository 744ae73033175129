# For a MachineDeployment whose image has the nodegate package in it. In a KubeadmControlPlane, put the same
# `nodeRegistration` under both `initConfiguration` and `joinConfiguration`.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          # In v1beta1 this is a map: `register-with-taints: readiness.k8s.io/network:NoSchedule`.
          kubeletExtraArgs:
            - name: register-with-taints
              # From `nodegate export kubelet-taints`.
              value: readiness.k8s.io/network:NoSchedule
