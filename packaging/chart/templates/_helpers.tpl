{{- define "gpuvet.name" -}}
{{- $name := ternary .Release.Name (printf "%s-gpuvet" .Release.Name) (contains "gpuvet" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "gpuvet.selector" -}}
app.kubernetes.io/name: gpuvet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "gpuvet.labels" -}}
{{ include "gpuvet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* gpuvet.toml as JSON. */}}
{{- define "gpuvet.config" -}}
{{- $config := fromToml .Values.config -}}
{{- with $config.Error }}{{ fail (printf "the value config is not TOML: %s" .) }}{{ end -}}
{{- toJson $config -}}
{{- end -}}

{{/* Empty unless the config switches eviction on. */}}
{{- define "gpuvet.evicts" -}}
{{- $config := include "gpuvet.config" . | fromJson -}}
{{- $actions := dig "policy" "actions" list $config -}}
{{- if not (kindIs "slice" $actions) }}{{ fail "policy.actions in the value config must be a list" }}{{ end -}}
{{- if has "evict" $actions }}true{{ end -}}
{{- end -}}

{{/* Empty unless the config has the agent serve metrics. */}}
{{- define "gpuvet.metricsPort" -}}
{{- $config := include "gpuvet.config" . | fromJson -}}
{{- $address := dig "metrics" "listen" "" $config | toString -}}
{{- if not (regexMatch "^(.+:[0-9]+)?$" $address) -}}
{{- fail "metrics.listen in the value config must be an address and a port, such as \"[::]:9465\"" -}}
{{- end -}}
{{- splitList ":" $address | last -}}
{{- end -}}

{{/* These directories under each root of the driver, as the agent sees them, joined by colons. */}}
{{- define "gpuvet.underDriverRoots" -}}
{{- $paths := list -}}
{{- range $root := .roots -}}
{{- range $.directories }}{{ $paths = append $paths (printf "/host/%s/%s" $root . | clean) }}{{ end -}}
{{- end -}}
{{- join ":" $paths -}}
{{- end -}}

{{/* Has an admission policy apply to the agents alone, and begins its variables with their node. */}}
{{- define "gpuvet.ofAgents" -}}
matchConditions:
  - name: is-an-agent
    expression: >-
      request.userInfo.username ==
      'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpuvet.name" . }}'
variables:
  - name: node
    expression: >-
      request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
{{- end -}}
