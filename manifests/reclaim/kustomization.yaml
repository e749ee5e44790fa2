# The right to evict, as the chart's reclaim.enabled grants it. See docs/shares.md.
# In your overlay: components: [../manifests/reclaim]
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: gpugate-(webhook|home)}
    patch: |-
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
      - op: add
        path: /rules/-
        value: {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
