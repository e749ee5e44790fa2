{{/*
CEL shared by the webhook configurations and the admission policies. An expression that fails
blocks the request, so every optional field is behind has(). Match conditions have no variables:
`[value].exists(name, ...)` stands in for one.

The API server's time for a loop grows with the square of its length. So no loop over a pod runs
past 256 items: a pod that has more is sent to the webhook, which reads it in linear time.
*/}}

{{/* Takes (list items name test), where the test starts with a blank or a new line. */}}
{{- define "gpugate.cel.any" -}}
(size({{ index . 0 }}) > 256 || {{ index . 0 }}.exists({{ index . 1 }},{{ index . 2 }}))
{{- end }}

{{/* Does any container `c` pass a test? Takes (list pod test). */}}
{{- define "gpugate.cel.anyContainer" -}}
{{- $pod := index . 0 -}}
{{- $test := index . 1 | nindent 2 -}}
[has({{ $pod }}.spec.containers) ? {{ $pod }}.spec.containers : [],
 has({{ $pod }}.spec.initContainers) ? {{ $pod }}.spec.initContainers : []
].exists(containers, containers != null && {{ include "gpugate.cel.any" (list "containers" "c" $test) }})
{{- end }}

{{/* Does any extended resource `k` of the container `c` pass a test? */}}
{{- define "gpugate.cel.anyResource" -}}
{{- $test := printf " k.contains('/') &&%s" (nindent 4 .) -}}
has(c.resources) &&
  [has(c.resources.limits) ? c.resources.limits : {},
   has(c.resources.requests) ? c.resources.requests : {}
  ].exists(amounts, {{ include "gpugate.cel.any" (list "amounts" "k" $test) }})
{{- end }}

{{/* Does this pod ask for an accelerator, or may it? Takes (list $ "object"|"oldObject"). */}}
{{- define "gpugate.cel.asksForGpu" -}}
{{- $pod := index . 1 -}}
{{- if not (include "gpugate.isOff" ((index . 0).Values.claims).failClosed) -}}
has({{ $pod }}.spec.resourceClaims) ||
{{ end -}}
(has({{ $pod }}.metadata.annotations) &&
  ('gpu-fraction' in {{ $pod }}.metadata.annotations || 'gpu-memory' in {{ $pod }}.metadata.annotations)) ||
{{ include "gpugate.cel.anyContainer" (list $pod (include "gpugate.cel.containerAsksForGpu" $pod)) }}
{{- end }}

{{- define "gpugate.cel.containerAsksForGpu" -}}
has({{ . }}.metadata.annotations) && has(c.name) && (
  'nvidia.com/container.' + c.name + '.gpu-memory.request' in {{ . }}.metadata.annotations ||
  'nvidia.com/container.' + c.name + '.gpu-memory.limit' in {{ . }}.metadata.annotations) ||
{{ include "gpugate.cel.anyResource" (include "gpugate.cel.isAccelerator" .) }}
{{- end }}

{{- define "gpugate.cel.isAccelerator" -}}
string(amounts[k]) != '0' &&
['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
 'aws.amazon.com/neuron', 'habana.ai/gaudi',
 'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix))
{{- end }}

{{/*
Does anything on a new pod itself make it our business: an accelerator, a queue, a gang, or a slip
that webhook/policy/request/lint.py warns of? It may err towards yes.
*/}}
{{- define "gpugate.cel.concernsUs" -}}
{{- $key := `k.matches(r'(?i)gpu|cuda|fraction|^nvidia\.com/|volcano\.sh/|^(kai\.scheduler|runai)/queue$|^scheduling\.k8s\.io/group-name$')` -}}
{{- $resource := `k.matches(r'(?i)gpu|^(nvidia\.com/mig-|google\.com/tpu|aws\.amazon\.com/neuron|habana\.ai/gaudi|deviceclass\.)') &&
!(k == 'nvidia.com/gpu' && string(amounts[k]) == '0')` -}}
{{- $variable := " has(e.name) && e.name == 'NVIDIA_VISIBLE_DEVICES' &&\n  !(has(e.value) && e.value in ['void', 'none'])" -}}
{{- $shown := printf "has(c.env) && %s" (include "gpugate.cel.any" (list "c.env" "e" $variable)) -}}
has(object.spec.resourceClaims) ||
has(object.spec.schedulerName) && object.spec.schedulerName in ['kai-scheduler', 'volcano'] ||
[has(object.metadata.labels) ? object.metadata.labels : {},
 has(object.metadata.annotations) ? object.metadata.annotations : {}
].exists(keys, {{ include "gpugate.cel.any" (list "keys" "k" (nindent 2 $key)) }}) ||
{{ include "gpugate.cel.anyContainer" (list "object" (include "gpugate.cel.anyResource" $resource)) }} ||
{{ include "gpugate.cel.anyContainer" (list "object" $shown) }}
{{- end }}

{{/* Sends a pod to exactly one twin, and a mirror pod to neither. Takes (list "gpu"|"other" test). */}}
{{- define "gpugate.cel.twin" -}}
!(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
  has(object.spec.nodeName)) &&
{{ eq (index . 0) "gpu" | ternary "(" "!(" }}
  {{- index . 1 | nindent 2 }}
)
{{- end }}

{{/*
Is a key `k` that passes a test added, changed or removed? Takes (list "labels" test). With
"bounded" after those, any change to more than 256 keys counts.
*/}}
{{- define "gpugate.cel.changes" -}}
{{- $map := index . 0 -}}
[has(object.metadata.{{ $map }}) ? object.metadata.{{ $map }} : {}].exists(now,
  [oldObject != null && has(oldObject.metadata.{{ $map }}) ? oldObject.metadata.{{ $map }} : {}].exists(was,
    now != was && [now, was].exists(side, {{ if has "bounded" . }}size(side) > 256 || {{ end }}side.exists(k,
      !(k in now && k in was && now[k] == was[k]) && (
        {{- index . 1 | nindent 8 }})))))
{{- end }}

{{/* Might an update step around a cap? It is one condition, since each would be evaluated. */}}
{{- define "gpugate.cel.resizesOrChangesAKey" -}}
{{- $key := include "gpugate.cel.podKey" . -}}
(has(request.subResource) && request.subResource == 'resize' ||
{{ include "gpugate.cel.replacesAClaim" . }} ||
{{ include "gpugate.cel.changes" (list "labels" $key "bounded") }} ||
{{ include "gpugate.cel.changes" (list "annotations" $key "bounded") }})
{{- end }}

{{/* Does the pod's status name another claim for an entry that had one? */}}
{{- define "gpugate.cel.replacesAClaim" -}}
has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
  !oldObject.status.resourceClaimStatuses.all(made,
    has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses)
{{- end }}

{{- define "gpugate.cel.podKey" -}}
k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
k.startsWith('nvidia.com/container.') ||
k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']
{{- end }}

{{- define "gpugate.cel.changesQueueAnnotation" -}}
{{ include "gpugate.cel.changes" (list "annotations" "k.startsWith('gpugate.io/') || k == 'volcano.sh/nodegroup-resource-limits'") }}
{{- end }}

{{/* Everything that can be a queue. Subresources can change annotations too. */}}
{{- define "gpugate.queueRules" -}}
- apiGroups: [""]
  apiVersions: [v1]
  operations: [CREATE, UPDATE]
  resources: [namespaces, namespaces/status, namespaces/finalize]
- apiGroups: [scheduling.volcano.sh, scheduling.run.ai]
  apiVersions: ["*"]
  operations: [CREATE, UPDATE]
  resources: [queues, queues/status]
{{- end }}
