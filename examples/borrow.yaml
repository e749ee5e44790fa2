# A team that deserves four GPUs runs on all eight, while the other is idle.
# Apply shares.yaml first.
apiVersion: batch/v1
kind: Job
metadata:
  name: borrow
  namespace: example-vision
spec:
  completions: 8
  parallelism: 8
  podFailurePolicy:  # an eviction does not count against backoffLimit
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      annotations:
        gpugate.io/gpu-type: H100
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits:
              nvidia.com/gpu: 1
