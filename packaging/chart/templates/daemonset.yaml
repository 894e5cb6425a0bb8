{{- $config := include "gpuvet.config" . | fromJson }}
{{- $runtimeClass := .Values.driver.runtimeClassName -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuvet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuvet.selector" . | nindent 6 }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "gpuvet.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "gpuvet.name" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- else }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range list
                (dict "key" "nvidia.com/gpu.present" "operator" "In" "values" (list "true"))
                (dict "key" "feature.node.kubernetes.io/pci-10de.present" "operator" "In" "values" (list "true"))
                (dict "key" "feature.node.kubernetes.io/pci-0302_10de.present" "operator" "In" "values" (list "true"))
                (dict "key" "feature.node.kubernetes.io/pci-0300_10de.present" "operator" "In" "values" (list "true"))
                (dict "key" "cloud.google.com/gke-accelerator" "operator" "Exists")
                (dict "key" "kubernetes.azure.com/accelerator" "operator" "In" "values" (list "nvidia"))
              }}
              - matchExpressions:
                  - {{ toJson . }}
                  # The GPUs of such a node belong to virtual machines.
                  - key: nvidia.com/gpu.workload.config
                    operator: NotIn
                    values: [vm-passthrough, vm-vgpu]
              {{- end }}
      {{- end }}
      {{- with $runtimeClass }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      # NVML names processes by their ids on the node.
      hostPID: true
      enableServiceLinks: false
      containers:
        - name: agent
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gpuvet, kube]
          # It asks for no GPU, so only this lets it open them all, and the kernel's log.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with include "gpuvet.metricsPort" . }}
          ports:
            - name: metrics
              containerPort: {{ . }}
          {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # `gpuvet fleet` and `gpuvet why` name the pod in the commands that they suggest.
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            # On the node there may be a slurmd too.
            - name: GPUVET_SCHEDULER
              value: kubernetes
            {{- if $runtimeClass }}
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
            {{- else }}
            {{- $own := list "/usr/lib/x86_64-linux-gnu" "/usr/lib/aarch64-linux-gnu" }}
            {{- $libraries := concat $own (list "/usr/lib64" "/lib64") }}
            {{- range $own }}{{ $libraries = append $libraries (printf "%s/nvidia/current" .) }}{{ end }}
            # The image's own libraries come first, so that the node gives only the driver's.
            - name: LD_LIBRARY_PATH
              value: {{ printf "%s:%s" (join ":" $own) (include "gpuvet.underDriverRoots" (dict "roots" .Values.driver.roots "directories" $libraries)) | quote }}
            # Debian's /usr/bin/nvidia-smi is an absolute link, which leads nowhere under /host.
            - name: GPUVET_DRIVER_PATH
              value: {{ include "gpuvet.underDriverRoots" (dict "roots" .Values.driver.roots "directories" (list "/usr/bin" "/bin" "/usr/lib/nvidia/current")) | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            - name: config
              mountPath: /etc/gpuvet
              readOnly: true
            - name: state
              mountPath: {{ dig "paths" "state" "/var/lib/gpuvet" $config | quote }}
            - name: run
              mountPath: /run
            - name: runtime
              mountPath: {{ dig "paths" "runtime" "/run/gpuvet" $config | quote }}
            # It puts a socket in each pod's emptyDir for marks, and must pin no pod's mounts.
            - name: pods
              mountPath: {{ printf "%s/pods" (dig "paths" "kubelet" "/var/lib/kubelet" $config) | quote }}
              mountPropagation: HostToContainer
            - name: tmp
              mountPath: /tmp
            - name: kernel-log
              mountPath: /dev/kmsg
              readOnly: true
            - name: pod-resources
              mountPath: {{ printf "%s/pod-resources" (dig "paths" "kubelet" "/var/lib/kubelet" $config) | quote }}
              readOnly: true
            {{- if not $runtimeClass }}
            # The GPU operator may mount its driver after this pod has started.
            - name: host
              mountPath: /host
              readOnly: true
              mountPropagation: HostToContainer
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "gpuvet.name" . }}
        - name: state
          hostPath:
            path: {{ .Values.hostPaths.state | quote }}
            type: DirectoryOrCreate
        - name: run
          emptyDir: {}
        # It outlives the pod and not the boot, and needs no disk.
        - name: runtime
          hostPath:
            path: /run/gpuvet
            type: DirectoryOrCreate
        - name: pods
          hostPath:
            path: {{ printf "%s/pods" .Values.hostPaths.kubelet | quote }}
            type: DirectoryOrCreate
        - name: tmp
          emptyDir: {}
        - name: kernel-log
          hostPath:
            path: /dev/kmsg
        # With the wrong directory, the agent must still start, and guard the node.
        - name: pod-resources
          hostPath:
            path: {{ printf "%s/pod-resources" .Values.hostPaths.kubelet | quote }}
            type: DirectoryOrCreate
        {{- if not $runtimeClass }}
        - name: host
          hostPath:
            path: /
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
