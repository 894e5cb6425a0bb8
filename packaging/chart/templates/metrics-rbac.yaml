{{- if include "gpuvet.metricsPort" . -}}
# A Lease names the one agent that reads the pending pods for the metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "gpuvet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuvet-metrics]
    verbs: [get, patch]
  # RBAC cannot limit this to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "gpuvet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "gpuvet.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpuvet.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
