apiVersion: v1
kind: Service
metadata:
  {{- include "opwire.metadata" . | nindent 2 }}
spec:
  clusterIP: None # The name lists every ready pod, and clients balance between them.
  selector:
    {{- include "opwire.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9464}
    {{- if .Values.inference.enabled }}
    - {name: grpc-inference, port: 8001}
    {{- end }}
