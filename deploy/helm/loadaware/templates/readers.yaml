{{- /* Bound to nobody: the operator decides who reads. */}}
{{- if ne .Values.mode "watcher" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ print (include "loadaware.clusterName" .) ":reader" | quote }}
  labels: {{- include "loadaware.labels" . | nindent 4 }}
rules:
  # The daemon's API, which tells of the pods of every namespace.
  - {nonResourceURLs: [/loadaware], verbs: [get]}
{{- if (include "loadaware.features" . | fromJson).nodeScores }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "loadaware.metadata" (list . "-nodescore-reader" dict) }}
rules:
  - {apiGroups: [serverless.pingcap.com], resources: [nodescores], verbs: [get, list, watch]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "loadaware.metadata" (list . "-kubectl" dict) }}
rules:
  # What `kubectl loadaware` does: it finds a replica, and forwards its port. Over WebSockets that is a `get`.
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- end }}
