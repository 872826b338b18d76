{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "anfray.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "anfray.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- /* Any port: Ray's workers and the links between devices listen where the system lets them. */}}
    - from:
        - podSelector:
            matchLabels: {{- include "anfray.selector" . | nindent 14 }}
    {{- /* A rule with an empty `from` would admit everybody. */}}
    {{- with .Values.networkPolicy.jobClients }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 8265}]
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: {{ int $.Values.metrics.port }}}]
    {{- end }}
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "anfray.selector" . | nindent 14 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with .Values.networkPolicy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
