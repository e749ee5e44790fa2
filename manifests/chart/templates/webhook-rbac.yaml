{{- $managed := eq .Values.tls.source "managed" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "gpugate.meta" (list $ "gpugate-webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpugate.clusterMeta" "gpugate-webhook" }}
rules:
  {{- include "gpugate.rules.release" $ | nindent 2 }}
  # The policy gpugate-namespaces limits this to one label.
  - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
  {{- if $managed }}
  {{- include "gpugate.rules.configurations" "get, patch" | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gpugate.clusterMeta" "gpugate-webhook" }}
{{ include "gpugate.binds" (list $ "ClusterRole" "gpugate-webhook" "gpugate-webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpugate.meta" (list $ "gpugate-webhook") }}
rules:
  {{- include "gpugate.rules.state" $ | nindent 2 }}
  {{- if $managed }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpugate-webhook-tls], verbs: [get, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gpugate.meta" (list $ "gpugate-webhook") }}
{{ include "gpugate.binds" (list $ "Role" "gpugate-webhook" "gpugate-webhook") }}
