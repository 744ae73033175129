# For nodes whose systemd unit reports with the kubelet's credentials, which can't move taints. This agent probes
# nothing: it moves the taint on the unit's conditions, for as long as they are fresh.
port: 20261
config: |
  [agent]
  name = "gates"
  taints = "enforce"

  [gate.network]
  mode = "continuous"
  require = [{ condition = "nodegate/cni", max_heartbeat_age = "15m" }]
