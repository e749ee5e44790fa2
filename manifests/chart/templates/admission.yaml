{{- $twins := list "gpu" "other" -}}
# Pod webhooks come as twins: "gpu" fails closed, "other" fails open, and exactly one matches.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "gpugate.admission.meta" (list $ "00-gpugate") }}
webhooks:
  {{- range $twins }}
  - name: {{ . }}-pods.gpugate.io
    reinvocationPolicy: IfNeeded
    {{- include "gpugate.admission.newPods" (list $ "/mutate" .) | nindent 4 }}
  {{- end }}
  {{- if not (include "gpugate.isOff" (.Values.tenantView).enabled) }}
  {{- include "gpugate.tenantView" $ | nindent 2 }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "gpugate.admission.meta" (list $ "gpugate") }}
webhooks:
  {{- range $twins }}
  - name: {{ . }}-pods.gpugate.io
    {{- include "gpugate.admission.newPods" (list $ "/validate" .) | nindent 4 }}
  {{- end }}
  {{- $either := printf "[object, oldObject].exists(pod,\n%s)" (include "gpugate.cel.asksForGpu" (list $ "pod") | indent 2) }}
  {{- $key := include "gpugate.cel.podKey" $ }}
  {{- range $twins }}
  - name: {{ . }}-pod-updates.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" .) | nindent 4 }}
    {{- include "gpugate.admission.namespaces" $ | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status, pods/resize]}
    matchConditions:
      # One expression, because the API server evaluates every condition, on every update of a pod.
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          {{- include "gpugate.cel.replacesAClaim" $ | nindent 10 }} ||
          {{- include "gpugate.cel.changes" (list "labels" $key) | nindent 10 }} ||
          {{- include "gpugate.cel.changes" (list "annotations" $key) | nindent 10 }}) &&
          {{- include "gpugate.cel.twin" (list . $either) | nindent 10 }}
  {{- end }}
  # An early answer only: each pod is judged when it is created, so this one can fail open.
  - name: workloads.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "other") | nindent 4 }}
    {{- include "gpugate.admission.namespaces" $ | nindent 4 }}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
    matchConditions:
      # Validation has run by now, so a workload has its template.
      - name: template-is-new-or-changed-or-a-gang-grows
        expression: |-
          oldObject == null || (has(object.spec.jobTemplate)
            ? object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template
            : object.spec.template != oldObject.spec.template ||
              has(object.spec.replicas) && object.spec.replicas > oldObject.spec.replicas &&
              has(object.spec.template.metadata.annotations) &&
              'gpugate.io/gang-size' in object.spec.template.metadata.annotations)
  - name: custom-workloads.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "other") | nindent 4 }}
    {{- include "gpugate.admission.namespaces" $ | nindent 4 }}
    rules:
      {{- include "gpugate.customWorkloadRules" $ | trim | nindent 6 }}
    matchConditions:
      # Operators update status and finalizers often, and not always through a subresource.
      - name: spec-is-new-or-changed
        expression: |-
          has(object.spec) && !has(object.metadata.deletionTimestamp) &&
          (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)
  # Only warns. A claim that has an owner was made from a template, which has been seen.
  - name: claims.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "other") | nindent 4 }}
    {{- include "gpugate.admission.namespaces" $ | nindent 4 }}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates]}
    matchConditions:
      - name: has-no-owner
        expression: "!has(object.metadata.ownerReferences)"
  - name: queues.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "other") | nindent 4 }}
    rules:
      {{- include "gpugate.queueRules" $ | nindent 6 }}
    matchConditions:
      - name: changes-a-cap-a-share-or-the-parent
        expression: |-
          {{- include "gpugate.cel.changesQueueAnnotation" $ | nindent 10 }} ||
          ['parent', 'parentQueue', 'capability', 'deserved', 'guarantee', 'weight', 'resources'
          ].exists(k, has(object.spec) && k in object.spec &&
            !(oldObject != null && has(oldObject.spec) && k in oldObject.spec &&
              oldObject.spec[k] == object.spec[k]))
