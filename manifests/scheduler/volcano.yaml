# volcano-scheduler.conf, for Volcano's ConfigMap. See docs/placement.md for the CA that it needs.
actions: enqueue, allocate, backfill
tiers:
  - plugins:
      - name: priority
      - name: gang
      - name: conformance
  - plugins:
      - name: overcommit
      - name: drf
      - name: predicates
      # Hands out vGPUs, for mode: VolcanoVgpu. Its score is off, so the extender's decides.
      - name: deviceshare
        arguments: {deviceshare.VGPUEnable: true}
      # Holds node-group limits for Volcano's pods, from Volcano 1.16. It keeps a Queue that has or
      # inherits no spec.affinity off every node with a group. Without `strict: false`, which is
      # read from 1.13, it would also keep all pods off the nodes without one.
      - name: nodegroup
        enableHierarchy: true
        arguments: {strict: false}
      - name: proportion
      - name: nodeorder
        # These two spread pods, against the extender's packing.
        arguments: {leastrequested.weight: 0, balancedresource.weight: 0}
      # In the last tier: a permit from jobEnqueueable ends the vote for the tiers after it.
      - name: extender
        arguments:
          extender.urlPrefix: https://gpugate-webhook.gpugate-system.svc/volcano
          extender.predicateVerb: predicate
          extender.prioritizeVerb: prioritize
          extender.jobEnqueueableVerb: jobEnqueueable
          extender.httpTimeout: 1s
          extender.ignorable: true
          # Delete the list to have pods without these resources placed by the extender too.
          extender.managedResources:
            - nvidia.com/gpu
            - nvidia.com/gpu.shared
            - volcano.sh/vgpu-number
