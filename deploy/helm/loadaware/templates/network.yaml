apiVersion: v1
kind: Service
{{ include "loadaware.metadata" (list . "" dict) }}
spec:
  selector: {{- include "loadaware.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 2020, targetPort: http}
{{- if eq .Values.mode "extender" }}
---
apiVersion: v1
kind: Service
{{ include "loadaware.metadata" (list . "-extender" dict) }}
spec:
  {{- with .Values.extender.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  # One replica must see all of a scheduler's pods, to count those that are not bound yet.
  sessionAffinity: ClientIP
  selector: {{- include "loadaware.selector" . | nindent 4 }}
  ports:
    - {name: extender, port: 2021, targetPort: extender}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "loadaware.metadata" (list . "" dict) }}
spec:
  podSelector:
    matchLabels: {{- include "loadaware.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 2020}]
      from:
        - podSelector:
            matchLabels: {{- include "loadaware.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}{{ toYaml . | nindent 8 }}{{ end }}
    {{- if eq .Values.mode "extender" }}
    - ports: [{port: 2021}]
      {{- with .Values.networkPolicy.extenderFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
