{{- /* Those of loadaware/core/cluster/hot.py. */}}
{{- $thresholds := dict "cpu" 0.8 "mem" 0.85 }}
{{- range $name, $pool := .Values.nodeScores }}
{{- $spec := dict }}
{{- range $resource, $given := pick $pool "cpu" "mem" }}
  {{- $_ := set $spec $resource (merge (deepCopy $given) (dict "weight" 1 "evictThreshold" (get $thresholds $resource))) }}
{{- end }}
{{- $annotations := dict }}
{{- with $pool.nodeSelector }}{{ $_ := set $annotations "loadaware.io/node-selector" . }}{{ end }}
{{- with $pool.profile }}{{ $_ := set $annotations "loadaware.io/profile" . }}{{ end }}
{{- if hasKey $pool "maxNodes" }}{{ $_ := set $annotations "loadaware.io/max-nodes" (int $pool.maxNodes | toString) }}{{ end }}
{{- /*
Helm refuses to change an object that it did not make, such as the daemon's `default`, but a hook may replace one. So
this once the object is a hook, and it carries the marks by which the next upgrade knows it for the release's own.
*/}}
{{- $existing := dict }}
{{- if and (eq $name "default") ($.Capabilities.APIVersions.Has "serverless.pingcap.com/v1alpha1") }}
  {{- $existing = lookup "serverless.pingcap.com/v1alpha1" "NodeScore" $.Release.Namespace $name }}
{{- end }}
{{- if and $existing (not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing)) }}
  {{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation" }}
  {{- $marks := dict "meta.helm.sh/release-name" $.Release.Name "meta.helm.sh/release-namespace" $.Release.Namespace }}
  {{- $_ := merge $annotations $hook $marks }}
---
# The daemon would make `default` again if it saw no NodeScore at all. This one selects no node, and lasts a moment.
apiVersion: serverless.pingcap.com/v1alpha1
kind: NodeScore
{{ include "loadaware.metadata" (list $ "-replacing-default" dict) }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    loadaware.io/node-selector: loadaware.io/no-node
spec: {}
{{- end }}
---
apiVersion: serverless.pingcap.com/v1alpha1
kind: NodeScore
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "loadaware.labels" $ | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
