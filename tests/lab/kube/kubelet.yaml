# A kubelet in a user namespace, where it has no cgroups and no iptables.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
healthzPort: 0
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
staticPodPath: /run/static-pods
# Nothing answers there, but without it each pod gets a warning.
clusterDNS: [10.96.0.10]
# The machine's memory and disk are none of its business.
evictionHard: {memory.available: 0%}
imageGCHighThresholdPercent: 100
# So that new GPUs show soon.
nodeStatusUpdateFrequency: 2s
