{{- $webhook := .Values.webhook }}
{{- $tls := .Values.tls -}}
apiVersion: apps/v1
kind: Deployment
{{ include "gpugate.meta" (list $ "gpugate-webhook") }}
spec:
  replicas: {{ $webhook.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "gpugate.podLabels" "webhook" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpugate.podLabels" "webhook" | nindent 8 }}
      {{- with $webhook.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpugate-webhook
      terminationGracePeriodSeconds: {{ add $webhook.drainSeconds 25 }}
      {{- include "gpugate.placement" (list $ $webhook) | nindent 6 }}
      {{- include "gpugate.podSecurity" $ | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "gpugate.podLabels" "webhook" | nindent 14 }}
        {{- end }}
      containers:
        - name: webhook
          {{- include "gpugate.image" (list $ $webhook) | nindent 10 }}
          command: [gpugate, webhook]
          args:
            - --host=0.0.0.0
            - --port=8443
            - --metrics-port=8080
            - --config=/etc/gpugate/config/config.yaml
            - --drain-seconds={{ $webhook.drainSeconds }}
            {{- if ne $tls.source "managed" }}
            - --tls-cert=/etc/gpugate/tls/tls.crt
            - --tls-key=/etc/gpugate/tls/tls.key
            {{- end }}
            {{- if $tls.clientCAConfigMap }}
            - --client-ca=/etc/gpugate/client-ca/ca.crt
            {{- end }}
            {{- if include "gpugate.isOff" (.Values.tenantView).enabled }}
            - --no-tenant-view
            {{- end }}
            {{- range $webhook.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          {{- include "gpugate.probes" $ | nindent 10 }}
          {{- include "gpugate.containerSecurity" $ | nindent 10 }}
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/gpugate/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if ne $tls.source "managed" }}
            - {name: tls, mountPath: /etc/gpugate/tls, readOnly: true}
            {{- end }}
            {{- if $tls.clientCAConfigMap }}
            - {name: client-ca, mountPath: /etc/gpugate/client-ca, readOnly: true}
            {{- end }}
            {{- range .Values.members }}
            - {name: member-{{ .name }}, mountPath: /etc/gpugate/members/{{ .name }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: gpugate-config}}
        # Python's ssl reads keys only from files; in memory, they never reach a disk.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if eq $tls.source "cert-manager" }}
        - {name: tls, secret: {secretName: gpugate-webhook-cert}}
        {{- else if eq $tls.source "secret" }}
        - {name: tls, secret: {secretName: {{ required "tls.source=secret needs tls.secretName" $tls.secretName | quote }}}}
        {{- end }}
        {{- with $tls.clientCAConfigMap }}
        - {name: client-ca, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- range .Values.members }}
        - {name: member-{{ .name }}, secret: {secretName: {{ quote .secretName }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "gpugate.meta" (list $ "gpugate-webhook") }}
spec:
  selector:
    {{- include "gpugate.podLabels" "webhook" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "gpugate.meta" (list $ "gpugate-webhook") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpugate.podLabels" "webhook" | nindent 6 }}
{{- with .Values.networkPolicy.admissionFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpugate.meta" (list $ "gpugate-webhook") }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpugate.podLabels" "webhook" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8443}]
      from: {{ toJson . }}
    - ports: [{port: 8080}]
      from: {{ toJson $.Values.networkPolicy.metricsFrom }}
{{- end }}
