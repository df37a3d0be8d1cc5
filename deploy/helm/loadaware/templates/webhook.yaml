{{/* Takes (list $ PATH). */}}
{{- define "loadaware.webhookCall" -}}
{{- $ := index . 0 -}}
admissionReviewVersions: [v1]
failurePolicy: {{ hasPrefix "/gang/" (index . 1) | ternary "Fail" "Ignore" }}
timeoutSeconds: {{ int $.Values.steering.timeoutSeconds }}
sideEffects: None
matchPolicy: Equivalent
clientConfig:
  {{- if $.Values.steering.url }}
  url: {{ print (trimSuffix "/" $.Values.steering.url) (index . 1) | quote }}
  {{- else }}
  service: {name: {{ include "loadaware.name" $ }}, namespace: {{ quote $.Release.Namespace }}, port: 443, path: {{ index . 1 }}}
  {{- end }}
{{- end }}

{{- define "loadaware.steeredPods" -}}
rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
namespaceSelector:
  matchExpressions:
    {{- if eq .Values.steering.namespaces "all" }}
    - {key: loadaware.io/steer, operator: NotIn, values: ["false"]}
    {{- else }}
    - {key: loadaware.io/steer, operator: In, values: ["true"]}
    {{- end }}
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ concat (list "kube-system" "kube-public" "kube-node-lease") .Values.steering.excludedNamespaces | toJson }}
    - {key: kubernetes.azure.com/managedby, operator: NotIn, values: [aks]}
{{- end }}

{{- if include "loadaware.hasWebhook" . }}
{{- $steering := .Values.steering }}
{{- /* The daemon fills in caBundle and the Secret's data. They are absent here, so no GitOps tool sees them drift. */ -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "loadaware.dottedName" . }}
  labels: {{- include "loadaware.labels" . | nindent 4 }}
  annotations:
    # AKS would edit namespaceSelector after every sync. Its namespaces are left out below.
    admissions.enforcer/disabled: "true"
    # `loadaware back-out` leaves steered namespaces alone only while this is renewed.
    loadaware.io/scheduler-lease: /apis/coordination.k8s.io/v1/namespaces/{{ .Release.Namespace }}/leases/{{ include "loadaware.name" . }}-scheduler
webhooks:
  # It decides when it is called again, after every other webhook, so that those claim their pods first.
  - name: steer.loadaware.io
    {{- include "loadaware.webhookCall" (list . "/steer/last") | nindent 4 }}
    reinvocationPolicy: IfNeeded
    {{- include "loadaware.steeredPods" . | nindent 4 }}
    objectSelector:
      matchExpressions:
        - {key: loadaware.io/steer, operator: NotIn, values: ["false"]}
        # Our own pods must start when nothing of ours runs.
        - {key: app.kubernetes.io/name, operator: NotIn, values: [loadaware]}
    {{- if semverCompare ">=1.28" (include "loadaware.clusterVersion" .) }}
    # Pods that the daemon would leave alone need not wait for it. One that has our label must come back to lose it.
    matchConditions:
      - name: may-be-steered
        expression: >-
          (has(object.metadata.labels) && 'loadaware.io/webhook-call' in object.metadata.labels) || (
          object.spec.schedulerName == 'default-scheduler' && !has(object.spec.nodeName) &&
          !['kube-', 'openshift-', 'gke-'].exists(prefix, request.namespace.startsWith(prefix)) &&
          !(has(object.spec.priorityClassName) && object.spec.priorityClassName.startsWith('system-')) &&
          !(has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, owner.kind == 'DaemonSet')) &&
          !has(object.spec.resourceClaims) && !has(object.spec.workloadRef) && !has(object.spec.schedulingGroup) &&
          !(has(object.spec.tolerations) && object.spec.tolerations.exists(t, has(t.operator) && t.operator in ['Gt', 'Lt'])) &&
          !(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])).exists(c,
          has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(resource, resource.contains('/'))))
    {{- end }}
  # Changes the label that the first call set, which makes the API server call that webhook again.
  - name: again.loadaware.io
    {{- include "loadaware.webhookCall" (list . "/steer/again") | nindent 4 }}
    reinvocationPolicy: Never
    {{- include "loadaware.steeredPods" . | nindent 4 }}
    objectSelector:
      matchLabels: {loadaware.io/webhook-call: first}
  {{- if include "loadaware.admitsGangs" . }}
  {{- $names := splitList " " (include "loadaware.schedulerNames" .) }}
  {{- /* A member of a PodGroup that got past these would start without the others, so they fail closed. */}}
  {{- range $index, $label := list "scheduling.x-k8s.io/pod-group" "pod-group.scheduling.sigs.k8s.io" }}
  {{- range $step := list "steer" "mark" }}
  - name: {{ $step }}-gang-{{ $index }}.loadaware.io
    {{- include "loadaware.webhookCall" (list $ (print "/gang/" $step)) | nindent 4 }}
    reinvocationPolicy: Never
    {{- if eq $step "steer" }}
    {{- include "loadaware.steeredPods" $ | nindent 4 }}
    {{- else }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kube-node-lease]}
    {{- end }}
    objectSelector:
      matchExpressions:
        - {key: {{ $label }}, operator: Exists}
        {{- if eq $step "steer" }}
        - {key: loadaware.io/steer, operator: NotIn, values: ["false"]}
        {{- end }}
    {{- if semverCompare ">=1.28" (include "loadaware.clusterVersion" $) }}
    matchConditions:
      - name: for-our-scheduler
        expression: {{ print "object.spec.schedulerName in " (eq $step "steer" | ternary (list "default-scheduler") $names | toJson) | quote }}
    {{- end }}
  {{- end }}
  {{- end }}
  {{- end }}
  # Matches only the dry run by which `loadaware doctor` sees whether the API server reaches us.
  - name: probe.loadaware.io
    {{- include "loadaware.webhookCall" (list . "/steer") | nindent 4 }}
    reinvocationPolicy: Never
    rules:
      - {operations: [CREATE], apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], scope: Namespaced}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    objectSelector:
      matchLabels: {loadaware.io/webhook-probe: asked}
{{- if not $steering.tlsSecretName }}
---
# Made here, so that the daemon needs no right to create Secrets.
apiVersion: v1
kind: Secret
{{ include "loadaware.metadata" (list . "-webhook" dict) }}
type: Opaque
{{- end }}
{{- end }}
