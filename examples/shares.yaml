# Eight GPUs that two teams share. Each deserves half, and borrows the rest while it is idle.
# Eviction needs the chart's reclaim.enabled.
apiVersion: v1
kind: Namespace
metadata:
  name: example-lab
  annotations:
    gpugate.io/max-gpus: "8"
    gpugate.io/scheduling: fair_share
    gpugate.io/reclaim: evict
    gpugate.io/min-runtime: 0s  # so that the demo need not wait; the default is 10m
    gpugate.io/namespaces: example-vision, example-speech
---
apiVersion: v1
kind: Namespace
metadata:
  name: example-vision
  annotations:
    gpugate.io/parent: example-lab
    gpugate.io/deserved: gpus=4
---
apiVersion: v1
kind: Namespace
metadata:
  name: example-speech
  annotations:
    gpugate.io/parent: example-lab
    gpugate.io/deserved: gpus=4
