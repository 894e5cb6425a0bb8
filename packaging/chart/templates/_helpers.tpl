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
{{- if has "evict" (dig "policy" "actions" list $config) }}true{{ end -}}
{{- end -}}

{{/* Empty unless the config has the agent serve metrics. */}}
{{- define "gpuvet.metricsPort" -}}
{{- $config := include "gpuvet.config" . | fromJson -}}
{{- dig "metrics" "listen" "" $config | splitList ":" | last -}}
{{- end -}}

{{/* These directories under each root of the driver, as the agent sees them, joined by colons. */}}
{{- define "gpuvet.underDriverRoots" -}}
{{- $paths := list -}}
{{- range $root := .roots -}}
{{- range $.directories }}{{ $paths = append $paths (printf "/host/%s/%s" $root . | clean) }}{{ end -}}
{{- end -}}
{{- join ":" $paths -}}
{{- end -}}
