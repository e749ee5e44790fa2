# The other team asks for six GPUs. Four pods of borrow.yaml are evicted for its share, and its
# last two pods wait. Apply shares.yaml and borrow.yaml first.
apiVersion: batch/v1
kind: Job
metadata:
  name: take-back
  namespace: example-speech
spec:
  completions: 6
  parallelism: 6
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
