{{- if include "gpuvet.evicts" . -}}
# An Eviction does not say which node its pod is on, so this policy takes each pod of the namespace
# as a parameter. That is costly in a large one, and the label spares all other evictions from it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "gpuvet.name" . }}-eviction
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind:
    apiVersion: v1
    kind: Pod
  matchConstraints:
    objectSelector:
      matchLabels:
        app.kubernetes.io/managed-by: gpuvet
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
  {{- include "gpuvet.ofAgents" . | nindent 2 }}
  validations:
    - message: a gpuvet agent may evict only the pods of its own node
      reason: Forbidden
      expression: >-
        params.metadata.name != request.name || params.spec.?nodeName.orValue('') == variables.node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "gpuvet.name" . }}-eviction
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec:
  policyName: {{ include "gpuvet.name" . }}-eviction
  validationActions: [Deny]
  paramRef:
    selector: {}
    # The pod has gone, which the agent then hears.
    parameterNotFoundAction: Allow
{{- end }}
