{{- $metrics := .Values.metrics -}}
apiVersion: v1
kind: Service
metadata: {{- include "anfray.metadata" (dict "root" . "suffix" "metrics") | nindent 2 }}
spec:
  selector: {{- include "anfray.headSelector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int $metrics.port }}, targetPort: anfray-metrics}
{{- if $metrics.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "anfray.metadata" (dict "root" . "labels" $metrics.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "anfray.headSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: anfray-metrics, interval: {{ $metrics.podMonitor.interval }}}
{{- end }}
{{- if $metrics.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "anfray.metadata" (dict "root" . "labels" $metrics.rules.labels) | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "anfray.metadata" (dict "root" . "suffix" "dashboard" "labels" $metrics.dashboard.labels) | nindent 2 }}
data:
  anfray.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
