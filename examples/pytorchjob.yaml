# A master and two workers. Their queue has a cap, so they are a gang of three without saying so.
# Needs Kubeflow's Training Operator (v1). Apply queues.yaml first.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorchjob
  namespace: example-research
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        metadata:
          annotations:
            gpugate.io/gpu-type: H100
        spec:
          containers:
            - name: pytorch  # the operator requires this name
              image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
              command:
                - python
                - -c
                - import torch.distributed as d; d.init_process_group("nccl"); d.barrier()
              resources:
                limits:
                  nvidia.com/gpu: 1
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *template
