{{/* A pod template. Takes `root`, `role` (head, worker or submitter) and `group`, that role's values. */}}
{{- define "anfray.pod" -}}
{{- $values := .root.Values }}
{{- $name := include "anfray.name" .root }}
{{- $isHead := eq .role "head" }}
{{- $claims := dict }}
{{- if or $isHead (and (eq .role "worker") $values.volumes.data.onWorkers) }}
{{- $_ := set $claims "data" $values.volumes.data }}
{{- end }}
{{- range $volume := list "checkpoints" "cache" }}
{{- if and $isHead (get $values.volumes $volume).enabled }}
{{- $_ := set $claims $volume (get $values.volumes $volume) }}
{{- end }}
{{- end -}}
metadata:
  labels:
    {{- include "anfray.selector" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .role }}
spec:
  automountServiceAccountToken: false
  {{- if eq .role "submitter" }}
  restartPolicy: Never
  {{- end }}
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with .group.nodeSelector }}
  nodeSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  tolerations:
    {{- with .group.tolerations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- /* Ray gives a node up within a minute, and Kubernetes by default only after five. The first match counts. */}}
    {{- range list "not-ready" "unreachable" }}
    - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
    {{- end }}
  {{- /* So that one lost node takes few of the pods, and no worker takes the head with it. */}}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{- include "anfray.selector" .root | nindent 16 }}
  containers:
    - name: ray-{{ .role }}
      image: {{ .group.image | default (include "anfray.image" .root) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      securityContext: {{- toYaml $values.securityContext | nindent 8 }}
      resources: {{- toYaml .group.resources | nindent 8 }}
      env:
        - {name: HOME, value: /tmp}
        - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
        {{- if hasKey $claims "cache" }}
        - {name: ANFRAY_CACHE_DIR, value: /mnt/cache}
        {{- end }}
        {{- if and $values.env (ne .role "submitter") }}
        {{- toYaml $values.env | nindent 8 }}
        {{- end }}
      {{- if $isHead }}
      {{- /* KubeRay's head service gets exactly the ports named here, and Ray's own metrics are "metrics". */}}
      ports:
        - {name: gcs-server, containerPort: 6379}
        - {name: dashboard, containerPort: 8265}
        - {name: anfray-metrics, containerPort: {{ int $values.metrics.port }}}
      {{- end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if ne .role "submitter" }}
        - {name: pipeline, mountPath: /mnt/pipeline, readOnly: true}
        {{- end }}
        {{- range $volume, $_ := $claims }}
        - {name: {{ $volume }}, mountPath: /mnt/{{ $volume }}}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- if ne .role "submitter" }}
    - name: pipeline
      configMap: {name: {{ $name }}-pipeline}
    {{- end }}
    {{- range $volume, $claim := $claims }}
    - name: {{ $volume }}
      persistentVolumeClaim: {claimName: {{ $claim.existingClaim | default (printf "%s-%s" $name $volume) | quote }}}
    {{- end }}
{{- end }}

{{/* The spec of a RayCluster, alone or inside a RayJob. */}}
{{- define "anfray.cluster" -}}
rayVersion: {{ .Values.rayVersion | quote }}
authOptions:
  mode: token
  {{- with .Values.auth.secretName }}
  secretName: {{ quote . }}
  {{- end }}
headGroupSpec:
  rayStartParams: {num-cpus: "0"}
  template: {{- include "anfray.pod" (dict "root" . "role" "head" "group" .Values.head) | nindent 4 }}
workerGroupSpecs:
  {{- range $name, $group := .Values.workers }}
  {{- with int $group.replicas }}
  - groupName: {{ $name }}
    replicas: {{ . }}
    minReplicas: {{ . }}
    maxReplicas: {{ . }}
    rayStartParams: {}
    resources: { {{- include "anfray.resource" $name }}: "1"}
    template: {{- include "anfray.pod" (dict "root" $ "role" "worker" "group" $group) | nindent 6 }}
  {{- end }}
  {{- end }}
{{- end }}
