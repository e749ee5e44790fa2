{{- if .Values.labeler.enabled }}
{{- $labeler := .Values.labeler }}
{{- $mig := or $labeler.migAccess (has $labeler.migStrategy (list "single" "mixed")) }}
{{- $file := eq $labeler.outputTo "file" }}
{{- $features := "/etc/kubernetes/node-feature-discovery/features.d" }}
{{- $driver := "/usr/local/nvidia" }}
{{- $annotations := deepCopy ($labeler.podAnnotations | default dict) }}
{{- if $labeler.nriPlugin }}
{{- $annotations = merge $annotations (dict "nvidia.cdi.k8s.io/container.labeler" "management.nvidia.com/gpu=all") }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "gpugate.meta" (list $ "gpugate-labeler") }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels:
      {{- include "gpugate.podLabels" "labeler" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpugate.podLabels" "labeler" | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpugate-labeler
      {{- include "gpugate.placement" (list $ $labeler) | nindent 6 }}
      {{- if not (or $labeler.affinity $labeler.nodeSelector) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
              - matchExpressions: [{key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}]
              - matchExpressions: [{key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}]
      {{- end }}
      {{- if $file }}
      # NFD's folder on the host belongs to root.
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      {{- else }}
      {{- include "gpugate.podSecurity" $ | nindent 6 }}
      {{- end }}
      containers:
        - name: labeler
          {{- include "gpugate.image" (list $ $labeler) | nindent 10 }}
          command: [gpugate, labeler]
          args:
            - --output-to={{ $labeler.outputTo }}
            - --timestamp={{ $labeler.timestamp }}
            - --metrics-port=8080
            {{- with $labeler.sleepInterval }}
            - {{ print "--sleep-interval=" . | quote }}
            {{- end }}
            {{- with $labeler.migStrategy }}
            - --mig-strategy={{ . }}
            {{- end }}
            {{- if $labeler.devicePluginConfigMap }}
            - --config-dir=/etc/gpugate/device-plugin
            {{- end }}
            {{- range $labeler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- if $mig }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- if $labeler.driverInstallDir }}
            - {name: LD_LIBRARY_PATH, value: {{ $driver }}/lib64}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- include "gpugate.probes" $ | nindent 10 }}
          {{- if $labeler.driverInstallDir }}
          # Nothing hands this container the GPUs' device files, and mounting them grants no access.
          securityContext:
            readOnlyRootFilesystem: true
            privileged: true
          {{- else if $mig }}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [SYS_ADMIN]}
          {{- else }}
          {{- include "gpugate.containerSecurity" $ | nindent 10 }}
          {{- end }}
          resources:
            {{- toYaml $labeler.resources | nindent 12 }}
          {{- if or $file $labeler.devicePluginConfigMap $labeler.driverInstallDir }}
          volumeMounts:
            {{- if $file }}
            - {name: features, mountPath: {{ $features }}}
            {{- end }}
            {{- if $labeler.devicePluginConfigMap }}
            - {name: device-plugin, mountPath: /etc/gpugate/device-plugin, readOnly: true}
            {{- end }}
            {{- if $labeler.driverInstallDir }}
            - {name: driver, mountPath: {{ $driver }}, readOnly: true}
            {{- end }}
      volumes:
        {{- if $file }}
        - {name: features, hostPath: {path: {{ $features }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with $labeler.devicePluginConfigMap }}
        - {name: device-plugin, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- with $labeler.driverInstallDir }}
        - {name: driver, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
          {{- end }}
{{- end }}
