# Rendered from manifests/chart by scripts/render.py. Edit the chart, not this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
  namespace: "gpugate-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
rules:
  - {apiGroups: [""], resources: [nodes, pods, namespaces, resourcequotas], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get, list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.run.ai], resources: [queues, podgroups], verbs: [get, list, watch]}
  - {apiGroups: [kai.scheduler], resources: [configs], verbs: [get, list, watch]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [get, list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get, list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, patch]}
  - {apiGroups: [gpugate.io], resources: [gates], verbs: [lift]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create, delete]}
  # The policy gpugate-namespaces limits this to one label.
  - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [00-gpugate], verbs: [get, patch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [gpugate], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-webhook}
subjects:
  - {kind: ServiceAccount, name: gpugate-webhook, namespace: "gpugate-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
  namespace: "gpugate-system"
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-nodes, gpugate-queues, gpugate-home], verbs: [update, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate-releaser], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpugate-webhook-tls], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpugate-webhook
  labels:
    app.kubernetes.io/name: gpugate
  namespace: "gpugate-system"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-webhook}
subjects:
  - {kind: ServiceAccount, name: gpugate-webhook, namespace: "gpugate-system"}
