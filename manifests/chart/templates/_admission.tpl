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
How one webhook is called. Takes (list $ path "gpu"|"other"), and optionally another failure policy
than theirs. caBundle is left out unless it is the user's, so that applying again keeps what the
webhook or cert-manager wrote.
*/}}
{{- define "gpugate.admission.call" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
failurePolicy: {{ and (eq (index . 2) "gpu") (not (has "Ignore" .)) | ternary "Fail" "Ignore" }}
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

{{/*
Selects namespaces by the label that the webhook keeps on them, and pods by the label that it
stamps. webhook/policy/admit/routing.py gives both. Takes (list $ namespaces pods).
*/}}
{{- define "gpugate.admission.select" -}}
{{- $root := index . 0 -}}
{{- $closed := include "gpugate.isOff" ($root.Values.claims).failClosed | empty | ternary "[gpu, claim]" "[gpu]" -}}
{{- $namespaces := dict
  "any" list
  "creates come" (list "DoesNotExist")
  "creates skip" (list "Exists")
  "statuses come" (list "NotIn, values: [create-and-status]")
  "statuses skip" (list "In, values: [create-and-status]")
-}}
{{- $pods := dict
  "any" list
  "unlabelled" (list "DoesNotExist")
  "labelled gpu" (list (printf "In, values: %s" $closed))
  "not labelled gpu" (list (printf "NotIn, values: %s" $closed))
  "labelled other" (list "Exists" (printf "NotIn, values: %s" $closed))
-}}
{{ include "gpugate.admission.namespaces" $root }}
{{- range index $namespaces (index . 1) }}
    - {key: gpugate.io/skip-cpu-pods, operator: {{ . }}}
{{- end }}
{{- with index $pods (index . 2) }}
objectSelector:
  matchExpressions:
    {{- range . }}
    - {key: gpugate.io/asks-for, operator: {{ . }}}
    {{- end }}
{{- end }}
{{- end }}

{{- define "gpugate.admission.newPods" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
{{- end }}

{{/* Takes (list name expression). */}}
{{- define "gpugate.admission.condition" -}}
matchConditions:
  - name: {{ index . 0 }}
    expression: |-
      {{- index . 1 | nindent 6 }}
{{- end }}

{{/* Takes (list $ "gpu"|"other"). */}}
{{- define "gpugate.admission.ifNewPodAsksFor" -}}
{{- $name := eq (index . 1) "gpu" | ternary "asks-for-a-gpu" "asks-for-no-gpu" -}}
{{- $asks := include "gpugate.cel.asksForGpu" (list (index . 0) "object") -}}
{{ include "gpugate.admission.condition" (list $name (include "gpugate.cel.twin" (list (index . 1) $asks))) }}
{{- end }}
