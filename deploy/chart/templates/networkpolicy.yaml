{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "opwire.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "opwire.selector" . | nindent 6 }}
  # Probes come from the pod's own node, which no policy blocks.
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.egress }}
  egress: {{ toJson . }}
  {{- end }}
  ingress:
    - from: {{ toJson .Values.networkPolicy.clients }}
      ports:
        - port: grpc
        {{- if .Values.inference.enabled }}
        - port: grpc-inference
        {{- end }}
    - from: {{ toJson .Values.networkPolicy.monitoring }}
      ports:
        - port: metrics
{{- end }}
