{{- $files := .Values.pipeline.files | default ((.Files.Glob "example/*.{py,yaml}").AsConfig | fromYaml) }}
{{- if not (hasKey $files .Values.pipeline.file) }}
{{- fail (printf "pipeline.file is %q, and pipeline.files has only %s" .Values.pipeline.file (keys $files | sortAlpha | join ", ")) }}
{{- end }}

{{- /* A new pod may need a new node and the image, and Kubernetes takes minutes to let go of the old one. */}}
{{- $settings := list
  "runtime.start_timeout=900"
  (printf "runtime.metrics_port=%d" (int .Values.metrics.port))
  "runtime.metrics_host=0.0.0.0"
  "runtime.metrics_file=/mnt/data/metrics.prom" }}
{{- if .Values.volumes.checkpoints.enabled }}
{{- $settings = append $settings "runtime.checkpoints=/mnt/checkpoints" }}
{{- end }}
{{- if .Values.pipeline.devicesFromWorkers }}
{{- $devices := list }}
{{- range $name, $kind := dict "cpu" "CPU" "gpu" "GPU" "ascend" "Ascend" }}
{{- $replicas := int (get $.Values.workers $name).replicas }}
{{- range until $replicas }}
{{- /*
KubeRay does not replace a pod on a dead node until that node is deleted. So one pod has room for all the devices of its
group, which spread out while they can. Ray counts in ten-thousandths.
*/}}
{{- $share := divf (div 10000 $replicas) 10000 }}
{{- $devices = append $devices (dict "kind" $kind "resources" (dict (include "anfray.resource" $name) $share)) }}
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
