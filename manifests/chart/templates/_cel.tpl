{{/*
CEL shared by the webhook configurations and the admission policies. An expression that fails
blocks the request, so every optional field is behind has(). Match conditions have no variables:
`[value].exists(name, ...)` stands in for one. Loops over a pod's keys use `in` and startsWith,
which cost a small part of what a regular expression does.
*/}}

{{/* Does this pod ask for an accelerator, or may it? Takes (list $ "object"|"oldObject"). */}}
{{- define "gpugate.cel.asksForGpu" -}}
{{- if not (include "gpugate.isOff" ((index . 0).Values.claims).failClosed) -}}
has({{ index . 1 }}.spec.resourceClaims) ||
{{ end -}}
{{ include "gpugate.cel.namesAGpu" (index . 1) }}
{{- end }}

{{- define "gpugate.cel.namesAGpu" -}}
(has({{ . }}.metadata.annotations) && (
  'gpu-fraction' in {{ . }}.metadata.annotations ||
  'gpu-memory' in {{ . }}.metadata.annotations ||
  {{ . }}.metadata.annotations.exists(k, k.startsWith('nvidia.com/container.')))) ||
[has({{ . }}.spec.containers) ? {{ . }}.spec.containers : [],
 has({{ . }}.spec.initContainers) ? {{ . }}.spec.initContainers : []
].exists(containers, containers != null && containers.exists(c, has(c.resources) &&
  [has(c.resources.limits) ? c.resources.limits : {},
   has(c.resources.requests) ? c.resources.requests : {}
  ].exists(amounts, amounts.exists(k, k.contains('/') && string(amounts[k]) != '0' &&
    ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
     'aws.amazon.com/neuron', 'habana.ai/gaudi',
     'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix))))))
{{- end }}

{{/* Sends a pod to exactly one twin, and a mirror pod to neither. Takes (list "gpu"|"other" test). */}}
{{- define "gpugate.cel.twin" -}}
!(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
  has(object.spec.nodeName)) &&
{{ eq (index . 0) "gpu" | ternary "(" "!(" }}
  {{- index . 1 | nindent 2 }}
)
{{- end }}

{{/* Is a key `k` that passes a test added, changed or removed? Takes (list "labels" test). */}}
{{- define "gpugate.cel.changes" -}}
{{- $map := index . 0 -}}
[has(object.metadata.{{ $map }}) ? object.metadata.{{ $map }} : {}].exists(now,
  [oldObject != null && has(oldObject.metadata.{{ $map }}) ? oldObject.metadata.{{ $map }} : {}].exists(was,
    now != was && [now, was].exists(side, side.exists(k,
      !(k in now && k in was && now[k] == was[k]) && (
        {{- index . 1 | nindent 8 }})))))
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
