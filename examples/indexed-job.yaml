# Four workers of two GPUs each that start together, with or without a cap. Until the nodes have
# room for all four, they wait and hold no GPU.
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed-job
spec:
  completionMode: Indexed  # each pod finds its rank in $JOB_COMPLETION_INDEX
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        gpugate.io/gang-size: auto  # the lesser of parallelism and completions
        gpugate.io/gpu-type: H100
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            limits:
              nvidia.com/gpu: 2
