{{- /* After the delete, when no webhook can steer the replacements and no daemon taint a node. So it brings its own rights. */}}
{{- define "loadaware.backOutHook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: "-1"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- define "loadaware.backOutContainer" -}}
{{ include "loadaware.image" . }}
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
{{ include "loadaware.containerSecurity" . }}
{{- end }}
{{- $pods := eq .Values.mode "scheduler" }}
{{- $taints := include "loadaware.mayHaveTaints" . }}
{{- if and .Values.backOut.enabled (or $pods $taints) }}
{{- $name := print (include "loadaware.name" .) "-back-out" }}
{{- $clusterName := print (include "loadaware.clusterName" .) ":back-out" }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "loadaware.metadata" (list . "-back-out" dict) }}
  {{- include "loadaware.backOutHook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels: {{- include "loadaware.labels" . | nindent 4 }}
  {{- include "loadaware.backOutHook" . | nindent 2 }}
rules:
  {{- if $pods }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces, replicationcontrollers], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
  {{- end }}
  {{- if $taints }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $clusterName }}
  labels: {{- include "loadaware.labels" . | nindent 4 }}
  {{- include "loadaware.backOutHook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{ include "loadaware.metadata" (list . "-back-out" dict) }}
  annotations:
    helm.sh/hook: post-delete
    # Its log lists the pods that are left, so it stays for a day.
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      # A mesh's sidecar would keep the Job from ending.
      {{- $labels := dict "app.kubernetes.io/name" "loadaware" "app.kubernetes.io/instance" $name "sidecar.istio.io/inject" "false" }}
      labels: {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      annotations: {linkerd.io/inject: disabled}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "loadaware.podPlacement" . | nindent 6 }}
      {{- if $taints }}
      {{ ternary "initContainers" "containers" $pods }}:
        - name: clear-taints
          args: [evict, --clear-taints]
          {{- include "loadaware.backOutContainer" . | nindent 10 }}
      {{- end }}
      {{- if $pods }}
      containers:
        - name: back-out
          args:
            - back-out
            {{- range include "loadaware.schedulerNames" . | splitList " " }}
            - {{ print "--scheduler-name=" . | quote }}
            {{- end }}
          {{- include "loadaware.backOutContainer" . | nindent 10 }}
      {{- end }}
{{- end }}
