# What if there were one more H100, time-sliced in eight?
apiVersion: v1
kind: Node
metadata:
  name: h100-sliced
  labels:
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    nvidia.com/gpu.memory: "81559"
    nvidia.com/gpu.count: "1"
    nvidia.com/gpu.replicas: "8"
    nvidia.com/gpu.sharing-strategy: time-slicing
status:
  capacity: {nvidia.com/gpu.shared: "8", cpu: "32", memory: 256Gi}
