{{- if (.Values.certManager).enabled -}}
{{- if not (and .Values.tlsSecret (.Values.certManager.issuerRef).name) }}
{{- fail "certManager needs certManager.issuerRef.name, and tlsSecret to name the Secret that it writes" }}
{{- end }}
{{- $service := include "opwire.serviceName" . -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "opwire.metadata" . | nindent 2 }}
spec:
  secretName: {{ quote .Values.tlsSecret }}
  issuerRef: {{ toJson .Values.certManager.issuerRef }}
  # No pod's address is needed: a client checks every replica against the name that it dialled.
  dnsNames:
    - {{ $service }}
    - {{ $service }}.cluster.local
    {{- range .Values.certManager.extraNames }}
    - {{ quote . }}
    {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}
