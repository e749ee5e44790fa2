# Rendered from manifests/chart by scripts/render.py. Edit the chart, not this file.
# The API server enforces these itself, so they hold while the webhook is down. Rights are checked
# at cluster scope: a RoleBinding in a tenant's namespace, even to cluster-admin, grants neither.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-queues
  labels:
    app.kubernetes.io/name: gpugate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces, namespaces/status, namespaces/finalize]
      - apiGroups: [scheduling.volcano.sh, scheduling.run.ai]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [queues, queues/status]
  matchConditions:
    - name: changes-a-queue-annotation
      expression: |-
        [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
          [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
            now != was && [now, was].exists(side, side.exists(k,
              !(k in now && k in was && now[k] == was[k]) && (
                k.startsWith('gpugate.io/') || k == 'volcano.sh/nodegroup-resource-limits')))))
  validations:
    - expression: authorizer.group('gpugate.io').resource('queues').name(object.metadata.name).check('update').allowed()
      reason: Forbidden
      message: >-
        changing a queue's gpugate.io/* or volcano.sh/nodegroup-resource-limits annotations needs
        the verb update on queues.gpugate.io (ClusterRole gpugate-queue-admin). Ask a cluster
        administrator.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-gates
  labels:
    app.kubernetes.io/name: gpugate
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-claims
  labels:
    app.kubernetes.io/name: gpugate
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-namespaces
  labels:
    app.kubernetes.io/name: gpugate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces, namespaces/status, namespaces/finalize]}
  variables:
    - name: label
      expression: object.metadata.?labels['gpugate.io/skip-cpu-pods']
    - name: fromTheWebhook
      expression: request.userInfo.?username == optional.of('system:serviceaccount:gpugate-system:gpugate-webhook')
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
        ![has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
          [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
            now != was && [now, was].exists(side, side.exists(k,
              !(k in now && k in was && now[k] == was[k]) && (
                k != 'gpugate.io/skip-cpu-pods'))))) &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      reason: Forbidden
      message: the webhook may change only a namespace's label gpugate.io/skip-cpu-pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-labeler
  labels:
    app.kubernetes.io/name: gpugate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: from-the-labeler
      expression: |-
        has(request.userInfo.username) &&
        request.userInfo.username == 'system:serviceaccount:gpugate-system:gpugate-labeler'
  validations:
    - expression: |-
        has(request.userInfo.extra) &&
        'authentication.kubernetes.io/node-name' in request.userInfo.extra &&
        object.metadata.name in request.userInfo.extra['authentication.kubernetes.io/node-name']
      reason: Forbidden
      message: the labeler may change only the node that it runs on, with its pod's own token
    - expression: |-
        ![has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
          [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
            now != was && [now, was].exists(side, side.exists(k,
              !(k in now && k in was && now[k] == was[k]) && (
                !k.startsWith('gpugate.io/') && ![
                  r'^nvidia\.com/(gfd\.timestamp|mig\.(capable|strategy)|mps\.capable)$',
                  r'^nvidia\.com/cuda\.(driver|runtime)(-version)?\.(full|major|minor|revision|rev)$',
                  r'^nvidia\.com/gpu\.(machine|family|mode|clique|compute\.(major|minor))$',
                  r'^nvidia\.com/(gpu|mig-[0-9].*)\.(product|count|replicas|sharing-strategy|memory|multiprocessors)$',
                  r'^nvidia\.com/(gpu|mig-[0-9].*)\.(slices\.(gi|ci)|engines\.(copy|decoder|encoder|jpeg|ofa))$',
                  r'^nvidia\.com/vgpu\.(present|host-driver-(version|branch))$'
                ].exists(ours, k.matches(ours)))))))
      reason: Forbidden
      message: the labeler may change only GFD's labels and those under gpugate.io/
    - expression: |-
        ![has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
          [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
            now != was && [now, was].exists(side, side.exists(k,
              !(k in now && k in was && now[k] == was[k]) && (
                !k.startsWith('gpugate.io/'))))))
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-queues
  labels:
    app.kubernetes.io/name: gpugate
spec:
  policyName: gpugate-queues
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-gates
  labels:
    app.kubernetes.io/name: gpugate
spec:
  policyName: gpugate-gates
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-claims
  labels:
    app.kubernetes.io/name: gpugate
spec:
  policyName: gpugate-claims
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-namespaces
  labels:
    app.kubernetes.io/name: gpugate
spec:
  policyName: gpugate-namespaces
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-labeler
  labels:
    app.kubernetes.io/name: gpugate
spec:
  policyName: gpugate-labeler
  validationActions: [Deny]
