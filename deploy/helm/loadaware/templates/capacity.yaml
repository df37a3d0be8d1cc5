{{- if eq (include "loadaware.capacity" .) "enforce" }}
{{- $name := include "loadaware.name" . }}
# The placeholders run as this account, which has no rights. It also owns their Deployments, so they go when it does.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: loadaware-floor
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "loadaware.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "loadaware.metadata" (list . "-capacity" dict) }}
rules:
  # Their names follow those of the NodeScores, which can be made at any time.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, create, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [loadaware-floor], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "loadaware.metadata" (list . "-capacity" dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-capacity}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}

{{- /* YAML reads a bare `off` as false, and `--reuse-values` from an older chart gives no value at all. */}}
{{- define "loadaware.capacity" -}}
{{- $mode := hasKey .Values "capacity" | ternary (.Values.capacity | default "off") "dry-run" }}
{{- $section := .Values.config.capacity | default dict }}
{{- if and (hasKey $section "mode") (ne ($section.mode | default "off" | toString) $mode) }}
  {{- fail (printf "config.capacity.mode would have no effect, as the value capacity (%s) beats it: set that one" $mode) }}
{{- end }}
{{- if and (eq $mode "enforce") (has .Values.mode (list "observe" "watcher")) }}
  {{- fail (printf "mode %s changes nothing in the cluster, so capacity cannot be enforce: use mode scores for that" .Values.mode) }}
{{- end }}
{{- if and (eq $mode "enforce") (semverCompare "<1.27.0-0" .Capabilities.KubeVersion.Version) }}
  {{- fail "capacity: enforce needs Kubernetes 1.27, where topology spread has minDomains" }}
{{- end }}
{{- $mode }}
{{- end }}
