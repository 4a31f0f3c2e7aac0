{{- if (.Values.dashboard).enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "opwire.metadata" . | nindent 2 }}
    {{- range $name, $value := .Values.dashboard.labels | default (dict "grafana_dashboard" 1) }}
    {{ quote $name }}: {{ quote $value }}
    {{- end }}
data:
  opwire.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
