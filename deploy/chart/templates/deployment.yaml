{{- $secrets := dict "tenants" .Values.tenantsSecret "tls" .Values.tlsSecret "client-ca" .Values.clientCaSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "opwire.metadata" . | nindent 2 }}
spec:
  {{- if (.Values.autoscaling).enabled }}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "opwire.name" .) }}
  # An upgrade keeps the autoscaler's count. One that dropped this field would stop all pods but one.
  replicas: {{ .spec.replicas | default $.Values.replicas | int }}
  {{- end }}
  {{- else }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # Clients find a new pod before the next old one stops.
  minReadySeconds: {{ int .Values.drain.noticeSeconds }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds .Values.drain.noticeSeconds 600 }}
  strategy:
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels:
      {{- include "opwire.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "opwire.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would be OPWIRE_* variables, like the server's settings.
      # After the drain, the server takes up to 15 s to deliver replies and let go of the device.
      terminationGracePeriodSeconds: {{ add .Values.drain.noticeSeconds .Values.drain.limitSeconds 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: opwire
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"" }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "opwire.args" .Values | nindent 12 }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
            {{- if .Values.inference.enabled }}
            - {name: grpc-inference, containerPort: 8001}
            {{- end }}
          # gRPC probes speak no TLS and take no port names, so they use the health port's number.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div (add .Values.startupSeconds 4) 5 }}
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: {{ int .Values.drain.noticeSeconds }}}
          resources:
            {{- include "opwire.resources" .Values | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp} # For compiled kernels.
            {{- if .Values.pluginsConfigMap }}
            - {name: plugins, mountPath: /etc/opwire/plugins, readOnly: true}
            {{- end }}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/opwire/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        {{- with .Values.pluginsConfigMap }}
        - name: plugins
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288} # 0440
        {{- end }}
        {{- end }}
