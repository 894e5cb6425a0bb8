image:
  # Where you have pushed the image that packaging/Containerfile builds.
  repository: gpuvet
  # The chart's appVersion, unless you set this.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of gpuvet.toml. The chart reads it too: the agents may evict only if policy.actions has
# "evict", and the pods declare a port only if metrics.listen is set.
config: ""

# Where the agent finds NVIDIA's libraries.
driver:
  # The directories of a node that the driver may be installed under, in the order to try them:
  # the GPU operator's, GKE's, and the node's own system. The agent gets a read-only view of the
  # node's files for that.
  roots:
    - /run/nvidia/driver
    - /home/kubernetes/bin/nvidia
    - /
  # Set this, such as to "nvidia", to have NVIDIA's runtime bring the libraries instead. That
  # runtime may refuse to start a pod on a node that has lost a GPU.
  runtimeClassName: ""

# Directories of each node.
hostPaths:
  # What gpuvet keeps across restarts and reboots.
  state: /var/lib/gpuvet
  # The kubelet's --root-dir.
  kubelet: /var/lib/kubelet

# The agent runs on the nodes that have a label of the GPU operator, Node Feature Discovery, GKE or
# AKS for NVIDIA's GPUs. Set this to choose the nodes by your own labels instead.
nodeSelector: {}
# It must stay on a node whatever has happened to that.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# There is no limit, since the load test before a node's return needs far more than the agent.
resources:
  requests:
    cpu: 10m
    memory: 64Mi
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%

podLabels: {}
podAnnotations: {}
# For a notify command or site checks: variables, and volumes with the programs.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# For the Prometheus operator. It needs metrics.listen in the config.
podMonitor:
  enabled: false
  interval: 1m
  labels: {}
