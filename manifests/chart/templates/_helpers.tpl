{{/* Names are fixed, because the webhook looks its objects up by name: one release a cluster. */}}

{{- define "gpugate.clusterMeta" -}}
metadata:
  name: {{ . }}
  labels:
    app.kubernetes.io/name: gpugate
{{- end }}

{{/* Takes (list $ name). */}}
{{- define "gpugate.meta" -}}
{{ include "gpugate.clusterMeta" (index . 1) }}
  namespace: {{ (index . 0).Release.Namespace | quote }}
{{- end }}

{{- define "gpugate.podLabels" -}}
app.kubernetes.io/name: gpugate
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Binds a role to a ServiceAccount. Takes (list $ roleKind roleName account). */}}
{{- define "gpugate.binds" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 3 }}, namespace: {{ (index . 0).Release.Namespace | quote }}}
{{- end }}

{{/* Takes (list $ component's values). */}}
{{- define "gpugate.image" -}}
{{- $image := (index . 1).image -}}
image: "{{ $image.repository }}:{{ $image.tag | default (index . 0).Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Where a pod may run and how its image is pulled. Takes (list $ component's values). */}}
{{- define "gpugate.placement" -}}
{{- $fields := pick (index . 1) "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
{{- $_ := set $fields "imagePullSecrets" (index . 0).Values.imagePullSecrets }}
{{- range $key, $value := $fields }}
{{- if not $value }}{{ $_ := unset $fields $key }}{{ end }}
{{- end }}
{{- if $fields }}{{ toYaml $fields }}{{ end }}
{{- end }}

{{- define "gpugate.podSecurity" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gpugate.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "gpugate.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
{{- end }}

{{/* For a switch that is on by default. After `helm upgrade --reuse-values` it can be missing. */}}
{{- define "gpugate.isOff" -}}
{{- if eq (toString .) "false" }}true{{ end }}
{{- end }}
