# Two copies of a model, each served by a leader and a worker. Each pair is a gang of its own, so
# one copy can serve while the other waits. Needs the LeaderWorkerSet controller.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: leaderworkerset
spec:
  replicas: 2
  startupPolicy: LeaderCreated  # with LeaderReady, the leader starts before its workers exist
  leaderWorkerTemplate:
    size: 2  # the leader included
    workerTemplate:  # the leader's too, since there is no leaderTemplate
      metadata:
        annotations:
          gpugate.io/gang-size: auto  # not needed under a cap
          gpugate.io/gpu-type: H100
      spec:
        containers:
          - name: main
            image: busybox
            command: [sleep, "3600"]
            resources:
              limits:
                nvidia.com/gpu: 2
