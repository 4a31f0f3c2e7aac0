apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "opwire.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow # A pod with a broken GPU must not block its node's repair.
  selector:
    matchLabels:
      {{- include "opwire.selector" . | nindent 6 }}
