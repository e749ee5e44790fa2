# gpugate's configuration file; any of its keys may be added. The webhook reloads it live.
# Write `runtimeClassName: ""` to turn injection off, because Helm drops keys that are null.
config:
  mode: DevicePlugin
  enforcement: enforce
  # Also kept out of the webhook configurations, as is the release's own namespace.
  exemptNamespaces: [kube-system, gpu-operator, kai-resource-reservation]
  # Kinds listed under `workloads` are also added to the webhook's rules.

imagePullSecrets: []

webhook:
  image:
    repository: gpugate-webhook
    tag: ""  # the chart's appVersion
    pullPolicy: IfNotPresent
  replicas: 2
  # How long a stopping replica goes on answering, while the API servers learn that it is gone.
  drainSeconds: 5
  timeoutSeconds:
    gpu: 10   # then a GPU pod is refused
    other: 2  # then the request goes through unchecked
  priorityClassName: gpugate-critical
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  extraArgs: []

tls:
  # managed: the webhook issues and rotates its own. cert-manager: a Certificate. secret: yours.
  source: managed
  # For cert-manager. Left empty, the chart adds a self-signed CA.
  issuerRef: {}
  # For secret: a kubernetes.io/tls Secret, and the PEM of the CA that signed it.
  secretName: ""
  caBundle: ""
  # A ConfigMap whose key ca.crt signed the API server's client certificate. Others are refused.
  clientCAConfigMap: ""

networkPolicy:
  # NetworkPolicy peers, such as [{ipBlock: {cidr: 10.0.0.0/28}}]. With none, no policy is made.
  admissionFrom: []
  # Who may read the metrics port. With none, anyone.
  metricsFrom: []

# Clusters under this one's caps: [{name: east, secretName: east}]. The Secret's key is kubeconfig.
members: []

reclaim:
  # Grants the right to evict pods in any namespace, which `gpugate.io/reclaim: evict` needs.
  # Set it in member clusters too.
  enabled: false

claims:
  # The API server cannot tell which resource claims (DRA) are for GPUs, so while the webhook is
  # down it refuses every pod that has one. If false, such pods start then, past their caps.
  failClosed: true

tenantView:
  # Lets a user with rights in one namespace run `nodes`, `queues`, `why` and `check`.
  enabled: true

# On `helm uninstall`, remove the webhook configurations and lift every gate first.
ungateOnUninstall: true

labeler:
  enabled: true
  image:
    repository: gpugate-labeler
    tag: ""
    pullPolicy: IfNotPresent
  outputTo: node  # node | nodefeature | file
  timestamp: start  # start | relabel
  sleepInterval: ""  # empty: the device plugin's config, else 60s
  migStrategy: ""  # none | single | mixed; empty: the device plugin's config, else none
  # The rights to read MIG devices. Implied by migStrategy single or mixed.
  migAccess: false
  # A copy of the device plugin's ConfigMap in this namespace, for time-slicing and MPS.
  devicePluginConfigMap: ""
  # Name NVIDIA's RuntimeClass here unless it is the nodes' default runtime.
  runtimeClassName: ""
  # Get the driver from the GPU Operator's NRI plugin (its cdi.nriPluginEnabled). The toolkit's
  # NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES must list this namespace, unless it is the operator's own.
  nriPlugin: false
  # Without NVIDIA's runtime: the nodes' folder that holds lib64/libnvidia-ml.so.1, which on GKE is
  # /home/kubernetes/bin/nvidia. The labeler is then privileged, to reach the GPUs' device files.
  driverInstallDir: ""
  priorityClassName: gpugate-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations:
    - operator: Exists
  # With neither this nor nodeSelector: nodes that NFD, the GPU Operator or the cloud marks as NVIDIA.
  affinity: {}
  extraArgs: []
