apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpuvet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
data:
  gpuvet.toml: {{ toJson .Values.config }}
