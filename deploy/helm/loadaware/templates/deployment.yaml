{{- $name := include "loadaware.name" . }}
{{- $mode := .Values.mode }}
{{- $webhook := include "loadaware.hasWebhook" . }}
{{- $steering := .Values.steering }}
{{- $features := include "loadaware.features" . | fromJson }}
{{- /* A pod with a priority may preempt others, and observing changes none. */}}
{{- $ownPriority := and .Values.priorityClass.create (not .Values.priorityClassName) (ne $mode "observe") }}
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
      {{- /* Each ReplicaSet carries its own configuration, so a bad one never reaches the replicas that work. */}}
      {{- $annotations := dict "loadaware.io/config" (print (include "loadaware.config" .) "\n") "kubectl.kubernetes.io/default-container" "loadaware" }}
      {{- $_ := merge $annotations .Values.podAnnotations }}
      {{- if $webhook }}
        {{- /* The API server is in no mesh. */}}
        {{- $port := toString (int $steering.port) }}
        {{- $_ := merge $annotations (dict "traffic.sidecar.istio.io/excludeInboundPorts" $port "config.linkerd.io/skip-inbound-ports" $port) }}
      {{- end }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "loadaware.podPlacement" . | nindent 6 }}
      {{- if $ownPriority }}
      priorityClassName: {{ include "loadaware.dottedName" . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "loadaware.selector" $ | nindent 14 }}
        {{- end }}
      {{- if eq $mode "scheduler" }}
      {{- $schedulerNames := include "loadaware.schedulerNames" . }}
      initContainers:
        - name: scheduler-config
          {{- include "loadaware.image" . | nindent 10 }}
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
            {{- if and (include "loadaware.admitsGangs" .) (not $features.binds) (not (has "ExtenderBinder" $features.plugins)) }}
            - --bind-only-marked
            {{- end }}
            {{- with .Values.scheduler.percentageOfNodesToScore }}
            - --percentage-of-nodes-to-score={{ int . }}
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "loadaware.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/loadaware/config, readOnly: true}
            - {name: scheduler, mountPath: /etc/loadaware/scheduler}
      {{- end }}
      containers:
        {{- with .Values.extraContainers }}{{ toYaml . | nindent 8 }}{{ end }}
        - name: loadaware
          {{- include "loadaware.image" . | nindent 10 }}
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
            - {name: LOADAWARE_CAPACITY, value: {{ include "loadaware.capacity" . | quote }}}
            - {name: LOADAWARE_LEADER_ELECT, value: "true"}
            - {name: LOADAWARE_LEADER_LEASE_NAME, value: {{ quote $name }}}
            - {name: LOADAWARE_ADVERTISE_ADDRESS, value: "$(POD_IP):2020"}
            {{- if .Values.shadow }}
            - {name: LOADAWARE_SHADOW, value: "true"}
            {{- end }}
            {{- end }}
            {{- if eq $mode "observe" }}
            - {name: LOADAWARE_OBSERVE, value: "true"}
            {{- else if eq $mode "scheduler" }}
            - {name: LOADAWARE_EXTENDER_LISTEN, value: "127.0.0.1:2021"}
            - {name: LOADAWARE_SCHEDULER_NAMES, value: {{ include "loadaware.schedulerNames" . | quote }}}
            - {name: LOADAWARE_STEER_TO, value: {{ include "loadaware.schedulerNames" . | splitList " " | first | quote }}}
            - {name: LOADAWARE_SCHEDULER_LEASE_NAME, value: {{ $name }}-scheduler}
            - {name: LOADAWARE_SCHEDULER_VERSION, value: {{ include "loadaware.schedulerVersion" . | quote }}}
            {{- else if eq $mode "extender" }}
            - {name: LOADAWARE_EXTENDER_LISTEN, value: ":2021"}
            - {name: LOADAWARE_EXTENDER_CERT_FILE, value: /etc/loadaware/tls/tls.crt}
            - {name: LOADAWARE_EXTENDER_KEY_FILE, value: /etc/loadaware/tls/tls.key}
            - {name: LOADAWARE_EXTENDER_CLIENT_CA_FILE, value: /etc/loadaware/tls/ca.crt}
            {{- end }}
            {{- if $webhook }}
            - {name: LOADAWARE_WEBHOOK_LISTEN, value: ":{{ int $steering.port }}"}
            - {name: LOADAWARE_WEBHOOK_NAME, value: {{ include "loadaware.dottedName" . }}}
            - {name: LOADAWARE_WEBHOOK_SECRET, value: {{ include "loadaware.webhookSecret" . | quote }}}
            - {name: LOADAWARE_WEBHOOK_ISSUE_CERTIFICATE, value: {{ not $steering.tlsSecretName | quote }}}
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
            {{- else if $webhook }}
            - {name: webhook, containerPort: {{ int $steering.port }}}
            {{- end }}
          {{- if eq $mode "scheduler" }}
          # The kubelet starts the next container only after this, so the scheduler places no backlog unadvised.
          lifecycle:
            postStart:
              exec: {command: [loadaware, await-ready, "--url=http://127.0.0.1:2020", --timeout=60s]}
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
            {{- else if $webhook }}
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if eq $mode "scheduler" }}
        {{- $scheduler := .Values.scheduler }}
        - name: kube-scheduler
          image: {{ print $scheduler.image.repository ":" ($scheduler.image.tag | default (include "loadaware.clusterVersion" .)) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [kube-scheduler]
          args:
            - --config=/etc/loadaware/scheduler/config.yaml
            - --leader-elect=true
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            - --leader-elect-resource-name={{ $name }}-scheduler
            # The lookup is for client certificates, and would need a role in kube-system.
            - --authentication-skip-lookup=true
            - --authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics
            {{- if hasPrefix "1.32." (print (include "loadaware.schedulerVersion" . | trimPrefix "v") ".") }}
            # With these hints, nothing that we can do to a pod makes 1.32 retry a preemption that we vetoed.
            - --feature-gates=SchedulerQueueingHints=false
            {{- end }}
            {{- with $scheduler.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: scheduler, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 10
          {{- /* /readyz, new in 1.31, fails while the scheduler waits for an API that an older cluster lacks. */}}
          readinessProbe:
            httpGet: {path: {{ semverCompare ">=1.31" (include "loadaware.schedulerVersion" .) | ternary "/readyz" "/healthz" }}, port: scheduler, scheme: HTTPS}
            timeoutSeconds: 10
          resources: {{- toYaml $scheduler.resources | nindent 12 }}
          {{- include "loadaware.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler, mountPath: /etc/loadaware/scheduler, readOnly: true}
        {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['loadaware.io/config']"}
        {{- with $source.secretName }}
        - name: source
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if eq $mode "scheduler" }}
        # The cluster autoscaler keeps a node for an emptyDir on its disk.
        - name: scheduler
          emptyDir: {medium: Memory, sizeLimit: 4Mi}
        {{- else if eq $mode "extender" }}
        - name: tls
          secret: {secretName: {{ required "mode extender needs extender.tlsSecretName" .Values.extender.tlsSecretName | quote }}}
        {{- end }}
        {{- if $webhook }}
        # OpenSSL takes the webhook's key only from a file.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 4Mi}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if $ownPriority }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "loadaware.dottedName" . }}
  labels: {{- include "loadaware.labels" . | nindent 4 }}
value: {{ int .Values.priorityClass.value }}
description: The pods of loadaware, which other pods need in order to be scheduled.
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "loadaware.metadata" (list . "" dict) }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.27" (include "loadaware.clusterVersion" .) }}
  # Replicas that are all unready must not hold up the drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "loadaware.selector" . | nindent 6 }}
{{- end }}
