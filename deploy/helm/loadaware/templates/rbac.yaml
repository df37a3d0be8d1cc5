{{- $name := include "loadaware.name" . }}
{{- $clusterName := include "loadaware.clusterName" . }}
{{- $features := include "loadaware.features" . | fromJson }}
{{- $config := .Values.config }}
{{- $daemon := ne .Values.mode "watcher" }}
{{- $webhook := include "loadaware.hasWebhook" . }}
{{- $monitored := and $daemon (or .Values.serviceMonitor.enabled .Values.alerts.enabled) }}
{{- $steers := has .Values.mode (list "scheduler" "extender") }}
{{- $eviction := $daemon | ternary (include "loadaware.eviction" .) "off" }}
{{- $plugins := $daemon | ternary $features.plugins list }}
{{- /* Binding and waking pods happen only when a scheduler calls and we may change its choice. */}}
{{- $acts := and $steers (not .Values.shadow) (not ($config.extender).shadow) }}
{{- $strict := $features.strict }}
{{- range list "Coscheduling" "LoadAwareScheduling" "NodeResourceTopologyMatch" "WorkloadPolicy" "LeafNodeWorkloadPolicy" }}
  {{- $strict = or $strict (has . $plugins) }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
{{ include "loadaware.metadata" (list . "" dict) }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels: {{- include "loadaware.labels" . | nindent 4 }}
rules:
  {{- if $daemon }}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  # Watched only once a pod's volumes, namespace selectors or Services have to be judged.
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes, services], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  # Read for each `loadaware plan`, to do to its pod what admission would.
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  # To check who is reading the API.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- else }}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- end }}
  {{- if $features.metricsServer }}
  - {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list]}
  {{- end }}
  {{- if and $acts (or (has "Coscheduling" $plugins) (has "PreemptionToleration" $plugins)) }}
  # A pod whose preemption was vetoed is woken through its nominatedNodeName.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if and $acts $strict }}
  # An annotation makes the scheduler try a refused pod again.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  {{- if has "Coscheduling" $plugins }}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io], resources: [podgroups], verbs: [list, watch]}
  {{- end }}
  {{- if and $acts (or $features.binds (has "Coscheduling" $plugins) (has "ExtenderBinder" $plugins)) }}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  {{- end }}
  {{- if has "NodeResourceTopologyMatch" $plugins }}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  {{- end }}
  {{- if has "PreemptionToleration" $plugins }}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  {{- end }}
  {{- if or (has "WorkloadPolicy" $plugins) (has "LeafNodeWorkloadPolicy" $plugins) }}
  - {apiGroups: [kosmos.io], resources: [workloadpolicies], verbs: [list, watch]}
  {{- end }}
  {{- if has "NodeScore" $plugins }}
  - {apiGroups: [serverless.pingcap.com], resources: [nodescores], verbs: [list, watch]}
  {{- end }}
  {{- if ne $eviction "off" }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  {{- end }}
  {{- if or (ne $eviction "off") (and $daemon $features.history) }}
  # Pods' use, for when the source has no cAdvisor series.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  {{- end }}
  {{- if and $acts ($config.telemetry).decisionEventsPerMinute }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if eq $eviction "enforce" }}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  # To find the Deployment of an evicted pod, which gets an Event too.
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  {{- end }}
  {{- if include "loadaware.mayHaveTaints" . }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  {{- end }}
  {{- if eq .Values.mode "scheduler" }}
  # For `kubectl exec ... loadaware back-out`. The scheduler's role allows the rest of that.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
  {{- end }}
  {{- if $webhook }}
  # To keep its caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "loadaware.dottedName" . }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if $monitored }}
  # `doctor` checks that a Prometheus selects our ServiceMonitor and alerts.
  - {apiGroups: [monitoring.coreos.com], resources: [prometheuses], verbs: [list]}
  {{- end }}
  {{- with .Values.rbac.extraRules }}{{ toYaml . | nindent 2 }}{{ end }}
{{- $roles := dict $clusterName $clusterName }}
{{- if eq .Values.mode "scheduler" }}
  {{- /* The cluster's own roles, since what a scheduler needs changes with each release. */}}
  {{- $_ := set $roles (print $clusterName ":scheduler") "system:kube-scheduler" }}
  {{- $_ := set $roles (print $clusterName ":volume-scheduler") "system:volume-scheduler" }}
{{- end }}
{{- range $binding, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $binding }}
  labels: {{- include "loadaware.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- if $daemon }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "loadaware.metadata" (list . "" dict) }}
rules:
  # `create` cannot be limited to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, patch]}
  {{- if eq .Values.mode "scheduler" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}-scheduler], verbs: [get, list, watch, update]}
  {{- end }}
  {{- if $webhook }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "loadaware.webhookSecret" . | quote }}]
    verbs: [get, list, watch{{ if not .Values.steering.tlsSecretName }}, patch{{ end }}]
  {{- end }}
  {{- if $monitored }}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors, prometheusrules], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ quote .Release.Namespace }}], verbs: [get]}
  {{- end }}
  {{- if $features.history }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ range $part := until 8 }}{{ if $part }}, {{ end }}{{ $name }}-history-{{ $part }}{{ end }}]
    verbs: [get, patch]
  {{- end }}
  {{- if $features.nodeScores }}
  - {apiGroups: [serverless.pingcap.com], resources: [nodescores], verbs: [list, watch, create]}
  - {apiGroups: [serverless.pingcap.com], resources: [nodescores/status], verbs: [update]}
  # To bring the thresholds of a `default` that an earlier release made, and nobody has edited, up to date.
  - {apiGroups: [serverless.pingcap.com], resources: [nodescores], resourceNames: [default], verbs: [get, patch]}
  {{- end }}
  {{- $ledger := ($config.eviction).ledgerName | default "loadaware-evictions" | quote }}
  {{- if ne $eviction "off" }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $ledger }}], verbs: [get, list, watch]}
  {{- end }}
  {{- if eq $eviction "enforce" }}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $ledger }}], verbs: [update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "loadaware.metadata" (list . "" dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
