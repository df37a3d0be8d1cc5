apiVersion: v1
kind: ConfigMap
{{ include "loadaware.metadata" (list . "-config" dict) }}
data:
  config.yaml: | {{- include "loadaware.config" . | nindent 4 }}
