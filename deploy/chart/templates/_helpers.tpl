{{- define "opwire.name" -}}
{{- $name := contains "opwire" .Release.Name | ternary .Release.Name (printf "%s-opwire" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* The name that clients dial. */}}
{{- define "opwire.serviceName" -}}
{{ include "opwire.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "opwire.selector" -}}
app.kubernetes.io/name: opwire
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "opwire.metadata" -}}
name: {{ include "opwire.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "opwire.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The server's flags. A pod that they would stop from starting is refused here instead. */}}
{{- define "opwire.args" -}}
{{- if not (or .tenantsSecret .clientCaSecret .allowAnonymous) }}
{{- fail "anyone in the cluster could use the GPUs: set tenantsSecret, clientCaSecret or allowAnonymous=true" }}
{{- end }}
{{- if and .clientCaSecret (not .tlsSecret) }}
{{- fail "clientCaSecret needs tlsSecret" }}
{{- end }}
{{- if and .pluginsConfigMap (not .plugins) }}
{{- fail "pluginsConfigMap needs plugins, such as plugins={/etc/opwire/plugins/acme.py}" }}
{{- end -}}
- --device={{ .device }}
- --listen={{ .listenHost }}:50051
- --advertise=$(POD_IP):50051
- --health-listen={{ .listenHost }}:50052
- --metrics-listen={{ .listenHost }}:9464
- --drain-limit={{ int .drain.limitSeconds }}
{{- if .inference.enabled }}
- --inference-listen={{ .listenHost }}:8001
{{- end }}
{{- if .tenantsSecret }}
- --tenants=/etc/opwire/tenants/tenants.toml
{{- end }}
{{- if .tlsSecret }}
- --tls-cert=/etc/opwire/tls/tls.crt
- --tls-key=/etc/opwire/tls/tls.key
{{- end }}
{{- if .clientCaSecret }}
- --tls-client-ca=/etc/opwire/client-ca/ca.crt
{{- end }}
{{- if .allowAnonymous }}
- --allow-anonymous
{{- end }}
{{- with .plugins }}
- {{ join "," . | printf "--plugins=%s" | quote }}
{{- end }}
{{- range .extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "opwire.resources" -}}
{{- $gpu := dict }}
{{- if eq .device "cuda" }}
{{- $gpu = dict "limits" (dict .gpuResource 1) }}
{{- end }}
{{- toYaml (merge $gpu .resources) }}
{{- end }}
