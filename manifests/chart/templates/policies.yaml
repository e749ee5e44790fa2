# The API server enforces these itself, so they hold while the webhook is down. Rights are checked
# at cluster scope: a RoleBinding in a tenant's namespace, even to cluster-admin, grants neither.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.clusterMeta" "gpugate-queues" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- include "gpugate.queueRules" $ | nindent 6 }}
  matchConditions:
    - name: changes-a-queue-annotation
      expression: |-
        {{- include "gpugate.cel.changesQueueAnnotation" $ | nindent 8 }}
  validations:
    - expression: authorizer.group('gpugate.io').resource('queues').name(object.metadata.name).check('update').allowed()
      reason: Forbidden
      message: >-
        changing a queue's gpugate.io/* or volcano.sh/nodegroup-resource-limits annotations needs
        the verb update on queues.gpugate.io (ClusterRole gpugate-queue-admin). Ask a cluster
        administrator.
---
{{ include "gpugate.policyBinding" "gpugate-queues" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.clusterMeta" "gpugate-gates" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    # The right is checked here too, so that a lift ends the policy early: each further step
    # converts both pods again.
    - name: removes-our-gate-without-the-right
      expression: |-
        has(oldObject.spec.schedulingGates) &&
        dyn({'name': 'gpugate.io/queue'}) in oldObject.spec.schedulingGates &&
        !(has(object.spec.schedulingGates) &&
          dyn({'name': 'gpugate.io/queue'}) in object.spec.schedulingGates) &&
        !authorizer.group('gpugate.io').resource('gates').check('lift').allowed()
  validations:
    - expression: authorizer.group('gpugate.io').resource('gates').check('lift').allowed()
      reason: Forbidden
      message: >-
        removing the scheduling gate gpugate.io/queue needs the verb lift on gates.gpugate.io
        (ClusterRole gpugate-ungate). The gate is lifted when the queue has room; `gpugate why`
        shows what the pod waits for.
---
{{ include "gpugate.policyBinding" "gpugate-gates" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.clusterMeta" "gpugate-claims" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims]}
  matchConditions:
    - name: removes-our-finalizer
      expression: |-
        has(oldObject.metadata.finalizers) && 'gpugate.io/charged' in oldObject.metadata.finalizers &&
        !(has(object.metadata.finalizers) && 'gpugate.io/charged' in object.metadata.finalizers)
  validations:
    - expression: authorizer.group('gpugate.io').resource('gates').check('lift').allowed()
      reason: Forbidden
      message: >-
        removing the finalizer gpugate.io/charged needs the verb lift on gates.gpugate.io
        (ClusterRole gpugate-ungate). It goes by itself once the claim's pods are bound or deleted.
---
{{ include "gpugate.policyBinding" "gpugate-claims" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.clusterMeta" "gpugate-namespaces" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces, namespaces/status, namespaces/finalize]}
  variables:
    - name: label
      expression: object.metadata.?labels['gpugate.io/skip-cpu-pods']
    - name: fromTheWebhook
      expression: request.userInfo.?username == optional.of('system:serviceaccount:{{ .Release.Namespace }}:gpugate-webhook')
  validations:
    # Anyone may remove the label, as a tool does that replaces the whole object.
    - expression: |-
        !variables.label.hasValue() ||
        oldObject != null && variables.label == oldObject.metadata.?labels['gpugate.io/skip-cpu-pods'] ||
        authorizer.group('gpugate.io').resource('gates').check('lift').allowed()
      reason: Forbidden
      message: >-
        the label gpugate.io/skip-cpu-pods lets pods past gpugate, which sets it by itself where no
        cap concerns them. Leave it out.
    - expression: |-
        !variables.fromTheWebhook ||
        !{{ include "gpugate.cel.changes" (list "labels" "k != 'gpugate.io/skip-cpu-pods'") | indent 8 | trim }} &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      reason: Forbidden
      message: the webhook may change only a namespace's label gpugate.io/skip-cpu-pods
---
{{ include "gpugate.policyBinding" "gpugate-namespaces" }}
{{- if .Values.labeler.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.clusterMeta" "gpugate-labeler" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: from-the-labeler
      expression: |-
        has(request.userInfo.username) &&
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpugate-labeler'
  validations:
    - expression: |-
        has(request.userInfo.extra) &&
        'authentication.kubernetes.io/node-name' in request.userInfo.extra &&
        object.metadata.name in request.userInfo.extra['authentication.kubernetes.io/node-name']
      reason: Forbidden
      message: the labeler may change only the node that it runs on, with its pod's own token
    - expression: |-
        !{{ include "gpugate.cel.changes" (list "labels" (include "gpugate.cel.foreignLabel" $)) | indent 8 | trim }}
      reason: Forbidden
      message: the labeler may change only GFD's labels and those under gpugate.io/
    - expression: |-
        !{{ include "gpugate.cel.changes" (list "annotations" "!k.startsWith('gpugate.io/')") | indent 8 | trim }}
      reason: Forbidden
      message: the labeler may change only annotations under gpugate.io/
    - expression: |-
        object.?spec == oldObject.?spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName
      reason: Forbidden
      message: the labeler may change only a node's labels and annotations
---
{{ include "gpugate.policyBinding" "gpugate-labeler" }}
{{- end }}
