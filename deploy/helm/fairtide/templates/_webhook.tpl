{{/* The webhook's values as YAML, with `enabled` true or false. */}}
{{- define "fairtide.webhookValues" -}}
{{- $values := include "fairtide.values" (list . "webhook") | fromYaml -}}
{{- $bridge := .Values.bridge -}}
{{- $wanted := $values.enabled -}}
{{- if kindIs "string" $wanted -}}
{{- $wanted = eq (toString ($bridge.schedulerName | default "fairtide")) "fairtide" -}}
{{- end -}}
{{- $_ := set $values "enabled" (and $wanted $bridge.enabled (not $bridge.dryRun.enabled)) -}}
{{- toYaml $values -}}
{{- end }}

{{/* In CEL, an object's label or annotation: (list "object" "labels" KEY). It is [] or [VALUE]. */}}
{{- define "fairtide.mark" -}}
{{- $map := printf "%s.metadata.%s" (index . 0) (index . 1) -}}
{{- $key := index . 2 -}}
(has({{ $map }}) && {{ $key }} in {{ $map }} ? [{{ $map }}[{{ $key }}]] : [])
{{- end }}

{{/* The annotations that a workload which no bridge watches passes on to its pods, in CEL. */}}
{{- define "fairtide.passedOn" -}}
['fairtide.io/time-limit', 'fairtide.io/gang-scheduling', 'fairtide.io/gang-min', 'fairtide.io/gang-uniform-label', 'fairtide.io/gang', 'fairtide.io/gang-size']
{{- end }}

{{- define "fairtide.podConditions" -}}
- name: is-for-a-scheduler
  expression: "!has(object.spec.nodeName) || object.spec.nodeName == ''"
- name: is-no-node-agent
  expression: >-
    !has(object.metadata.ownerReferences) ||
    !object.metadata.ownerReferences.exists(owner, owner.kind in ['DaemonSet', 'Node'])
{{ include "fairtide.ownPartCondition" . }}
{{- end }}

{{- define "fairtide.ownPartCondition" -}}
# Or the webhook's own pods would need it, once their namespace had the label.
- name: is-no-part-of-fairtide
  expression: >-
    request.namespace != {{ squote .Release.Namespace }} ||
    {{ include "fairtide.mark" (list "object" "labels" "'app.kubernetes.io/name'") }} != ['fairtide'] ||
    'fairtide.io/queue' in object.metadata.labels
{{- end }}

{{- define "fairtide.workloadConditions" -}}
{{- $bridge := include "fairtide.name" (dict "root" . "name" "bridge") -}}
- name: is-not-by-the-bridge
  expression: >-
    request.operation == 'CREATE' ||
    request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ $bridge }}'
- name: is-not-being-deleted
  expression: request.operation == 'CREATE' || !has(oldObject.metadata.deletionTimestamp)
# Owners and operators suspend workloads too, and no template is in these three fields.
- name: may-change-its-pods
  expression: >-
    request.operation == 'CREATE' || !has(object.spec) || !has(oldObject.spec) ||
    {{ include "fairtide.mark" (list "object" "labels" "'fairtide.io/queue'") }} !=
    {{ include "fairtide.mark" (list "oldObject" "labels" "'fairtide.io/queue'") }} ||
    {{ include "fairtide.passedOn" . }}.exists(key,
    {{ include "fairtide.mark" (list "object" "annotations" "key") }} !=
    {{ include "fairtide.mark" (list "oldObject" "annotations" "key") }}) ||
    [object.spec, oldObject.spec].exists(spec, spec.exists(key,
    !(key in ['suspend', 'runPolicy', 'activeDeadlineSeconds']) &&
    !(key in object.spec && key in oldObject.spec && object.spec[key] == oldObject.spec[key])))
{{- end }}

{{/*
More for the last of those, in a namespace that is taken over: Kueue's workloads are also seen when
they are suspended or resumed, and any when it names another of their queues or classes.
*/}}
{{- define "fairtide.orChangesTheirTerms" -}}
|| (object.spec != oldObject.spec &&
{{ include "fairtide.mark" (list "object" "labels" "'kueue.x-k8s.io/queue-name'") }} != []) ||
['kueue.x-k8s.io/queue-name', 'kueue.x-k8s.io/priority-class', 'scheduling.volcano.sh/queue-name', 'volcano.sh/queue-name'].exists(key,
{{- range list "labels" "annotations" }}
{{ include "fairtide.mark" (list "object" . "key") }} != {{ include "fairtide.mark" (list "oldObject" . "key") }} ||
{{- end }}
false)
{{- end }}

{{/* Whether a workload has, or had, an annotation to pass on. */}}
{{- define "fairtide.annotatedCondition" -}}
- name: has-annotations-to-pass-on
  expression: >-
    [object, oldObject].exists(each, each != null && has(each.metadata.annotations) &&
    {{ include "fairtide.passedOn" . }}.exists(key, key in each.metadata.annotations))
{{- end }}

{{/*
One entry of the configuration, but for its conditions. "namespace" and "object" each say whether
that must have the label ("Exists") or lack it ("DoesNotExist"), if it matters. "takingOver" is for
namespaces that are taken over, which the other entries leave out.
*/}}
{{- define "fairtide.hook" -}}
name: {{ .name }}.fairtide.io
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
reinvocationPolicy: IfNeeded
timeoutSeconds: 10
clientConfig:
  {{- toYaml .client | nindent 2 }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, kube-public, kube-node-lease]
    - {key: fairtide.io/take-over, operator: {{ .takingOver | default false | ternary "In" "NotIn" }}, values: ["true"]}
    {{- with .namespace }}
    - {key: fairtide.io/queue, operator: {{ . }}}
    {{- end }}
{{- with .object }}
objectSelector:
  matchExpressions:
    - {key: fairtide.io/queue, operator: {{ . }}}
{{- end }}
rules:
  {{- $scope := dict "operations" .operations "apiVersions" (list "*") "scope" "Namespaced" }}
  {{- range include "fairtide.resources" .rows | fromYamlArray }}
  - {{ merge . $scope | toJson }}
  {{- end }}
{{- end }}
