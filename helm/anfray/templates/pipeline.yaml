{{- $files := .Values.pipeline.files | default ((.Files.Glob "example/*.{py,yaml}").AsConfig | fromYaml) }}
{{- if not (hasKey $files .Values.pipeline.file) }}
{{- fail (printf "pipeline.file is %q, and pipeline.files has only %s" .Values.pipeline.file (keys $files | sortAlpha | join ", ")) }}
{{- end }}

{{- $settings := list
  (printf "runtime.metrics_port=%d" (int .Values.metrics.port))
  "runtime.metrics_host=0.0.0.0"
  "runtime.metrics_file=/mnt/data/metrics.prom" }}
{{- if .Values.volumes.checkpoints.enabled }}
{{- $settings = append $settings "runtime.checkpoints=/mnt/checkpoints" }}
{{- end }}
{{- if .Values.pipeline.devicesFromWorkers }}
{{- $devices := list }}
{{- range $name, $kind := dict "cpu" "CPU" "gpu" "GPU" "ascend" "Ascend" }}
{{- range until (int (get $.Values.workers $name).replicas) }}
{{- $devices = append $devices (dict "kind" $kind "resources" (dict (include "anfray.resource" $name) 1)) }}
{{- end }}
{{- end }}
{{- $settings = append $settings (printf "runtime.devices=%s" (toJson $devices)) }}
{{- end }}

{{- /* A RayJob's entrypoint passes through two shells. In a script, one level of quotes keeps the settings text. */}}
{{- $script := printf "exec anfray run /mnt/pipeline/%s --ray auto --output-dir /mnt/data" .Values.pipeline.file }}
{{- range concat $settings .Values.pipeline.set }}
{{- $script = printf "%s \\\n  --set='%s'" $script (replace "'" `'\''` .) }}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata: {{- include "anfray.metadata" (dict "root" . "suffix" "pipeline") | nindent 2 }}
data:
  run.sh: {{ printf "%s \"$@\"\n" $script | toJson }}
  {{- range $name, $text := $files }}
  {{ toJson $name }}: {{ toJson $text }}
  {{- end }}
