{{/*
The custom resources whose pod templates are checked: those of webhook/policy/workloads/kinds.py,
and those of config.workloads. A rule needs no CRD, and starts to match when one is installed.
*/}}
{{- define "gpugate.customWorkloadRules" -}}
{{- $rows := list
  (list "kubeflow.org" (list "v1") (list "pytorchjobs" "tfjobs"))
  (list "kubeflow.org" (list "v1" "v2beta1") (list "mpijobs"))
  (list "kubeflow.org" (list "v1" "v1beta1" "v1alpha1") (list "notebooks"))
  (list "trainer.kubeflow.org" (list "v1alpha1") (list "trainjobs"))
  (list "jobset.x-k8s.io" (list "v1alpha2") (list "jobsets"))
  (list "leaderworkerset.x-k8s.io" (list "v1") (list "leaderworkersets"))
  (list "ray.io" (list "v1" "v1alpha1") (list "rayclusters" "rayjobs" "rayservices"))
  (list "batch.volcano.sh" (list "v1alpha1") (list "jobs"))
  (list "serving.kserve.io" (list "v1beta1") (list "inferenceservices"))
  (list "serving.kserve.io" (list "v1alpha1" "v1alpha2") (list "llminferenceservices"))
  (list "argoproj.io" (list "v1alpha1") (list "workflows"))
}}
{{- range .Values.config.workloads }}
{{- $rows = append $rows (list .group (.versions | default (list "*")) (list .plural)) }}
{{- end }}
{{- range $rows }}
- {apiGroups: [{{ index . 0 | quote }}], apiVersions: {{ index . 1 | toJson }}, operations: [CREATE, UPDATE], resources: {{ index . 2 | toJson }}, scope: Namespaced}
{{- end }}
{{- end }}
