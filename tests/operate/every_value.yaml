# Values that turn on every part of the chart.
image: {repository: "localhost:5000/team/anfray", tag: "1.0", pullPolicy: Always, pullSecrets: [registry]}
pipeline:
  set: [terms=1000]
job: {backoffLimit: 2, activeDeadlineSeconds: 2592000, ttlSecondsAfterFinished: 0}
head:
  nodeSelector: {pool: "1"}
  tolerations: [{key: steady, operator: Exists}]
workers:
  cpu: {replicas: 3, resources: {requests: {cpu: 500m}}}
  gpu: {replicas: 2, image: "team/anfray:cuda", nodeSelector: {card: large}}
  ascend: {replicas: 1}
env:
  - {name: ANFRAY_LOG_DIR, value: /mnt/data/runs}
  - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
volumes:
  data: {size: 1.5Ti, storageClass: shared, onWorkers: true}
  checkpoints: {enabled: true}
  cache: {enabled: true, size: 50Gi}
auth: {secretName: ray-token}
networkPolicy:
  egress: [{to: [{podSelector: {matchLabels: {app: store}}}], ports: [{port: 443}]}]
metrics:
  port: 9100
  podMonitor: {enabled: true, interval: 1m, labels: {release: monitoring}}
  rules: {enabled: true, labels: {release: monitoring}}
  dashboard: {enabled: true}
