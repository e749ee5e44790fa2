# Three pods that each claim a third of an L4 through DRA. Together they are charged one GPU.
# Apply queues.yaml first.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: third-of-an-l4
  namespace: example-interns
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              # Without this, the amount only filters, and the pod can get a whole GPU.
              - cel: {expression: device.allowMultipleAllocations}
            capacity:
              requests: {memory: 7678Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: claim
  namespace: example-interns
spec:
  replicas: 3
  selector:
    matchLabels:
      app: claim
  template:
    metadata:
      labels:
        app: claim
    spec:
      resourceClaims:
        - name: gpu
          resourceClaimTemplateName: third-of-an-l4
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            claims:
              - name: gpu
