{{/* Parts of the two webhook configurations. */}}

{{/* Takes (list $ name). */}}
{{- define "gpugate.admission.meta" -}}
{{- $root := index . 0 -}}
{{ include "gpugate.clusterMeta" (index . 1) }}
{{- if eq $root.Values.tls.source "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $root.Release.Namespace }}/gpugate-webhook
{{- end }}
{{- end }}

{{/*
How one webhook is called. Takes (list $ path "gpu"|"other"). caBundle is left out unless it is
the user's, so that applying again keeps what the webhook or cert-manager wrote.
*/}}
{{- define "gpugate.admission.call" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
failurePolicy: {{ eq (index . 2) "gpu" | ternary "Fail" "Ignore" }}
timeoutSeconds: {{ get $root.Values.webhook.timeoutSeconds (index . 2) }}
clientConfig:
  service: {name: gpugate-webhook, namespace: {{ $root.Release.Namespace | quote }}, path: {{ index . 1 }}, port: 443}
  {{- if eq $root.Values.tls.source "secret" }}
  caBundle: {{ required "tls.source=secret needs tls.caBundle, the PEM of the signing CA" $root.Values.tls.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{- define "gpugate.admission.namespaces" -}}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ append .Values.config.exemptNamespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{/* New pods. Takes (list $ path "gpu"|"other"). */}}
{{- define "gpugate.admission.newPods" -}}
{{ include "gpugate.admission.call" . }}
{{ include "gpugate.admission.namespaces" (index . 0) }}
rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
matchConditions:
  - name: {{ eq (index . 2) "gpu" | ternary "asks-for-a-gpu" "asks-for-no-gpu" }}
    expression: |-
      {{- include "gpugate.cel.twin" (list (index . 2) (include "gpugate.cel.asksForGpu" (list (index . 0) "object"))) | nindent 6 }}
{{- end }}
