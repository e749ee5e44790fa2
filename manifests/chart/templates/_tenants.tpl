{{/*
The webhook by which a tenant's `nodes`, `queues`, `why` and `check` ask us. It is called for no
request that stores anything, so failing closed costs nothing, and tells the command the cause.
*/}}
{{- define "gpugate.tenantView" -}}
- name: tenant-view.gpugate.io
  {{- include "gpugate.admission.call" (list $ "/view" "gpu") | nindent 2 }}
  objectSelector:
    matchExpressions: [{key: gpugate.io/question, operator: Exists}]
  rules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
  matchConditions:
    - name: is-a-dry-run-by-one-who-may-list-the-pods
      expression: |-
        has(request.dryRun) && request.dryRun &&
        authorizer.group('').resource('pods').namespace(request.namespace).check('list').allowed()
{{- end }}
