# For `promtool test rules`. Each alert fires for the sick series, and not for the healthy one beside it.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gpuvet-hub"}', values: 1x9 0x120}
      - {series: 'up{job="other"}', values: 0x130}
      - {series: gpuvet_slurm_up, values: 1x9 0x120}
      - {series: 'gpuvet_attention{concern="faulty_in_service",node="a"}', values: _x10 1x120}
      - {series: 'gpuvet_attention{concern="silent",node="b"}', values: _x10 1x120}
      - {series: 'gpuvet_attention{concern="hot_rack",rack="r1"}', values: _x10 1x120}
      - {series: 'gpuvet_attention{concern="warning",node="c"}', values: 1x130}
      - {series: 'gpuvet_drain_withheld{node="c"}', values: 0x130}
      - {series: 'gpuvet_drain_withheld{node="d"}', values: 0x9 1x120}
      - {series: 'gpuvet_node_in_service{node="a"}', values: 1x130}
      - {series: 'gpuvet_node_in_service{node="b"}', values: 0x130}
      - {series: 'gpuvet_node_in_service{node="c"}', values: 0x130}
      - {series: 'gpuvet_node_in_service{node="d"}', values: 1x9 0x120}
      - {series: 'gpuvet_last_check_timestamp_seconds{node="c"}', values: 0+60x130}
      - {series: 'gpuvet_last_check_timestamp_seconds{node="d"}', values: 0x130}
      - {series: 'gpuvet_findings{node="a",check="xid",severity="failed"}', values: _x10 1x120}
      - {series: 'gpuvet_findings{node="c",check="xid",severity="warn"}', values: 1x130}
      - {series: 'gpuvet_gpu_limit_timestamp_seconds{node="a",uuid="GPU-1",signal="temperature"}', values: 300000x130}
      - {series: 'gpuvet_gpu_limit_timestamp_seconds{node="c",uuid="GPU-2",signal="temperature"}', values: 900000x130}
      - {series: 'gpuvet_job_unused_gpu_seconds{node="a",job_id="7"}', values: 0+300x130}
      - {series: 'gpuvet_job_unused_gpu_seconds{node="b",job_id="7"}', values: 0+300x130}
      - {series: 'gpuvet_job_unused_gpu_seconds{node="c",job_id="8",job="hub"}', values: 0+300x130}
      - {series: 'gpuvet_job_unused_gpu_seconds{node="c",job_id="8",job="node"}', values: 0+300x130}
      - {series: gpuvet_fleet_power_watts, values: 900x9 980x120}
      - {series: gpuvet_power_envelope_watts, values: 1000x130}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: 'count by (alertname, node, rack) (ALERTS{alertstate="firing"})'
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="GpuvetHubDown"}', value: 1}
          - {labels: '{alertname="GpuvetSlurmUnreachable"}', value: 1}
          - {labels: '{alertname="GpuvetFaultyNodeInService",node="a"}', value: 1}
          - {labels: '{alertname="GpuvetFaultyNodeInService",node="d"}', value: 1}
          - {labels: '{alertname="GpuvetManyNodesOut"}', value: 1}
          - {labels: '{alertname="GpuvetNodeNotChecked",node="b"}', value: 1}
          - {labels: '{alertname="GpuvetNodeNotChecked",node="d"}', value: 1}
          - {labels: '{alertname="GpuvetFaultLasts",node="a"}', value: 1}
          - {labels: '{alertname="GpuvetGpuNearingLimit",node="a"}', value: 1}
          - {labels: '{alertname="GpuvetOddOneOut",rack="r1"}', value: 1}
          - {labels: '{alertname="GpuvetJobHoldsUnusedGpus"}', value: 1}
          - {labels: '{alertname="GpuvetPowerNearEnvelope"}', value: 1}
    alert_rule_test:
      - alertname: GpuvetManyNodesOut
        eval_time: 2h
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: {summary: Only 25% of the GPU nodes are in service.}}

  # a has no end, and is known from both sources. b ends after two days, c was paused for an hour,
  # and d, which has no end, is known only from its own metrics.
  - interval: 1m
    input_series:
      - {series: 'gpuvet_node_paused{node="a"}', values: 1x1600}
      - {series: 'gpuvet_attention{concern="faulty_in_service",node="a"}', values: 1x1600}
      - {series: 'gpuvet_node_pause_start_timestamp_seconds{node="a",job="hub"}', values: 0x1600}
      - {series: 'gpuvet_pause_start_timestamp_seconds{node="a",job="node"}', values: 0x1600}
      - {series: 'gpuvet_node_pause_start_timestamp_seconds{node="b"}', values: 0x1600}
      - {series: 'gpuvet_node_pause_end_timestamp_seconds{node="b"}', values: 172800x1600}
      - {series: 'gpuvet_pause_start_timestamp_seconds{node="c"}', values: 0x60}
      - {series: 'gpuvet_pause_start_timestamp_seconds{node="d"}', values: 0x1600}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3h, exp_samples: []}
    alert_rule_test:
      - alertname: GpuvetPauseForgotten
        eval_time: 5h
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: {summary: "gpuvet is still paused on 2 of the nodes, and drains nothing there. Run gpuvet unpause."}}
      - alertname: GpuvetPauseForgotten
        eval_time: 25h
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: {summary: "gpuvet is still paused on 3 of the nodes, and drains nothing there. Run gpuvet unpause."}}

  # Kubernetes. The reader and b lose the API server, a Job idles on two pods of one node, and the
  # nodes together near the envelope, though neither does alone.
  - interval: 1m
    input_series:
      - {series: 'gpuvet_kubernetes_up{job="k",node="a"}', values: 1x59 0x70}
      - {series: 'gpuvet_kubernetes_up{job="k",node="b"}', values: 1x59 0x70}
      - {series: 'gpuvet_cluster_read_timestamp_seconds{job="k",node="a"}', values: 0+60x59}
      - {series: 'gpuvet_job_unused_gpu_seconds{node="a",job_id="ml/train",namespace="ml",pod="train-0"}', values: 0+300x130}
      - {series: 'gpuvet_job_unused_gpu_seconds{node="a",job_id="ml/train",namespace="ml",pod="train-1"}', values: 0+300x130}
      - {series: 'gpuvet_fleet_power_watts{job="k",node="a",instance="a"}', values: 400x59 490x70}
      - {series: 'gpuvet_fleet_power_watts{job="k",node="b",instance="b"}', values: 490x130}
      - {series: 'gpuvet_power_envelope_watts{job="k",instance="a"}', values: 1000x130}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 55m, exp_samples: []}
      - expr: 'count by (alertname, job_id) (ALERTS{alertstate="firing"})'
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="GpuvetKubernetesUnreachable"}', value: 1}
          - {labels: '{alertname="GpuvetClusterNotRead"}', value: 1}
          - {labels: '{alertname="GpuvetJobHoldsUnusedGpus",job_id="ml/train"}', value: 1}
          - {labels: '{alertname="GpuvetPowerNearEnvelope"}', value: 1}

  # No agent answers at all.
  - interval: 1m
    input_series:
      - {series: 'up{job="gpuvet-agents",instance="a"}', values: 0x40}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GpuvetClusterNotRead"}', value: 1}
