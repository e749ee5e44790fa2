# Roles for you to bind; nobody holds them as shipped.
# Sets caps. Bind it with a ClusterRoleBinding, beside the right to edit the Namespace or Queue.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpugate.clusterMeta" "gpugate-queue-admin" }}
rules:
  - {apiGroups: [gpugate.io], resources: [queues], verbs: [update]}
---
# Runs `gpugate ungate`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpugate.clusterMeta" "gpugate-ungate" }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  {{- include "gpugate.rules.lift" $ | nindent 2 }}
---
# Runs `gpugate check`, `nodes`, `queues`, `why` and `doctor`. Reads no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpugate.clusterMeta" "gpugate-view" }}
rules:
  {{- include "gpugate.rules.read" $ | nindent 2 }}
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
{{ include "gpugate.clusterMeta" "gpugate-home" }}
rules:
  {{- include "gpugate.rules.release" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpugate.meta" (list $ "gpugate-home") }}
rules:
  {{- include "gpugate.rules.state" $ | nindent 2 }}
