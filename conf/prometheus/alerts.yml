# gpuvet drains faulty nodes itself, so only what it cannot deal with is critical.
groups:
  - name: gpuvet
    rules:
      - alert: GpuvetHubDown
        expr: up{job="gpuvet-hub"} == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "The hub does not answer. Nodes go on checking, but jobs get no goodput comment until it is back."}

      - alert: GpuvetSlurmUnreachable
        expr: gpuvet_slurm_up == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "The hub cannot ask slurmctld."}

      - alert: GpuvetKubernetesUnreachable
        expr: count(gpuvet_kubernetes_up == 0)
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} of the agents cannot ask the API server, and so can cordon nothing. See their logs."}

      # Another agent has taken over by then, if there is one that can.
      - alert: GpuvetClusterNotRead
        expr: count(gpuvet_kubernetes_up or up{job="gpuvet-agents"}) unless count(gpuvet_cluster_read_timestamp_seconds)
        for: 25m
        labels: {severity: critical}
        annotations: {summary: "No agent reports pending pods, or nodes that have fallen silent. Run gpuvet doctor, and see the agents' logs."}

      - alert: GpuvetFaultyNodeInService
        expr: max by (node) (gpuvet_attention{concern="faulty_in_service"} or gpuvet_drain_withheld == 1) unless on (node) (gpuvet_node_paused == 1 or gpuvet_paused == 1)
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} is faulty and still takes jobs. Run gpuvet why there."}

      - alert: GpuvetManyNodesOut
        expr: avg(gpuvet_node_in_service) < 0.9 and count(gpuvet_node_in_service == 0) > 2
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "Only {{ $value | humanizePercentage }} of the GPU nodes are in service."}

      # One alert for all nodes: after 4 hours of a pause with no end, and after a day of any.
      - alert: GpuvetPauseForgotten
        expr: |
          count(max by (node) (
              time() - (gpuvet_node_pause_start_timestamp_seconds or gpuvet_pause_start_timestamp_seconds) > 4 * 3600
                unless on (node) (gpuvet_node_pause_end_timestamp_seconds or gpuvet_pause_end_timestamp_seconds)
            or
              time() - (gpuvet_node_pause_start_timestamp_seconds or gpuvet_pause_start_timestamp_seconds) > 86400
          ))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "gpuvet is still paused on {{ $value }} of the nodes, and drains nothing there. Run gpuvet unpause."}

      - alert: GpuvetNodeNotChecked
        expr: max by (node) (gpuvet_attention{concern="silent"} or time() - gpuvet_last_check_timestamp_seconds > 1200)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Nothing is checking {{ $labels.node }}. Run gpuvet doctor there."}

      - alert: GpuvetFaultLasts
        expr: max by (node, check) (gpuvet_findings{severity=~"degraded|failed"})
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has had a fault of check {{ $labels.check }} for an hour."}

      - alert: GpuvetGpuNearingLimit
        expr: gpuvet_gpu_limit_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.uuid }} in {{ $labels.node }} will reach its {{ $labels.signal }} limit within a week."}

      - alert: GpuvetOddOneOut
        expr: max by (concern, node, rack) (gpuvet_attention{concern=~"known_bad|lemon|hot_rack|hot_node|outlier"})
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }}{{ $labels.rack }}: {{ $labels.concern }}. Run gpuvet fleet."}

      - alert: GpuvetJobHoldsUnusedGpus
        expr: sum by (job_id) (max by (job_id, node, pod) (gpuvet_job_unused_gpu_seconds)) / 3600 > 16
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Job {{ $labels.job_id }} has left GPUs idle or hung for over 16 GPU-hours. Run gpuvet fleet."}

      # A hub has the whole fleet's power, and an agent only its node's.
      - alert: GpuvetPowerNearEnvelope
        expr: |
          gpuvet_fleet_power_watts{node=""} / gpuvet_power_envelope_watts > 0.95
            or
          sum by (job) (gpuvet_fleet_power_watts{node!=""}) / max by (job) (gpuvet_power_envelope_watts) > 0.95
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The GPU nodes draw {{ $value | humanizePercentage }} of their power envelope."}
