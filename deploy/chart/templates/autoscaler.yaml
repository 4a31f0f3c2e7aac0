{{- if (.Values.autoscaling).enabled -}}
{{- with .Values.autoscaling }}
{{- if not (and .maxReplicas .queueLength .behavior) }}
{{- fail "autoscaling lacks its defaults: upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
{{- if or (lt (int $.Values.replicas) 1) (gt (int $.Values.replicas) (int .maxReplicas)) }}
{{- fail (printf "replicas is %v; with autoscaling it is the minimum, from 1 to autoscaling.maxReplicas (%v)" $.Values.replicas .maxReplicas) }}
{{- end -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "opwire.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "opwire.name" $ }}}
  minReplicas: {{ int $.Values.replicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        # docs/deployment.md has the rule by which prometheus-adapter serves it.
        metric: {name: opwire_queue_length}
        target: {type: AverageValue, averageValue: {{ quote .queueLength }}}
  behavior: {{ toJson .behavior }}
{{- end }}
{{- end }}
