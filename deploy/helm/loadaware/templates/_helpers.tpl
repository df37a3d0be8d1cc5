{{- define "loadaware.name" -}}
{{- contains "loadaware" .Release.Name | ternary .Release.Name (print .Release.Name "-loadaware") | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* Releases of one name in two namespaces must not share cluster-wide objects. */}}
{{- define "loadaware.clusterName" -}}
{{ include "loadaware.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{/* For the kinds whose names must be DNS subdomains. */}}
{{- define "loadaware.dottedName" -}}
{{ include "loadaware.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "loadaware.hasWebhook" -}}
{{- if and (eq .Values.mode "scheduler") .Values.steering.enabled }}true{{ end }}
{{- end }}

{{/* Whether the webhook looks after the members of PodGroups. */}}
{{- define "loadaware.admitsGangs" -}}
{{- $gangs := has "Coscheduling" (include "loadaware.features" . | fromJson).plugins }}
{{- if and $gangs (include "loadaware.hasWebhook" .) (not .Values.shadow) (not (.Values.config.extender).shadow) }}true{{ end }}
{{- end }}

{{- define "loadaware.webhookSecret" -}}
{{ .Values.steering.tlsSecretName | default (print (include "loadaware.name" .) "-webhook") }}
{{- end }}

{{- define "loadaware.image" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/*
The release of kube-scheduler that matches the cluster. Vendors add a suffix (v1.34.3-eks-1a2b3c) or number their own
patches (1.30.101-akslts), and Argo CD gives no patch at all.
*/}}
{{- define "loadaware.clusterVersion" -}}
{{- $version := semver .Capabilities.KubeVersion.Version }}
{{- $patch := $version.Patch }}
{{- if or (ge $patch 100) (not (regexMatch `^v?\d+\.\d+\.\d` .Capabilities.KubeVersion.Version)) }}
  {{- $known := dict "25" 16 "26" 15 "27" 16 "28" 15 "29" 14 "30" 14 "31" 13 "32" 9 "33" 5 "34" 3 }}
  {{- $patch = get $known (toString $version.Minor) | default 0 }}
{{- end -}}
v{{ $version.Major }}.{{ $version.Minor }}.{{ $patch }}
{{- end }}

{{/* That of the scheduler's image. A tag that names none is taken to match the cluster. */}}
{{- define "loadaware.schedulerVersion" -}}
{{ regexFind `^v?\d+\.\d+\.\d+` (.Values.scheduler.image.tag | default "") | default (include "loadaware.clusterVersion" .) }}
{{- end }}

{{- define "loadaware.selector" -}}
app.kubernetes.io/name: loadaware
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "loadaware.labels" -}}
{{ include "loadaware.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ SUFFIX EXTRA_LABELS). */}}
{{- define "loadaware.metadata" -}}
{{- $ := index . 0 -}}
metadata:
  name: {{ include "loadaware.name" $ }}{{ index . 1 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "loadaware.labels" $ | fromYaml) (index . 2) | toYaml | nindent 4 }}
{{- end }}

{{- define "loadaware.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* YAML reads a bare `off` as false. */}}
{{- define "loadaware.eviction" -}}
{{- $mode := .Values.eviction | default "off" }}
{{- $section := .Values.config.eviction | default dict }}
{{- if and (hasKey $section "mode") (ne ($section.mode | default "off" | toString) $mode) }}
  {{- fail (printf "config.eviction.mode would have no effect, as the value eviction (%s) beats it: set that one" $mode) }}
{{- end }}
{{- if and (eq .Values.mode "observe") (eq $mode "enforce") }}
  {{- fail "mode observe changes no pod, so eviction cannot be enforce: use mode scheduler for that" }}
{{- end }}
{{- if and (eq $mode "enforce") (not $section.taint) (or (eq .Values.mode "scores") (and .Values.shadow (ne .Values.mode "watcher"))) }}
  {{- fail "with mode scores or shadow no scheduler heeds us, so an evicted pod could return to its node and nothing would be evicted: set config.eviction.taint=true, which keeps it away, or use mode scheduler without shadow" }}
{{- end }}
{{- $mode }}
{{- end }}

{{/*
Whether nodes may have our taint, so that the right to take it off is needed. An upgrade that turns the taint off keeps
that right while a node has it. GitOps tools render with no cluster to look at, so an explicit `taint: false` keeps it too.
*/}}
{{- define "loadaware.mayHaveTaints" -}}
{{- $found := and (eq (include "loadaware.eviction" .) "enforce") (hasKey (.Values.config.eviction | default dict) "taint") }}
{{- $role := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (include "loadaware.clusterName" .) }}
{{- range $role.rules }}
  {{- if and (not $found) (has "nodes" (.resources | default list)) (has "patch" .verbs) }}
    {{- range (lookup "v1" "Node" "" "").items }}
      {{- range .spec.taints }}{{ $found = or $found (eq .key "loadaware.io/hot") }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and $found (ne .Values.mode "watcher") }}true{{ end }}
{{- end }}

{{/* Where and as whom our pods run. The image is for Linux alone. */}}
{{- define "loadaware.podPlacement" -}}
# For a Service named loadaware, the links would be LOADAWARE_* variables, which is where our settings live.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
nodeSelector: {{- merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "tolerations" "affinity" }}
{{- if $value }}{{ toYaml (dict $key $value) | nindent 0 }}{{ end }}
{{- end }}
{{- end }}

{{- define "loadaware.ownFormat" -}}
{{ if eq (.Values.config.kind | default "Configuration") "Configuration" }}true{{ end }}
{{- end }}

{{- define "loadaware.config" -}}
{{- $config := deepCopy .Values.config }}
{{- /* Under its own key, in a header, or in a URL. */}}
{{- if regexMatch `(?i)"([-\w]*(token|authorization|ap[ip][-_]?key|application-key)|password)":("[^"]|\d)|://[^/"]*@` (toJson $config) }}
  {{- fail "config holds a token or password, which anyone who may read pods would see: put it in the Secret that source.secretName names" }}
{{- end }}
{{- if and (eq .Values.mode "scheduler") $config.clientConnection }}
  {{- /* Trimaran's files name a kubeconfig on the control plane's disk. In a pod, the service account serves. */}}
  {{- $_ := unset $config.clientConnection "kubeconfig" }}
{{- end }}
{{- if include "loadaware.ownFormat" . }}
  {{- $_ := merge $config (dict "apiVersion" "loadaware.io/v1alpha1" "kind" "Configuration") }}
  {{- with .Values.source.tokenKey }}
    {{- $_ := merge $config (dict "metricProvider" (dict "tokenFile" (print "/etc/loadaware/source/" .))) }}
  {{- end }}
  {{- if eq .Values.mode "scheduler" }}
    {{- /* Only these pods' replacements can be kept off the node that they were evicted from. */}}
    {{- $_ := merge $config (dict "eviction" (dict "schedulerNames" (include "loadaware.schedulerNames" . | splitList " "))) }}
  {{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* What the configuration turns on, as far as rights and scheduler names depend on it. */}}
{{- define "loadaware.features" -}}
{{- $config := .Values.config }}
{{- $plugins := list }}
{{- $names := list }}
{{- $strict := false }}
{{- $binds := false }}
{{- $sources := list $config.metricProvider }}
{{- range $config.profiles }}
  {{- $names = append $names (.schedulerName | default "") }}
  {{- range ((.plugins).bind).enabled }}{{ $binds = or $binds (ne .name "DefaultBinder") }}{{ end }}
  {{- range $lists := .plugins }}
    {{- range ($lists).enabled }}
      {{- $plugins = append $plugins .name }}
    {{- end }}
  {{- end }}
  {{- range .pluginConfig }}
    {{- $strict = or $strict (.args).strict }}
    {{- $sources = concat $sources (list (.args).metricProvider (dict "address" (.args).watcherAddress)) }}
  {{- end }}
{{- end }}
{{- $metricsServer := not .Values.source.prometheus }}
{{- range compact $sources }}
  {{- if ne (.type | default .address | default "KubernetesMetricsServer") "KubernetesMetricsServer" }}{{ $metricsServer = false }}{{ end }}
{{- end }}
{{- $nodeScores := ne (toString ($config.nodeScore).enabled) "false" }}
{{- $scoresByHistory := or (include "loadaware.ownFormat" .) (has "OverloadRisk" $plugins) }}
{{- $history := and $scoresByHistory (ne (toString ($config.history).enabled) "false") }}
{{- toJson (dict "plugins" $plugins "history" $history "nodeScores" $nodeScores "strict" $strict "binds" $binds "schedulerNames" $names "metricsServer" $metricsServer) }}
{{- end }}

{{/* The names that the second scheduler answers to, separated by spaces. */}}
{{- define "loadaware.schedulerNames" -}}
{{- $given := (include "loadaware.features" . | fromJson).schedulerNames }}
{{- $names := compact $given | default (list .Values.scheduler.name) }}
{{- $unnamedMeansDefault := or (compact $given) (not (include "loadaware.ownFormat" .)) }}
{{- if or (has "default-scheduler" $names) (has "default" $names) (and $unnamedMeansDefault (has "" $given)) }}
  {{- fail "the second scheduler would compete with the cluster's own for its pods: give scheduler.name, or every profile in config, a schedulerName other than default-scheduler" }}
{{- end }}
{{- join " " $names }}
{{- end }}
