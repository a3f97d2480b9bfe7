{{/*
Most helpers take a component: (dict "root" $ "name" "scheduler" "values" .Values.scheduler).
With "kinds", its pods mount those rows. With "withoutKafka", they get no Kafka settings.
With "metricsPort", its metrics are served there rather than on 8080.
*/}}

{{/* A section of the values as YAML, over its part of defaults.yaml: (list $ "login"). */}}
{{- define "fairtide.values" -}}
{{- $root := first . -}}
{{- $values := index ($root.Files.Get "defaults.yaml" | fromYaml) (last .) -}}
{{- range $key, $value := index $root.Values (last .) -}}
{{- $_ := set $values $key $value -}}
{{- end -}}
{{- toYaml $values -}}
{{- end }}

{{- define "fairtide.name" -}}
{{- $release := .root.Release.Name -}}
{{- $base := contains "fairtide" $release | ternary $release (printf "%s-fairtide" $release) -}}
{{- printf "%s-%s" ($base | trunc 53 | trimSuffix "-") .name -}}
{{- end }}

{{- define "fairtide.selector" -}}
app.kubernetes.io/name: fairtide
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "fairtide.labels" -}}
{{ include "fairtide.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
helm.sh/chart: {{ .root.Chart.Name }}-{{ .root.Chart.Version }}
{{- end }}

{{- define "fairtide.metadata" -}}
name: {{ .objectName | default (include "fairtide.name" .) }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "fairtide.labels" . | nindent 2 }}
{{- end }}

{{- define "fairtide.podMetadata" -}}
labels:
  {{- include "fairtide.labels" . | nindent 2 }}
{{- $annotations := deepCopy (.values.podAnnotations | default dict) }}
{{- /* They are read only at the start, so a change has to replace the pods. */}}
{{- with .kinds }}
{{- $_ := set $annotations "checksum/kinds" (toYaml . | sha256sum) }}
{{- end }}
{{- with $annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The Kafka settings as YAML, with the component's laid over the chart's. */}}
{{- define "fairtide.kafka" -}}
{{- if not .withoutKafka -}}
{{- mergeOverwrite (deepCopy .root.Values.kafka) (.values.kafka | default dict) | toYaml -}}
{{- end -}}
{{- end }}

{{/* A pod's spec but for its containers. It ends in `volumes`, so a caller may list more. */}}
{{- define "fairtide.pod" -}}
{{- $kafka := include "fairtide.kafka" . | fromYaml -}}
{{- /* Service links would set FAIRTIDE_* variables, which are read as options. */ -}}
enableServiceLinks: false
securityContext:
  {{- merge (deepCopy (.root.Values.podSecurityContext | default dict)) (.podSecurityDefaults | default dict) | toYaml | nindent 2 }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with pick .values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {}
  {{- with $kafka.filesSecret }}
  - name: kafka
    secret: {secretName: {{ quote . }}, defaultMode: 0440}
  {{- end }}
  {{- if .kinds }}
  - name: kinds
    configMap: {name: {{ include "fairtide.name" (dict "root" .root "name" "kinds") }}}
  {{- end }}
{{- end }}

{{/*
A container but for its args, ports and probes; the image's entry point is `fairtide`.
It ends in `volumeMounts`, so a caller may list more. The component may bring a list, "env".
*/}}
{{- define "fairtide.container" -}}
{{- $kafka := include "fairtide.kafka" . | fromYaml -}}
{{- $image := .root.Values.image -}}
name: {{ .name }}
image: {{ printf "%s:%v" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  {{- toYaml .root.Values.securityContext | nindent 2 }}
resources:
  {{- toYaml .values.resources | nindent 2 }}
{{- $env := concat (.env | default list) (.values.env | default list) }}
{{- if or $env (not .withoutKafka) }}
env:
{{- end }}
  {{- if not .withoutKafka }}
  - name: FAIRTIDE_BROKERS
    value: {{ required "set kafka.brokers, such as kafka:9092" $kafka.brokers | quote }}
  - name: FAIRTIDE_POOL
    value: {{ .root.Values.pool | quote }}
  - name: FAIRTIDE_PREFIX
    value: {{ $kafka.prefix | quote }}
  {{- end }}
  {{- range $name, $value := $kafka.properties }}
  {{- if regexMatch `password|passphrase|secret|key[._]pem|jaas|oauthbearer[._]config` (lower $name) }}
  {{- fail (printf "kafka.properties: %s is a secret, so put it in kafka.envSecret" $name) }}
  {{- end }}
  {{- if kindIs "map" $value }}
  {{- fail (printf "kafka.properties: %s has no plain value; with --set, write each dot of a name as \\." $name) }}
  {{- end }}
  - name: {{ printf "FAIRTIDE_KAFKA_%s" ($name | upper | replace "." "_") | quote }}
    value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
  {{- with $env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with $kafka.envSecret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if $kafka.filesSecret }}
  - {name: kafka, mountPath: /etc/fairtide/kafka, readOnly: true}
  {{- end }}
  {{- if .kinds }}
  - {name: kinds, mountPath: /etc/fairtide/kinds, readOnly: true}
  {{- end }}
{{- end }}

{{/*
The port and probes of a container that is run with `--http [::]:8080`. With "loopbackPort" it
listens only there, out of the kubelet's reach, so each probe is a command.
*/}}
{{- define "fairtide.probes" -}}
{{- if not .loopbackPort -}}
ports:
  - {name: http, containerPort: 8080}
{{ end -}}
startupProbe:
  {{ include "fairtide.probe" (list . "/healthz") }}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  {{ include "fairtide.probe" (list . "/healthz") }}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  {{ include "fairtide.probe" (list . "/readyz") }}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "fairtide.probe" -}}
{{- with (first .).loopbackPort -}}
{{- $ask := printf "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1:%d'); c.request('GET', '%s'); sys.exit(c.getresponse().status != 200)" . (last $) -}}
exec: {command: [python, -c, {{ quote $ask }}]}
{{- else -}}
httpGet: {path: {{ last . }}, port: http}
{{- end -}}
{{- end }}

{{/*
A Deployment up to its pod's spec. With "single", two pods never run at once. During a restore,
nothing that uses Kafka runs.
*/}}
{{- define "fairtide.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fairtide.metadata" . | nindent 2 }}
spec:
  {{- if and (.root.Values.restore).enabled (not .withoutKafka) }}
  replicas: 0
  {{- else }}
  replicas: {{ empty .single | ternary .values.replicas 1 }}
  {{- end }}
  {{- if .single }}
  strategy: {type: Recreate}
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "fairtide.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "fairtide.podMetadata" . | nindent 6 }}
{{- end }}

{{- define "fairtide.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "fairtide.selector" . | nindent 8 }}
{{- end }}

{{- define "fairtide.budget" -}}
{{- if gt (int .values.replicas) 1 -}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fairtide.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "fairtide.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{- define "fairtide.serviceMonitor" -}}
{{- $monitor := .root.Values.serviceMonitor -}}
{{- if $monitor.enabled -}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "fairtide.metadata" . | nindent 2 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "fairtide.selector" . | nindent 6 }}
  endpoints:
    - port: {{ empty .metricsPort | ternary "http" "metrics" }}
      path: /metrics
      interval: {{ $monitor.interval }}
{{- end }}
{{- end }}

{{- define "fairtide.service" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "fairtide.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "fairtide.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- with .metricsPort }}
    - {name: metrics, port: {{ . }}, targetPort: metrics}
    {{- end }}
{{- end }}
