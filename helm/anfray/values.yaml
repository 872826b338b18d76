# RayJob runs the pipeline once, on a cluster that is removed afterwards. RayCluster stays up and waits for jobs.
kind: RayJob

# Build it from the repository's Dockerfile, and push it where your nodes can pull it.
image:
  repository: anfray
  tag: "" # Empty: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names.

rayVersion: 2.61.0 # The Ray in the image.

pipeline:
  # Text files by name, 1 MiB in all, mounted in /mnt/pipeline. Empty: the chart's example.
  files: {}
  # Which of them to run.
  file: pipeline.yaml
  # NAME=VALUE, as for `anfray run --set`. They come after the chart's own.
  set: []
  # Each worker pod becomes one device, in place of the pipeline's `runtime.devices`.
  devicesFromWorkers: true

job:
  backoffLimit: 1 # Further tries of a failed job, each on a new cluster. Only this survives the loss of the head's node.
  activeDeadlineSeconds: 0 # 0: no limit.
  ttlSecondsAfterFinished: 60 # How long the cluster outlives the job.

# The head runs the driver, which holds the inputs and outputs in memory, and the coordinator.
head:
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}
  nodeSelector: {}
  tolerations: []

# Each group also takes `image` (REPOSITORY:TAG), `nodeSelector` and `tolerations`.
workers:
  cpu:
    replicas: 2
    resources:
      requests: {cpu: 2, memory: 4Gi}
      limits: {cpu: 2, memory: 4Gi}
  gpu: # Needs an image with CuPy.
    replicas: 0
    resources:
      requests: {cpu: 2, memory: 8Gi}
      limits: {cpu: 2, memory: 8Gi, nvidia.com/gpu: 1}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  ascend: # The simulator, which needs no card.
    replicas: 0
    resources:
      requests: {cpu: 1, memory: 4Gi}
      limits: {cpu: 1, memory: 4Gi}

env: [] # For the head and the workers, as in a container.

# Without `existingClaim` the chart makes a claim, which `helm uninstall` leaves in place.
volumes:
  data: # /mnt/data: your inputs, the outputs, and metrics.prom.
    existingClaim: ""
    size: 10Gi
    storageClass: "" # Empty: the cluster's default.
    onWorkers: false # For inputs and outputs with a `device`. The claim is then ReadWriteMany.
  checkpoints: # /mnt/checkpoints, on the head. A job that is tried again resumes from there.
    enabled: false
    existingClaim: ""
    size: 10Gi
    storageClass: ""
  cache: # /mnt/cache, on the head. It keeps the results of stages with `cache: true` from one job to the next.
    enabled: false
    existingClaim: ""
    size: 10Gi
    storageClass: ""

# Ray's token authentication is always on.
auth:
  secretName: "" # A Secret with the key auth_token. Empty: KubeRay makes one.

# These meet the `restricted` Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# The release's pods reach each other and DNS, and nothing else but what is listed here.
networkPolicy:
  enabled: true
  # Who may reach Ray's job API on the head. The KubeRay operator must.
  jobClients:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/component: kuberay-operator}
  # Who may reach the metrics port.
  scrapers:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
  egress: [] # More rules, as in a NetworkPolicy.

metrics:
  port: 9464
  # The next two need the Prometheus Operator, and the labels by which your Prometheus selects them.
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  rules:
    enabled: false
    labels: {}
  # A ConfigMap for the sidecar that loads Grafana's dashboards.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
