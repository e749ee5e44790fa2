# The API server converts a pod anew for each webhook that has a match condition, so labels select
# the webhooks wherever they can. A new pod without a GPU meets two conditions, and its status none.
# Whatever its labels are, a new pod goes to at most one validating webhook: one named "gpu", which
# fails closed, or one named "other", which fails open.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "gpugate.admission.meta" (list $ "00-gpugate") }}
webhooks:
  # It also gets pods that name a queue or a gang, or hold a slip, so it must fail open. A GPU pod
  # that it fails to label is left to unlabelled.gpu-pods.gpugate.io.
  - name: gpu-pods.gpugate.io
    reinvocationPolicy: IfNeeded
    {{- include "gpugate.admission.call" (list $ "/mutate" "gpu" "Ignore") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "any" "any") | nindent 4 }}
    {{- include "gpugate.admission.newPods" $ | nindent 4 }}
    {{- $concerns := include "gpugate.cel.twin" (list "gpu" (include "gpugate.cel.concernsUs" $)) }}
    {{- include "gpugate.admission.condition" (list "names-a-gpu-a-queue-or-a-gang" $concerns) | nindent 4 }}
  # A forged label gains nothing here: its key alone sends the pod to the webhook above.
  - name: other-pods.gpugate.io
    reinvocationPolicy: IfNeeded
    {{- include "gpugate.admission.call" (list $ "/mutate" "other") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "creates come" "unlabelled") | nindent 4 }}
    {{- include "gpugate.admission.newPods" $ | nindent 4 }}
  {{- if not (include "gpugate.isOff" (.Values.tenantView).enabled) }}
  {{- include "gpugate.tenantView" $ | nindent 2 }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "gpugate.admission.meta" (list $ "gpugate") }}
webhooks:
  - name: gpu-pods.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "gpu") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "any" "labelled gpu") | nindent 4 }}
    {{- include "gpugate.admission.newPods" $ | nindent 4 }}
  # A GPU that a later webhook has added, and any while gpugate is down.
  - name: unlabelled.gpu-pods.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "gpu") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "any" "not labelled gpu") | nindent 4 }}
    {{- include "gpugate.admission.newPods" $ | nindent 4 }}
    {{- include "gpugate.admission.ifNewPodAsksFor" (list $ "gpu") | nindent 4 }}
  - name: other-pods.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "other") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "creates come" "not labelled gpu") | nindent 4 }}
    {{- include "gpugate.admission.newPods" $ | nindent 4 }}
    {{- include "gpugate.admission.ifNewPodAsksFor" (list $ "other") | nindent 4 }}
  - name: labelled.other-pods.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "other") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "creates skip" "labelled other") | nindent 4 }}
    {{- include "gpugate.admission.newPods" $ | nindent 4 }}
    {{- include "gpugate.admission.ifNewPodAsksFor" (list $ "other") | nindent 4 }}
  {{- if include "gpugate.isOff" (.Values.claims).failClosed }}
  # A claim that a later webhook has added.
  - name: unlabelled.other-pods.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "other") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "creates skip" "unlabelled") | nindent 4 }}
    {{- include "gpugate.admission.newPods" $ | nindent 4 }}
    {{- $noGpu := include "gpugate.cel.twin" (list "other" (include "gpugate.cel.asksForGpu" (list $ "object"))) }}
    {{- include "gpugate.admission.condition" (list "has-a-claim" (printf "has(object.spec.resourceClaims) &&\n%s" $noGpu)) | nindent 4 }}
  {{- end }}
  {{- $changes := include "gpugate.cel.resizesOrChangesAKey" $ }}
  - name: gpu-pod-updates.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" "gpu") | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ "any" "labelled gpu") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status, pods/resize]}
    {{- include "gpugate.admission.condition" (list "resizes-or-changes-a-queue-or-gpu-key" $changes) | nindent 4 }}
  # Any other pod may have a GPU or gain one, so these come in pairs. A write to the status can
  # change labels and annotations too, and is let by only if neither the pod nor its namespace
  # gives a reason to look.
  {{- $either := printf "[object, oldObject].exists(pod,\n%s)" (include "gpugate.cel.asksForGpu" (list $ "pod") | indent 2) }}
  {{- range $row := list
    (list "unlabelled.%s-pod-updates" "any" "not labelled gpu" "[pods, pods/resize]")
    (list "unlabelled.%s-pod-statuses" "statuses come" "not labelled gpu" "[pods/status]")
    (list "labelled.%s-pod-statuses" "statuses skip" "labelled other" "[pods/status]")
  }}
  {{- range list "gpu" "other" }}
  - name: {{ printf (first $row) . }}.gpugate.io
    {{- include "gpugate.admission.call" (list $ "/validate" .) | nindent 4 }}
    {{- include "gpugate.admission.select" (list $ (index $row 1) (index $row 2)) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: {{ last $row }}}
    {{- $test := printf "%s &&\n%s" $changes (include "gpugate.cel.twin" (list . $either)) }}
    {{- include "gpugate.admission.condition" (list "resizes-or-changes-a-queue-or-gpu-key" $test) | nindent 4 }}
  {{- end }}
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
