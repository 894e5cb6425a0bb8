{{- if .Values.podMonitor.enabled }}
{{- if not (include "gpuvet.metricsPort" .) }}
{{- fail "podMonitor.enabled needs metrics.listen in the value config, such as \"[::]:9465\"" }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuvet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuvet.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "gpuvet.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval | quote }}
      # The series name the pods that have the GPUs, and not the agent's.
      honorLabels: true
      relabelings:
        - action: labeldrop
          regex: namespace|pod|container
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
{{- end }}
