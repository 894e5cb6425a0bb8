apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gpuvet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
---
# admission-policy.yaml narrows each right to write.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpuvet.name" . }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
rules:
  # To cordon its node, and to count the budget from the others.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # To set the condition GpuvetFault.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To follow its node's pods, and to write their goodput.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  # To learn which GPU a device of DRA is.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
  {{- if include "gpuvet.evicts" . }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gpuvet.name" . }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "gpuvet.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpuvet.name" . }}
    namespace: {{ .Release.Namespace | quote }}
