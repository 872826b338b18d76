{{/* KubeRay builds the names of clusters and services on this one, and refuses any that would not fit. */}}
{{- define "anfray.name" -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,45}[a-z0-9])?$" .Release.Name) -}}
{{- fail "KubeRay needs a release name of at most 47 letters, digits and dashes, with a letter first" -}}
{{- end -}}
{{- .Release.Name -}}
{{- end }}

{{/* The release's pods. app.kubernetes.io/name is left to KubeRay, whose services select by it. */}}
{{- define "anfray.selector" -}}
app.kubernetes.io/part-of: anfray
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "anfray.headSelector" -}}
{{ include "anfray.selector" . }}
app.kubernetes.io/component: head
{{- end }}

{{/* Takes `root`, and optionally a `suffix` for the name and more `labels`. */}}
{{- define "anfray.metadata" -}}
{{- $own := include "anfray.selector" .root | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- $_ := set $own "app.kubernetes.io/managed-by" .root.Release.Service -}}
name: {{ list (include "anfray.name" .root) .suffix | compact | join "-" | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- merge $own (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "anfray.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/*
The Ray resource that a pod of this worker group offers, and that its device asks for.
KubeRay would take a name that ends in "gpu" for the number of cards.
*/}}
{{- define "anfray.resource" -}}
anfray_{{ . }}_worker
{{- end }}
