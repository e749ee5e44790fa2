# Rendered from manifests/chart by scripts/render.py. Edit the chart, not this file.
# Roles for you to bind; nobody holds them as shipped.
# Sets caps. Bind it with a ClusterRoleBinding, beside the right to edit the Namespace or Queue.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-queue-admin
  labels:
    app.kubernetes.io/name: gpugate
rules:
  - {apiGroups: [gpugate.io], resources: [queues], verbs: [update]}
---
# Runs `gpugate ungate`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-ungate
  labels:
    app.kubernetes.io/name: gpugate
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, patch]}
  - {apiGroups: [gpugate.io], resources: [gates], verbs: [lift]}
---
# Runs `gpugate check`, `nodes`, `queues`, `why` and `doctor`. Reads no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-view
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
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-config, gpugate-nodes, gpugate-home, gpugate-queues], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [volcano-scheduler-configmap], verbs: [get]}
  - {apiGroups: [""], resources: [services], resourceNames: [gpugate-webhook], verbs: [get]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [get, list]}
  - {apiGroups: [apps], resources: [statefulsets, replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate-releaser], verbs: [get, list, watch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [gpugate-webhook], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list]
---
# In a member cluster, bind this ClusterRole and the Role below to the home cluster's identity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-home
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate-home
  labels:
    app.kubernetes.io/name: gpugate
  namespace: "gpugate-system"
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-nodes, gpugate-queues, gpugate-home], verbs: [update, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate-releaser], verbs: [get, list, watch, update, patch]}
