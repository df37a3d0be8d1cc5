{{- if and (ne .Values.mode "watcher") (include "loadaware.features" . | fromJson).history }}
{{- range $part := until 8 }}
---
# The daemon keeps history's checkpoint here. With no `data` in the chart, upgrades and GitOps leave it alone.
apiVersion: v1
kind: Secret
{{ include "loadaware.metadata" (list $ (printf "-history-%d" $part) dict) }}
type: Opaque
{{- end }}
{{- end }}
