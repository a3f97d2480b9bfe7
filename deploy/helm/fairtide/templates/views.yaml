{{- $redis := .Values.redis -}}
{{- if or $redis.url $redis.urlSecret.name -}}
{{- if regexMatch "@|password=" $redis.url -}}
{{- fail "redis.url holds a secret, so put it in the Secret that redis.urlSecret names" -}}
{{- end -}}
{{- $url := dict "name" "FAIRTIDE_REDIS" "value" $redis.url -}}
{{- if $redis.urlSecret.name -}}
{{- $url = dict "name" "FAIRTIDE_REDIS" "valueFrom" (dict "secretKeyRef" $redis.urlSecret) -}}
{{- end -}}
{{- $views := dict "root" $ "name" "views" "values" .Values.views "env" (list $url) "single" true -}}
{{ include "fairtide.deployment" $views }}
    spec:
      automountServiceAccountToken: false
      {{- include "fairtide.pod" $views | nindent 6 }}
      containers:
        - args: [views, "--http=[::]:8080"]
          {{- include "fairtide.probes" $views | nindent 10 }}
          {{- include "fairtide.container" $views | nindent 10 }}
---
{{ include "fairtide.service" $views }}
{{- end }}
