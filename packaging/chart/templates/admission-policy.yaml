# RBAC cannot say "its own node only", or "only these fields". This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "gpuvet.name" . }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status, pods]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [events]
  matchConditions:
    - name: is-an-agent
      expression: >-
        request.userInfo.username ==
        'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpuvet.name" . }}'
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: kind
      expression: request.kind.kind
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    # Each pair has the object before and after, and then the other way round. So what is checked
    # for every key of the first holds for those that were removed, and for those that were added.
    - name: pairs
      expression: >-
        variables.kind == 'Event' ? [] :
        [[variables.old, variables.new], [variables.new, variables.old]]
  validations:
    - message: a gpuvet agent's token must be bound to a node
      reason: Forbidden
      expression: variables.node != ''
    - message: a gpuvet agent may change only its own node
      reason: Forbidden
      expression: variables.kind != 'Node' || variables.new.metadata.name == variables.node
    - message: a gpuvet agent may change only the pods of its own node
      reason: Forbidden
      expression: variables.kind != 'Pod' || variables.old.spec.?nodeName.orValue('') == variables.node
    - message: a gpuvet agent may change no labels, finalizers or owners
      reason: Forbidden
      expression: >-
        variables.pairs.all(pair, pair[0].metadata.all(key,
          key in ['annotations', 'generation', 'managedFields', 'resourceVersion'] ||
          pair[0].metadata[?key] == pair[1].metadata[?key]))
    - message: a gpuvet agent may change only annotations that begin with gpuvet/
      reason: Forbidden
      expression: >-
        variables.pairs.all(pair, pair[0].metadata.?annotations.orValue({}).all(key,
          key.startsWith('gpuvet/') ||
          pair[0].metadata.annotations[?key] == pair[1].metadata.?annotations[?key]))
    - message: a gpuvet agent may not change a pod's spec
      reason: Forbidden
      expression: variables.kind != 'Pod' || variables.new.spec == variables.old.spec
    - message: a gpuvet agent may change nothing in a node's spec but the cordon
      reason: Forbidden
      expression: >-
        variables.kind != 'Node' ||
        variables.pairs.all(pair, pair[0].spec.all(key,
          key == 'unschedulable' || pair[0].spec[?key] == pair[1].spec[?key]))
    - message: a gpuvet agent may lift only a cordon that has the annotation gpuvet/reason
      reason: Forbidden
      expression: >-
        variables.kind != 'Node' ||
        !variables.old.spec.?unschedulable.orValue(false) ||
        variables.new.spec.?unschedulable.orValue(false) ||
        variables.old.metadata.?annotations[?'gpuvet/reason'].hasValue()
    - message: a gpuvet agent may change nothing in a node's status but the condition GpuvetFault
      reason: Forbidden
      expression: >-
        variables.kind != 'Node' ||
        variables.pairs.all(pair,
          pair[0].status.all(key,
            key == 'conditions' || pair[0].status[?key] == pair[1].status[?key]) &&
          pair[0].status.?conditions.orValue([]).all(condition,
            condition.type == 'GpuvetFault' ||
            condition in pair[1].status.?conditions.orValue([])))
    - message: a gpuvet agent's event must have gpuvet on its own node as the source
      reason: Forbidden
      expression: >-
        variables.kind != 'Event' ||
        (variables.new.source.?component.orValue('') == 'gpuvet' &&
         variables.new.source.?host.orValue('') == variables.node &&
         variables.new.?reportingComponent.orValue('') in ['', 'gpuvet'] &&
         variables.new.?reportingInstance.orValue('') in ['', variables.node])
    - message: a gpuvet agent's event may be about no other node
      reason: Forbidden
      expression: >-
        variables.kind != 'Event' ||
        variables.new.involvedObject.?kind.orValue('') != 'Node' ||
        variables.new.involvedObject.name == variables.node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "gpuvet.name" . }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec:
  policyName: {{ include "gpuvet.name" . }}
  validationActions: [Deny]
