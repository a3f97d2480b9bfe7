{{- /* An upgrade with --reuse-values may bring no `networkPolicy` at all. */ -}}
{{- $policy := .Values.networkPolicy | default dict -}}
{{- if dig "enabled" true $policy -}}
{{- $scrapers := $policy.metricsFrom -}}
{{- if and .Values.serviceMonitor.enabled (not $scrapers) -}}
{{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" "monitoring") -}}
{{- $pods := dict "matchLabels" (dict "app.kubernetes.io/name" "prometheus") -}}
{{- $scrapers = list (dict "namespaceSelector" $namespace "podSelector" $pods) -}}
{{- end -}}
{{- $peers := dict "scheduler" $scrapers -}}
{{- if .Values.bridge.enabled -}}
{{- $_ := set $peers "bridge" $scrapers -}}
{{- end -}}
{{- if (.Values.gateway).enabled -}}
{{- $_ := set $peers "gateway" $scrapers -}}
{{- end -}}
{{- if or .Values.redis.url .Values.redis.urlSecret.name -}}
{{- $_ := set $peers "views" $policy.webFrom -}}
{{- end -}}
{{- range $name, $from := $peers }}
{{- $component := dict "root" $ "name" $name }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fairtide.metadata" $component | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fairtide.selector" $component | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers admits everyone, which only the login's proxy is fit for. */}}
  {{- $hasLogin := and (eq $name "views") ($.Values.login).enabled }}
  {{- if or $from $hasLogin }}
  ingress:
    - ports: [{port: 8080}]
      {{- with $from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if and $hasLogin $scrapers }}
    - ports: [{port: 8082}]
      from:
        {{- toYaml $scrapers | nindent 8 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $values := include "fairtide.webhookValues" . | fromYaml }}
{{- if $values.enabled }}
{{- $webhook := dict "root" $ "name" "webhook" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fairtide.metadata" $webhook | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fairtide.selector" $webhook | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* No selector matches the API server, and its address differs in each cluster. */}}
  ingress:
    - ports: [{port: {{ int $values.port }}}]
      {{- with $policy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
