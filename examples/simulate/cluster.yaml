# Two teams that share one node. For a real cluster: kubectl get nodes,namespaces -o yaml
apiVersion: v1
kind: Node
metadata:
  name: h100
  labels:
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    nvidia.com/gpu.memory: "81559"
    nvidia.com/gpu.count: "8"
status:
  capacity: {nvidia.com/gpu: "8", cpu: "192", memory: 2Ti}
---
apiVersion: v1
kind: Namespace
metadata:
  name: org
  annotations:
    gpugate.io/max-gpus: all
    gpugate.io/namespaces: "*"
    gpugate.io/scheduling: fair_share
    gpugate.io/reclaim: evict
---
apiVersion: v1
kind: Namespace
metadata:
  name: research
  annotations: {gpugate.io/parent: org, gpugate.io/deserved: gpus=4}
---
apiVersion: v1
kind: Namespace
metadata:
  name: notebooks
  annotations: {gpugate.io/parent: org, gpugate.io/deserved: gpus=4}
