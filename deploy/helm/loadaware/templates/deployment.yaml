{{- $name := include "loadaware.name" . }}
{{- $mode := .Values.mode }}
{{- $image := print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) }}
{{- $source := .Values.source }}
{{- if and $source.tokenKey (not $source.secretName) }}{{ fail "source.tokenKey needs source.secretName" }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "loadaware.metadata" (list . "" dict) }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "loadaware.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{- merge (include "loadaware.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: loadaware
        {{- /* The daemon reloads by itself, but the scheduler's configuration and a few settings need a restart. */}}
        loadaware.io/config-checksum: {{ include "loadaware.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      # For a Service named loadaware, the links would be LOADAWARE_* variables, which is where our settings live.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}{{ toYaml (dict $key $value) | nindent 6 }}{{ end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "loadaware.selector" . | nindent 14 }}
      {{- if eq $mode "scheduler" }}
      {{- $schedulerNames := include "loadaware.schedulerNames" . }}
      initContainers:
        - name: scheduler-config
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - scheduler-config
            - --config=/etc/loadaware/config/config.yaml
            - --url=http://127.0.0.1:2021
            - --output=/etc/loadaware/scheduler/config.yaml
            {{- if not (contains " " $schedulerNames) }}
            - {{ print "--scheduler-name=" $schedulerNames | quote }}
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "loadaware.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/loadaware/config, readOnly: true}
            - {name: scheduler, mountPath: /etc/loadaware/scheduler}
      {{- end }}
      containers:
        - name: loadaware
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - {{ eq $mode "watcher" | ternary "watch" "serve" }}
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          # Variables in place of flags, so that `kubectl exec ... loadaware doctor` checks the daemon's own settings.
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: LOADAWARE_CONFIG, value: /etc/loadaware/config/config.yaml}
            - {name: LOADAWARE_LISTEN, value: ":2020"}
            - {name: LOADAWARE_LOG_FORMAT, value: {{ quote .Values.logFormat }}}
            {{- with $source.prometheus }}
            - {name: LOADAWARE_PROMETHEUS, value: {{ quote . }}}
            {{- end }}
            {{- if eq $mode "watcher" }}
            - {name: LOADAWARE_JOIN_NODES, value: "true"}
            {{- else }}
            - {name: LOADAWARE_NAMESPACE, value: {{ quote .Release.Namespace }}}
            - {name: LOADAWARE_EVICTION, value: {{ include "loadaware.eviction" . | quote }}}
            - {name: LOADAWARE_LEADER_ELECT, value: "true"}
            - {name: LOADAWARE_LEADER_LEASE_NAME, value: {{ quote $name }}}
            - {name: LOADAWARE_ADVERTISE_ADDRESS, value: "$(POD_IP):2020"}
            {{- if .Values.shadow }}
            - {name: LOADAWARE_SHADOW, value: "true"}
            {{- end }}
            {{- end }}
            {{- if eq $mode "scheduler" }}
            - {name: LOADAWARE_EXTENDER_LISTEN, value: "127.0.0.1:2021"}
            {{- else if eq $mode "extender" }}
            - {name: LOADAWARE_EXTENDER_LISTEN, value: ":2021"}
            - {name: LOADAWARE_EXTENDER_CERT_FILE, value: /etc/loadaware/tls/tls.crt}
            - {name: LOADAWARE_EXTENDER_KEY_FILE, value: /etc/loadaware/tls/tls.key}
            - {name: LOADAWARE_EXTENDER_CLIENT_CA_FILE, value: /etc/loadaware/tls/ca.crt}
            {{- end }}
            {{- if and $source.tokenKey (not (include "loadaware.ownFormat" .)) }}
            - name: METRICS_PROVIDER_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $source.secretName }}, key: {{ quote $source.tokenKey }}}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 2020}
            {{- if eq $mode "extender" }}
            - {name: extender, containerPort: 2021}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # /healthz is answered by the event loop that serves the extender, so a hung daemon fails it.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "loadaware.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/loadaware/config, readOnly: true}
            {{- if $source.secretName }}
            - {name: source, mountPath: /etc/loadaware/source, readOnly: true}
            {{- end }}
            {{- if eq $mode "extender" }}
            - {name: tls, mountPath: /etc/loadaware/tls, readOnly: true}
            {{- end }}
        {{- if eq $mode "scheduler" }}
        {{- $scheduler := .Values.scheduler }}
        {{- /* Managed clusters add a suffix, as in v1.34.3-eks-1a2b3c. */}}
        {{- $clusterVersion := regexFind `^v\d+\.\d+\.\d+` .Capabilities.KubeVersion.Version }}
        - name: kube-scheduler
          image: {{ print $scheduler.image.repository ":" ($scheduler.image.tag | default $clusterVersion) | quote }}
          command: [kube-scheduler]
          args:
            - --config=/etc/loadaware/scheduler/config.yaml
            - --leader-elect=true
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            - --leader-elect-resource-name={{ $name }}-scheduler
            # The lookup is for client certificates, and would need a role in kube-system.
            - --authentication-skip-lookup=true
            {{- with $scheduler.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: scheduler, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
            timeoutSeconds: 10
          resources: {{- toYaml $scheduler.resources | nindent 12 }}
          {{- include "loadaware.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler, mountPath: /etc/loadaware/scheduler, readOnly: true}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-config}
        {{- with $source.secretName }}
        - name: source
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if eq $mode "scheduler" }}
        - name: scheduler
          emptyDir: {sizeLimit: 4Mi}
        {{- else if eq $mode "extender" }}
        - name: tls
          secret: {secretName: {{ required "mode extender needs extender.tlsSecretName" .Values.extender.tlsSecretName | quote }}}
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "loadaware.metadata" (list . "" dict) }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "loadaware.selector" . | nindent 6 }}
{{- end }}
