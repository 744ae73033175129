# kubeadm join --config kubeadm.yaml
# The same `nodeRegistration` fits an InitConfiguration and a control-plane node.
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  file:
    kubeConfigPath: /etc/kubernetes/discovery.conf
nodeRegistration:
  # Not `taints`: on a control-plane node kubeadm adds those after the node has registered, in place of its usual one.
  kubeletExtraArgs:
    - name: register-with-taints
      # From `nodegate export kubelet-taints`.
      value: readiness.k8s.io/network:NoSchedule
