# A head without a GPU, and two or three workers. Their queue has a cap, so the first two workers
# start together; a third goes singly. Needs KubeRay. Apply queues.yaml first.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raycluster
  namespace: example-research
spec:
  rayVersion: 2.46.0
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: head
            image: rayproject/ray:2.46.0
            resources:
              limits:
                cpu: 2
                memory: 8Gi
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2  # what the gang counts
      maxReplicas: 3
      rayStartParams: {}
      template:
        metadata:
          annotations:
            gpugate.io/gpu-type: H100
        spec:
          containers:
            - name: worker
              image: rayproject/ray:2.46.0-gpu
              resources:
                limits:
                  cpu: 4
                  memory: 16Gi
                  nvidia.com/gpu: 1
