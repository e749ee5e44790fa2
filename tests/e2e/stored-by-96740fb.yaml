# What release 96740fb had stored when its only replica was killed. Never regenerate this file.
# Left out: the Secret's PEMs, and the fields that the API server fills in by itself.
# The namespace `team` had max-gpus 4 and strict_fifo, and the release charged it 2.25 GPUs.
# The nodes were h100 and t4-sliced; a100 had been deleted. gpugate-home is from a member cluster.
kind: Secret
apiVersion: v1
metadata:
  name: gpugate-webhook-tls
  namespace: gpugate-system
  labels: {app.kubernetes.io/name: gpugate}
data: {ca.crt: '', tls.crt: '', tls.key: ''}
type: kubernetes.io/tls
---
kind: Lease
apiVersion: coordination.k8s.io/v1
metadata:
  name: gpugate-releaser
  namespace: gpugate-system
  annotations: {gpugate.io/term: 1-be708246e85c}
spec: {holderIdentity: gpugate-webhook-002_27ffbac6, leaseDurationSeconds: 3, acquireTime: '2026-12-26T11:22:42.339518Z', renewTime: '2026-12-26T11:22:44.157838Z', leaseTransitions: 1}
---
kind: ConfigMap
apiVersion: v1
metadata: {name: gpugate-nodes, namespace: gpugate-system}
data: {nodes.json: '{"version":1,"nodes":[{"node":{"metadata":{"name":"a100","labels":{"kubernetes.io/arch":"amd64","kubernetes.io/os":"linux","nvidia.com/cuda.runtime-version.full":"12.8","nvidia.com/cuda.runtime-version.major":"12","nvidia.com/cuda.runtime-version.minor":"8","nvidia.com/gpu.count":"8","nvidia.com/gpu.memory":"40960","nvidia.com/gpu.mode":"compute","nvidia.com/gpu.product":"NVIDIA-A100-SXM4-40GB","nvidia.com/gpu.replicas":"1","nvidia.com/gpu.sharing-strategy":"none"}},"spec":{},"status":{"capacity":{"cpu":"64","ephemeral-storage":"1Ti","memory":"512Gi","nvidia.com/gpu":"8","pods":"250"},"allocatable":{"cpu":"64","ephemeral-storage":"1Ti","memory":"512Gi","nvidia.com/gpu":"8","pods":"250"}}},"seen":1798282800},{"node":{"metadata":{"name":"h100","labels":{"kubernetes.io/arch":"amd64","kubernetes.io/os":"linux","nvidia.com/cuda.runtime-version.full":"12.8","nvidia.com/cuda.runtime-version.major":"12","nvidia.com/cuda.runtime-version.minor":"8","nvidia.com/gpu.count":"8","nvidia.com/gpu.memory":"81559","nvidia.com/gpu.mode":"compute","nvidia.com/gpu.product":"NVIDIA-H100-80GB-HBM3","nvidia.com/gpu.replicas":"1","nvidia.com/gpu.sharing-strategy":"none"}},"spec":{},"status":{"capacity":{"cpu":"64","ephemeral-storage":"1Ti","memory":"512Gi","nvidia.com/gpu":"8","pods":"250"},"allocatable":{"cpu":"64","ephemeral-storage":"1Ti","memory":"512Gi","nvidia.com/gpu":"8","pods":"250"}}},"seen":1798282800},{"node":{"metadata":{"name":"t4-sliced","labels":{"kubernetes.io/arch":"amd64","kubernetes.io/os":"linux","nvidia.com/cuda.runtime-version.full":"12.8","nvidia.com/cuda.runtime-version.major":"12","nvidia.com/cuda.runtime-version.minor":"8","nvidia.com/gpu.count":"4","nvidia.com/gpu.memory":"15360","nvidia.com/gpu.mode":"compute","nvidia.com/gpu.product":"Tesla-T4-SHARED","nvidia.com/gpu.replicas":"4","nvidia.com/gpu.sharing-strategy":"time-slicing"}},"spec":{},"status":{"capacity":{"cpu":"64","ephemeral-storage":"1Ti","memory":"512Gi","nvidia.com/gpu":"16","pods":"250"},"allocatable":{"cpu":"64","ephemeral-storage":"1Ti","memory":"512Gi","nvidia.com/gpu":"16","pods":"250"}}},"seen":1798282800}]}'}
---
kind: ConfigMap
apiVersion: v1
metadata: {name: gpugate-home, namespace: gpugate-system}
data: {queues.json: '{"version":1,"queues":[["Namespace",{"metadata":{"name":"team","annotations":{"gpugate.io/max-gpus":"4","gpugate.io/scheduling":"strict_fifo"}},"spec":{},"status":{}}]]}'}
---
apiVersion: v1
kind: Pod
metadata:
  name: a-fraction
  namespace: team
  annotations: {gpugate.io/charged-to: Namespace/team, gpugate.io/converted: '{"v":1,"asked":"0.25 of one GPU","given":"nvidia.com/gpu=1"}'}
spec:
  containers:
  - name: main
    image: busybox
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
  nodeName: t4-sliced
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [Tesla-T4-SHARED]
          - key: nvidia.com/gpu.replicas
            operator: In
            values: ['4']
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: v1
kind: Pod
metadata:
  name: b-whole
  namespace: team
  annotations: {gpugate.io/charged-to: Namespace/team, gpugate.io/converted: '{"v":1,"asked":"2 nvidia.com/gpu, type nvidia_gpu/nvidia-h100","given":"2 nvidia.com/gpu, type nvidia_gpu/nvidia-h100"}', gpugate.io/gpu-type: H100}
spec:
  containers:
  - name: main
    image: busybox
    resources:
      limits: {nvidia.com/gpu: '2'}
      requests: {nvidia.com/gpu: '2'}
  nodeName: h100
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [NVIDIA-H100-80GB-HBM3]
---
apiVersion: v1
kind: Pod
metadata:
  name: c-gang-0
  namespace: team
  labels: {gpugate.io/gang: train}
  annotations: {gpugate.io/charged-to: Namespace/team, gpugate.io/converted: '{"v":1,"asked":"1 nvidia.com/gpu, type nvidia_gpu/nvidia-h100","given":"1 nvidia.com/gpu, type nvidia_gpu/nvidia-h100"}', gpugate.io/gang-size: '2', gpugate.io/gpu-type: H100, gpugate.io/term: 1-be708246e85c.0}
spec:
  containers:
  - name: main
    image: busybox
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [NVIDIA-H100-80GB-HBM3]
  schedulingGates:
  - {name: gpugate.io/queue}
---
apiVersion: v1
kind: Pod
metadata:
  name: c-gang-1
  namespace: team
  labels: {gpugate.io/gang: train}
  annotations: {gpugate.io/charged-to: Namespace/team, gpugate.io/converted: '{"v":1,"asked":"1 nvidia.com/gpu, type nvidia_gpu/nvidia-h100","given":"1 nvidia.com/gpu, type nvidia_gpu/nvidia-h100"}', gpugate.io/gang-size: '2', gpugate.io/gpu-type: H100, gpugate.io/term: 1-be708246e85c.0}
spec:
  containers:
  - name: main
    image: busybox
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [NVIDIA-H100-80GB-HBM3]
  schedulingGates:
  - {name: gpugate.io/queue}
---
apiVersion: v1
kind: Pod
metadata:
  name: d-fraction
  namespace: team
  annotations: {gpu-fraction: '0.5', gpugate.io/charged-to: Namespace/team, gpugate.io/converted: '{"v":1,"asked":"0.5 of one GPU","given":"nvidia.com/gpu=1","roundedUp":true}', gpugate.io/term: 1-be708246e85c.0}
spec:
  containers:
  - name: main
    image: busybox
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.sharing-strategy
            operator: NotIn
            values: [mps, time-slicing]
          - {key: nvidia.com/gpu.slices.gi, operator: DoesNotExist}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  schedulingGates:
  - {name: gpugate.io/queue}
---
apiVersion: v1
kind: Pod
metadata:
  name: e-whole
  namespace: team
  annotations: {gpugate.io/charged-to: Namespace/team, gpugate.io/converted: '{"v":1,"asked":"2 nvidia.com/gpu, type nvidia_gpu/nvidia-h100","given":"2 nvidia.com/gpu, type nvidia_gpu/nvidia-h100"}', gpugate.io/gpu-type: H100, gpugate.io/term: 1-be708246e85c.0}
spec:
  containers:
  - name: main
    image: busybox
    resources:
      limits: {nvidia.com/gpu: '2'}
      requests: {nvidia.com/gpu: '2'}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [NVIDIA-H100-80GB-HBM3]
  schedulingGates:
  - {name: gpugate.io/queue}
