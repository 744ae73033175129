# A second release, for GPU nodes. The nvidia kind makes its pods privileged.
port: 20262
config: |
  [agent]
  name = "gpu"
  taints = "enforce"

  [probe.gpu]
  preset = "nvidia-gpu"

  [gate.gpu]
  mode = "continuous"
  require = ["gpu"]

# Use a label that GPU nodes register with, as with the kubelet's --node-labels. nvidia.com/gpu.present comes too late.
nodeSelector:
  accelerator: nvidia

# NVIDIA's library is loaded in a child process.
resources:
  limits: { memory: 512Mi }
