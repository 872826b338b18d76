{{- range $name, $volume := .Values.volumes }}
{{- if and (or (eq $name "data") $volume.enabled) (not $volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "anfray.metadata" (dict "root" $ "suffix" $name) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ if $volume.onWorkers }}ReadWriteMany{{ else }}ReadWriteOnce{{ end }}]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $volume.size }}}
{{- end }}
{{- end }}
