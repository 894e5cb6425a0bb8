# What gpuvet needs in the config of a Prometheus that runs in a Kubernetes cluster. With the
# Prometheus operator, set the chart's podMonitor.enabled instead.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gpuvet-agents
    # The series name the pods that have the GPUs, and not the agent's.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app.kubernetes.io/name=gpuvet}]
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
