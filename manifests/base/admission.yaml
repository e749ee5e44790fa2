# Rendered from manifests/chart by scripts/render.py. Edit the chart, not this file.
# The API server converts a pod anew for each webhook that has a match condition, so labels select
# the webhooks wherever they can. A new pod without a GPU meets two conditions, and its status none.
# Whatever its labels are, a new pod goes to at most one validating webhook: one named "gpu", which
# fails closed, or one named "other", which fails open.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 00-gpugate
  labels:
    app.kubernetes.io/name: gpugate
webhooks:
  # It also gets pods that name a queue or a gang, or hold a slip, so it must fail open. A GPU pod
  # that it fails to label is left to unlabelled.gpu-pods.gpugate.io.
  - name: gpu-pods.gpugate.io
    reinvocationPolicy: IfNeeded
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /mutate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: names-a-gpu-a-queue-or-a-gang
        expression: |-
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          (
            has(object.spec.resourceClaims) ||
            has(object.spec.schedulerName) && object.spec.schedulerName in ['kai-scheduler', 'volcano'] ||
            [has(object.metadata.labels) ? object.metadata.labels : {},
             has(object.metadata.annotations) ? object.metadata.annotations : {}
            ].exists(keys, (size(keys) > 256 || keys.exists(k,
              k.matches(r'(?i)gpu|cuda|fraction|^nvidia\.com/|volcano\.sh/|^(kai\.scheduler|runai)/queue$|^scheduling\.k8s\.io/group-name$')))) ||
            [has(object.spec.containers) ? object.spec.containers : [],
             has(object.spec.initContainers) ? object.spec.initContainers : []
            ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
              has(c.resources) &&
                [has(c.resources.limits) ? c.resources.limits : {},
                 has(c.resources.requests) ? c.resources.requests : {}
                ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                  k.matches(r'(?i)gpu|^(nvidia\.com/mig-|google\.com/tpu|aws\.amazon\.com/neuron|habana\.ai/gaudi|deviceclass\.)') &&
                  !(k == 'nvidia.com/gpu' && string(amounts[k]) == '0'))))))) ||
            [has(object.spec.containers) ? object.spec.containers : [],
             has(object.spec.initContainers) ? object.spec.initContainers : []
            ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
              has(c.env) && (size(c.env) > 256 || c.env.exists(e, has(e.name) && e.name == 'NVIDIA_VISIBLE_DEVICES' &&
                !(has(e.value) && e.value in ['void', 'none']))))))
          )
  # A forged label gains nothing here: its key alone sends the pod to the webhook above.
  - name: other-pods.gpugate.io
    reinvocationPolicy: IfNeeded
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /mutate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
        - {key: gpugate.io/skip-cpu-pods, operator: DoesNotExist}
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: DoesNotExist}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  - name: tenant-view.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /view, port: 443}
    objectSelector:
      matchExpressions: [{key: gpugate.io/question, operator: Exists}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
    matchConditions:
      - name: is-a-dry-run-by-one-who-may-list-the-pods
        expression: |-
          has(request.dryRun) && request.dryRun &&
          authorizer.group('').resource('pods').namespace(request.namespace).check('list').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gpugate
  labels:
    app.kubernetes.io/name: gpugate
webhooks:
  - name: gpu-pods.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: In, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  # A GPU that a later webhook has added, and any while gpugate is down.
  - name: unlabelled.gpu-pods.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-a-gpu
        expression: |-
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          (
            has(object.spec.resourceClaims) ||
            (has(object.metadata.annotations) &&
              ('gpu-fraction' in object.metadata.annotations || 'gpu-memory' in object.metadata.annotations)) ||
            [has(object.spec.containers) ? object.spec.containers : [],
             has(object.spec.initContainers) ? object.spec.initContainers : []
            ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
              has(object.metadata.annotations) && has(c.name) && (
                'nvidia.com/container.' + c.name + '.gpu-memory.request' in object.metadata.annotations ||
                'nvidia.com/container.' + c.name + '.gpu-memory.limit' in object.metadata.annotations) ||
              has(c.resources) &&
                [has(c.resources.limits) ? c.resources.limits : {},
                 has(c.resources.requests) ? c.resources.requests : {}
                ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                  string(amounts[k]) != '0' &&
                  ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                   'aws.amazon.com/neuron', 'habana.ai/gaudi',
                   'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix))))))))
          )
  - name: other-pods.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
        - {key: gpugate.io/skip-cpu-pods, operator: DoesNotExist}
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-no-gpu
        expression: |-
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          !(
            has(object.spec.resourceClaims) ||
            (has(object.metadata.annotations) &&
              ('gpu-fraction' in object.metadata.annotations || 'gpu-memory' in object.metadata.annotations)) ||
            [has(object.spec.containers) ? object.spec.containers : [],
             has(object.spec.initContainers) ? object.spec.initContainers : []
            ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
              has(object.metadata.annotations) && has(c.name) && (
                'nvidia.com/container.' + c.name + '.gpu-memory.request' in object.metadata.annotations ||
                'nvidia.com/container.' + c.name + '.gpu-memory.limit' in object.metadata.annotations) ||
              has(c.resources) &&
                [has(c.resources.limits) ? c.resources.limits : {},
                 has(c.resources.requests) ? c.resources.requests : {}
                ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                  string(amounts[k]) != '0' &&
                  ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                   'aws.amazon.com/neuron', 'habana.ai/gaudi',
                   'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix))))))))
          )
  - name: labelled.other-pods.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
        - {key: gpugate.io/skip-cpu-pods, operator: Exists}
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: Exists}
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: asks-for-no-gpu
        expression: |-
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          !(
            has(object.spec.resourceClaims) ||
            (has(object.metadata.annotations) &&
              ('gpu-fraction' in object.metadata.annotations || 'gpu-memory' in object.metadata.annotations)) ||
            [has(object.spec.containers) ? object.spec.containers : [],
             has(object.spec.initContainers) ? object.spec.initContainers : []
            ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
              has(object.metadata.annotations) && has(c.name) && (
                'nvidia.com/container.' + c.name + '.gpu-memory.request' in object.metadata.annotations ||
                'nvidia.com/container.' + c.name + '.gpu-memory.limit' in object.metadata.annotations) ||
              has(c.resources) &&
                [has(c.resources.limits) ? c.resources.limits : {},
                 has(c.resources.requests) ? c.resources.requests : {}
                ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                  string(amounts[k]) != '0' &&
                  ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                   'aws.amazon.com/neuron', 'habana.ai/gaudi',
                   'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix))))))))
          )
  - name: gpu-pod-updates.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: In, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status, pods/resize]}
    matchConditions:
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
            !oldObject.status.resourceClaimStatuses.all(made,
              has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses) ||
          [has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))) ||
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))))
  # Any other pod may have a GPU or gain one, so these come in pairs. A write to the status can
  # change labels and annotations too, and is let by only if neither the pod nor its namespace
  # gives a reason to look.
  - name: unlabelled.gpu-pod-updates.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/resize]}
    matchConditions:
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
            !oldObject.status.resourceClaimStatuses.all(made,
              has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses) ||
          [has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))) ||
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name'])))))) &&
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          (
            [object, oldObject].exists(pod,
              has(pod.spec.resourceClaims) ||
              (has(pod.metadata.annotations) &&
                ('gpu-fraction' in pod.metadata.annotations || 'gpu-memory' in pod.metadata.annotations)) ||
              [has(pod.spec.containers) ? pod.spec.containers : [],
               has(pod.spec.initContainers) ? pod.spec.initContainers : []
              ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
                has(pod.metadata.annotations) && has(c.name) && (
                  'nvidia.com/container.' + c.name + '.gpu-memory.request' in pod.metadata.annotations ||
                  'nvidia.com/container.' + c.name + '.gpu-memory.limit' in pod.metadata.annotations) ||
                has(c.resources) &&
                  [has(c.resources.limits) ? c.resources.limits : {},
                   has(c.resources.requests) ? c.resources.requests : {}
                  ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                    string(amounts[k]) != '0' &&
                    ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                     'aws.amazon.com/neuron', 'habana.ai/gaudi',
                     'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix)))))))))
          )
  - name: unlabelled.other-pod-updates.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/resize]}
    matchConditions:
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
            !oldObject.status.resourceClaimStatuses.all(made,
              has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses) ||
          [has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))) ||
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name'])))))) &&
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          !(
            [object, oldObject].exists(pod,
              has(pod.spec.resourceClaims) ||
              (has(pod.metadata.annotations) &&
                ('gpu-fraction' in pod.metadata.annotations || 'gpu-memory' in pod.metadata.annotations)) ||
              [has(pod.spec.containers) ? pod.spec.containers : [],
               has(pod.spec.initContainers) ? pod.spec.initContainers : []
              ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
                has(pod.metadata.annotations) && has(c.name) && (
                  'nvidia.com/container.' + c.name + '.gpu-memory.request' in pod.metadata.annotations ||
                  'nvidia.com/container.' + c.name + '.gpu-memory.limit' in pod.metadata.annotations) ||
                has(c.resources) &&
                  [has(c.resources.limits) ? c.resources.limits : {},
                   has(c.resources.requests) ? c.resources.requests : {}
                  ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                    string(amounts[k]) != '0' &&
                    ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                     'aws.amazon.com/neuron', 'habana.ai/gaudi',
                     'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix)))))))))
          )
  - name: unlabelled.gpu-pod-statuses.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
        - {key: gpugate.io/skip-cpu-pods, operator: NotIn, values: [create-and-status]}
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
    matchConditions:
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
            !oldObject.status.resourceClaimStatuses.all(made,
              has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses) ||
          [has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))) ||
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name'])))))) &&
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          (
            [object, oldObject].exists(pod,
              has(pod.spec.resourceClaims) ||
              (has(pod.metadata.annotations) &&
                ('gpu-fraction' in pod.metadata.annotations || 'gpu-memory' in pod.metadata.annotations)) ||
              [has(pod.spec.containers) ? pod.spec.containers : [],
               has(pod.spec.initContainers) ? pod.spec.initContainers : []
              ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
                has(pod.metadata.annotations) && has(c.name) && (
                  'nvidia.com/container.' + c.name + '.gpu-memory.request' in pod.metadata.annotations ||
                  'nvidia.com/container.' + c.name + '.gpu-memory.limit' in pod.metadata.annotations) ||
                has(c.resources) &&
                  [has(c.resources.limits) ? c.resources.limits : {},
                   has(c.resources.requests) ? c.resources.requests : {}
                  ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                    string(amounts[k]) != '0' &&
                    ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                     'aws.amazon.com/neuron', 'habana.ai/gaudi',
                     'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix)))))))))
          )
  - name: unlabelled.other-pod-statuses.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
        - {key: gpugate.io/skip-cpu-pods, operator: NotIn, values: [create-and-status]}
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
    matchConditions:
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
            !oldObject.status.resourceClaimStatuses.all(made,
              has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses) ||
          [has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))) ||
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name'])))))) &&
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          !(
            [object, oldObject].exists(pod,
              has(pod.spec.resourceClaims) ||
              (has(pod.metadata.annotations) &&
                ('gpu-fraction' in pod.metadata.annotations || 'gpu-memory' in pod.metadata.annotations)) ||
              [has(pod.spec.containers) ? pod.spec.containers : [],
               has(pod.spec.initContainers) ? pod.spec.initContainers : []
              ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
                has(pod.metadata.annotations) && has(c.name) && (
                  'nvidia.com/container.' + c.name + '.gpu-memory.request' in pod.metadata.annotations ||
                  'nvidia.com/container.' + c.name + '.gpu-memory.limit' in pod.metadata.annotations) ||
                has(c.resources) &&
                  [has(c.resources.limits) ? c.resources.limits : {},
                   has(c.resources.requests) ? c.resources.requests : {}
                  ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                    string(amounts[k]) != '0' &&
                    ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                     'aws.amazon.com/neuron', 'habana.ai/gaudi',
                     'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix)))))))))
          )
  - name: labelled.gpu-pod-statuses.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
        - {key: gpugate.io/skip-cpu-pods, operator: In, values: [create-and-status]}
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: Exists}
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
    matchConditions:
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
            !oldObject.status.resourceClaimStatuses.all(made,
              has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses) ||
          [has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))) ||
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name'])))))) &&
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          (
            [object, oldObject].exists(pod,
              has(pod.spec.resourceClaims) ||
              (has(pod.metadata.annotations) &&
                ('gpu-fraction' in pod.metadata.annotations || 'gpu-memory' in pod.metadata.annotations)) ||
              [has(pod.spec.containers) ? pod.spec.containers : [],
               has(pod.spec.initContainers) ? pod.spec.initContainers : []
              ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
                has(pod.metadata.annotations) && has(c.name) && (
                  'nvidia.com/container.' + c.name + '.gpu-memory.request' in pod.metadata.annotations ||
                  'nvidia.com/container.' + c.name + '.gpu-memory.limit' in pod.metadata.annotations) ||
                has(c.resources) &&
                  [has(c.resources.limits) ? c.resources.limits : {},
                   has(c.resources.requests) ? c.resources.requests : {}
                  ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                    string(amounts[k]) != '0' &&
                    ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                     'aws.amazon.com/neuron', 'habana.ai/gaudi',
                     'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix)))))))))
          )
  - name: labelled.other-pod-statuses.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
        - {key: gpugate.io/skip-cpu-pods, operator: In, values: [create-and-status]}
    objectSelector:
      matchExpressions:
        - {key: gpugate.io/asks-for, operator: Exists}
        - {key: gpugate.io/asks-for, operator: NotIn, values: [gpu, claim]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
    matchConditions:
      - name: resizes-or-changes-a-queue-or-gpu-key
        expression: |-
          (has(request.subResource) && request.subResource == 'resize' ||
          has(oldObject.status) && has(oldObject.status.resourceClaimStatuses) &&
            !oldObject.status.resourceClaimStatuses.all(made,
              has(object.status.resourceClaimStatuses) && made in object.status.resourceClaimStatuses) ||
          [has(object.metadata.labels) ? object.metadata.labels : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name']))))) ||
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, size(side) > 256 || side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') && k != 'gpugate.io/term' && k != 'gpugate.io/victims' ||
                  k.startsWith('gpu-fraction') || k.startsWith('gpu-memory') ||
                  k.startsWith('nvidia.com/container.') ||
                  k in ['kai.scheduler/queue', 'scheduling.volcano.sh/queue-name', 'scheduling.k8s.io/group-name'])))))) &&
          !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations &&
            has(object.spec.nodeName)) &&
          !(
            [object, oldObject].exists(pod,
              has(pod.spec.resourceClaims) ||
              (has(pod.metadata.annotations) &&
                ('gpu-fraction' in pod.metadata.annotations || 'gpu-memory' in pod.metadata.annotations)) ||
              [has(pod.spec.containers) ? pod.spec.containers : [],
               has(pod.spec.initContainers) ? pod.spec.initContainers : []
              ].exists(containers, containers != null && (size(containers) > 256 || containers.exists(c,
                has(pod.metadata.annotations) && has(c.name) && (
                  'nvidia.com/container.' + c.name + '.gpu-memory.request' in pod.metadata.annotations ||
                  'nvidia.com/container.' + c.name + '.gpu-memory.limit' in pod.metadata.annotations) ||
                has(c.resources) &&
                  [has(c.resources.limits) ? c.resources.limits : {},
                   has(c.resources.requests) ? c.resources.requests : {}
                  ].exists(amounts, (size(amounts) > 256 || amounts.exists(k, k.contains('/') &&
                    string(amounts[k]) != '0' &&
                    ['nvidia.com/gpu', 'nvidia.com/mig-', 'volcano.sh/vgpu-', 'amd.com/gpu', 'google.com/tpu',
                     'aws.amazon.com/neuron', 'habana.ai/gaudi',
                     'deviceclass.resource.kubernetes.io/'].exists(prefix, k.startsWith(prefix)))))))))
          )
  # An early answer only: each pod is judged when it is created, so this one can fail open.
  - name: workloads.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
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
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    rules:
      - {apiGroups: ["kubeflow.org"], apiVersions: ["v1"], operations: [CREATE, UPDATE], resources: ["pytorchjobs","tfjobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["v1","v2beta1"], operations: [CREATE, UPDATE], resources: ["mpijobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["v1","v1beta1","v1alpha1"], operations: [CREATE, UPDATE], resources: ["notebooks"], scope: Namespaced}
      - {apiGroups: ["trainer.kubeflow.org"], apiVersions: ["v1alpha1"], operations: [CREATE, UPDATE], resources: ["trainjobs"], scope: Namespaced}
      - {apiGroups: ["jobset.x-k8s.io"], apiVersions: ["v1alpha2"], operations: [CREATE, UPDATE], resources: ["jobsets"], scope: Namespaced}
      - {apiGroups: ["leaderworkerset.x-k8s.io"], apiVersions: ["v1"], operations: [CREATE, UPDATE], resources: ["leaderworkersets"], scope: Namespaced}
      - {apiGroups: ["ray.io"], apiVersions: ["v1","v1alpha1"], operations: [CREATE, UPDATE], resources: ["rayclusters","rayjobs","rayservices"], scope: Namespaced}
      - {apiGroups: ["batch.volcano.sh"], apiVersions: ["v1alpha1"], operations: [CREATE, UPDATE], resources: ["jobs"], scope: Namespaced}
      - {apiGroups: ["serving.kserve.io"], apiVersions: ["v1beta1"], operations: [CREATE, UPDATE], resources: ["inferenceservices"], scope: Namespaced}
      - {apiGroups: ["serving.kserve.io"], apiVersions: ["v1alpha1","v1alpha2"], operations: [CREATE, UPDATE], resources: ["llminferenceservices"], scope: Namespaced}
      - {apiGroups: ["argoproj.io"], apiVersions: ["v1alpha1"], operations: [CREATE, UPDATE], resources: ["workflows"], scope: Namespaced}
    matchConditions:
      # Operators update status and finalizers often, and not always through a subresource.
      - name: spec-is-new-or-changed
        expression: |-
          has(object.spec) && !has(object.metadata.deletionTimestamp) &&
          (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)
  # Only warns. A claim that has an owner was made from a template, which has been seen.
  - name: claims.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpu-operator","kai-resource-reservation","gpugate-system"]
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates]}
    matchConditions:
      - name: has-no-owner
        expression: "!has(object.metadata.ownerReferences)"
  - name: queues.gpugate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpugate-webhook, namespace: "gpugate-system", path: /validate, port: 443}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces, namespaces/status, namespaces/finalize]
      - apiGroups: [scheduling.volcano.sh, scheduling.run.ai]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [queues, queues/status]
    matchConditions:
      - name: changes-a-cap-a-share-or-the-parent
        expression: |-
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(now,
            [oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}].exists(was,
              now != was && [now, was].exists(side, side.exists(k,
                !(k in now && k in was && now[k] == was[k]) && (
                  k.startsWith('gpugate.io/') || k == 'volcano.sh/nodegroup-resource-limits'))))) ||
          ['parent', 'parentQueue', 'capability', 'deserved', 'guarantee', 'weight', 'resources'
          ].exists(k, has(object.spec) && k in object.spec &&
            !(oldObject != null && has(oldObject.spec) && k in oldObject.spec &&
              oldObject.spec[k] == object.spec[k]))
