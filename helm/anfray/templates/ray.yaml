apiVersion: ray.io/v1
kind: {{ .Values.kind }}
metadata: {{- include "anfray.metadata" (dict "root" .) | nindent 2 }}
spec:
{{- if eq .Values.kind "RayCluster" }}
  {{- include "anfray.cluster" . | nindent 2 }}
{{- else }}
  entrypoint: sh /mnt/pipeline/run.sh
  backoffLimit: {{ int .Values.job.backoffLimit }}
  {{- with int .Values.job.activeDeadlineSeconds }}
  activeDeadlineSeconds: {{ . }}
  {{- end }}
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: {{ int .Values.job.ttlSecondsAfterFinished }}
  {{- /* KubeRay's own submitter would lack the security context, and the labels that the network policy admits. */}}
  {{- $resources := dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" (dict "cpu" 1 "memory" "1Gi") }}
  {{- $submitter := set (omit .Values.head "resources") "resources" $resources }}
  submitterPodTemplate: {{- include "anfray.pod" (dict "root" . "role" "submitter" "group" $submitter) | nindent 4 }}
  rayClusterSpec: {{- include "anfray.cluster" . | nindent 4 }}
{{- end }}
